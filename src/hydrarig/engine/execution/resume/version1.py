"""Reads checkpoints of version 1, which hold only the objects that were passed to the loop."""

import random
from collections import Counter, deque
from pathlib import Path
from typing import Any

import numpy as np

from hydrarig.engine.disk import Json, entries
from hydrarig.engine.execution.resume.generators import restore_globals
from hydrarig.engine.execution.resume.memory import torch
from hydrarig.engine.execution.resume.outputs import restore_outputs

_COLLECTIONS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}


def restore(folder: Path, record: Json, objects: Json, out: Path) -> None:
    from safetensors.numpy import load_file

    links = tuple(f"{name}/" for name, _ in entries(out) if (out / name).is_symlink())
    listing: Json = {name: None for name, _ in entries(out) if (out / name).is_file()}
    for name, status in entries(folder / "files"):
        entry = {"file": status.st_mode & 0o777, "modified": status.st_mtime_ns}
        listing[name] = {"folder": entry["file"]} if (folder / "files" / name).is_dir() else entry
    # It has copies of what lay behind links, which are the user's.
    listing = {name: entry for name, entry in listing.items() if not f"{name}/".startswith(links)}
    restore_outputs(out, listing, folder / "files")
    state = _unflatten(record["state"], load_file(folder / "state.safetensors"))
    for name, saved in state["objects"].items():
        _load(thing := objects[name], saved["state"])
        if "gradients" in saved:
            for parameter, gradient in zip(thing.parameters(), saved["gradients"], strict=True):
                if parameter.grad is None or gradient is None:
                    parameter.grad = gradient
                else:
                    parameter.grad.copy_(gradient)
            for module, training in zip(thing.modules(), saved["training"], strict=True):
                module.training = training
    restore_globals(state["generators"])


def _load(thing: Any, state: Any) -> None:
    if isinstance(thing, np.random.Generator):
        thing.bit_generator.state = state
    elif isinstance(thing, random.Random):
        thing.setstate(state)
    elif type(thing) in (dict, list):
        thing.clear()
        thing.__init__(state)
    else:
        (getattr(thing, "load_state_dict", None) or thing.set_state)(state)


def _unflatten(tree: Any, arrays: dict[str, np.ndarray]) -> Any:
    if not isinstance(tree, dict):
        return tree
    tag, content = next(iter(tree.items()))
    if tag in ("dict", "counter"):
        mapping = {_unflatten(key, arrays): _unflatten(item, arrays) for key, item in content}
        return Counter(mapping) if tag == "counter" else mapping
    if tag == "deque" or tag in _COLLECTIONS:
        items = [_unflatten(item, arrays) for item in content]
        return deque(items, tree["maxlen"]) if tag == "deque" else _COLLECTIONS[tag](items)
    raw = arrays[content]
    if tag == "bytes":
        return raw.tobytes()
    if tag == "tensor":
        dtype, shape, strides, device = tree["layout"]
        tensor = torch().empty_strided(shape, strides, dtype=getattr(torch(), dtype), device=device)
        if raw.size:
            tensor.copy_(torch().from_numpy(raw.copy()).view(tensor.dtype).view(shape))
        return tensor
    descr, shape, order = _unflatten(tree["layout"], arrays)
    array = raw.copy().view(np.lib.format.descr_to_dtype(descr)).reshape(shape, order=order)
    return array[()] if tag == "scalar" else array
