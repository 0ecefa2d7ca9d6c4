"""The state of training objects and random generators, as JSON and arrays instead of pickle."""

import random
import sys
from collections import Counter, deque
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from hydrarig.engine.disk import Json

Arrays = dict[str, np.ndarray]
_COLLECTIONS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}


def _torch() -> Any:
    """torch, if the stage uses it. The engine never makes a stage pay for importing it."""
    return sys.modules.get("torch")


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := _torch():
        torch.manual_seed(seed % 2**64)


def capture_globals() -> Json:
    state: Json = {"python": random.getstate(), "numpy": np.random.get_state(legacy=False)}
    if torch := _torch():
        state["torch"] = torch.get_rng_state()
        if torch.cuda.is_initialized():
            state["cuda"] = torch.cuda.get_rng_state_all()
    return state


def restore_globals(state: Json) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    if "torch" in state:
        _torch().set_rng_state(state["torch"])
    for device, saved in enumerate(state.get("cuda", [])):
        if device < _torch().cuda.device_count():
            _torch().cuda.set_rng_state(saved, device)


def _refill(mapping: Json, state: Json) -> None:
    mapping.clear()
    mapping.update(state)


def _accessors(thing: Any, name: str = "it") -> tuple[Any, Any]:
    """The functions that get and set the state of `thing`."""
    if hasattr(thing, "state_dict") and hasattr(thing, "load_state_dict"):
        return thing.state_dict, thing.load_state_dict
    if isinstance(thing, np.random.Generator):
        bits = thing.bit_generator
        return lambda: bits.state, lambda state: setattr(bits, "state", state)
    if isinstance(thing, random.Random):
        return thing.getstate, thing.setstate
    if hasattr(thing, "get_state") and hasattr(thing, "set_state"):
        return thing.get_state, thing.set_state
    if type(thing) is dict:
        return lambda: thing, partial(_refill, thing)
    if type(thing) is list:
        return lambda: thing, lambda state: thing.__setitem__(slice(None), state)
    raise TypeError(
        f"ctx.steps cannot save {name}, a {type(thing).__name__}: pass an object with "
        "state_dict and load_state_dict, a random generator, or a dict or list of values"
    )


def require_stateful(name: str, thing: Any) -> None:
    _accessors(thing, name)


def capture(thing: Any) -> Json:
    state = {"state": _accessors(thing)[0]()}
    if (torch := _torch()) and isinstance(thing, torch.nn.Module):
        # Outside state_dict, yet they carry from step to step, as in gradient accumulation.
        state["gradients"] = [parameter.grad for parameter in thing.parameters()]
        state["training"] = [module.training for module in thing.modules()]
    return state


def restore(thing: Any, state: Json) -> None:
    _accessors(thing)[1](state["state"])
    if "gradients" not in state:
        return
    for parameter, gradient in zip(thing.parameters(), state["gradients"], strict=True):
        if parameter.grad is None or gradient is None:
            parameter.grad = gradient
        else:
            parameter.grad.copy_(gradient)
    for module, training in zip(thing.modules(), state["training"], strict=True):
        module.training = training


def flatten(value: Any, arrays: Arrays, place: str = "") -> Any:
    """A JSON tree that refers to `arrays`, which it fills. Each container is tagged."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Mapping):
        items = [
            [flatten(k, arrays, place), flatten(v, arrays, f"{place}/{k}")]
            for k, v in value.items()
        ]
        return {"counter" if isinstance(value, Counter) else "dict": items}
    for tag, kind in (*_COLLECTIONS.items(), ("deque", deque)):
        if isinstance(value, kind):
            items = [flatten(item, arrays, f"{place}/{i}") for i, item in enumerate(value)]
            return {tag: items} | ({"maxlen": value.maxlen} if tag == "deque" else {})
    name = place if place not in arrays else f"{place}#{len(arrays)}"
    if isinstance(value, bytes):
        arrays[name] = np.frombuffer(value, np.uint8)
        return {"bytes": name}
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        order = "F" if value.flags.f_contiguous and not value.flags.c_contiguous else "C"
        arrays[name] = np.ravel(value, order).view(np.uint8)  # type: ignore[call-overload]
        layout = [np.lib.format.dtype_to_descr(value.dtype), value.shape, order]
        return {
            "scalar" if isinstance(value, np.generic) else "array": name,
            "layout": flatten(layout, arrays),
        }
    if (torch := _torch()) and isinstance(value, torch.Tensor):
        dense = value.detach().cpu().clone(memory_format=torch.contiguous_format)
        arrays[name] = dense.view(-1).view(torch.uint8).numpy()
        # Strides decide the order of sums, and fused optimisers assume that they match.
        strides = torch.empty_like(value, device="meta").stride()
        dtype = str(value.dtype).removeprefix("torch.")
        return {"tensor": name, "layout": [dtype, list(value.shape), strides, value.device.type]}
    if isinstance(value, int | float | str):
        return next(kind(value) for kind in (int, float, str) if isinstance(value, kind))
    raise TypeError(f"ctx.steps cannot save {place.lstrip('/')}, a {type(value).__name__}")


def unflatten(tree: Any, arrays: Arrays) -> Any:
    if not isinstance(tree, dict):
        return tree
    tag, content = next(iter(tree.items()))
    if tag in ("dict", "counter"):
        mapping = {unflatten(key, arrays): unflatten(item, arrays) for key, item in content}
        return Counter(mapping) if tag == "counter" else mapping
    if tag == "deque" or tag in _COLLECTIONS:
        items = [unflatten(item, arrays) for item in content]
        return deque(items, tree["maxlen"]) if tag == "deque" else _COLLECTIONS[tag](items)
    raw = arrays[content]
    if tag == "bytes":
        return raw.tobytes()
    if tag == "tensor":
        torch = import_module("torch")
        dtype, shape, strides, device = tree["layout"]
        tensor = torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device=device)
        if raw.size:
            tensor.copy_(torch.from_numpy(raw.copy()).view(tensor.dtype).view(shape))
        return tensor
    descr, shape, order = unflatten(tree["layout"], arrays)
    array = raw.copy().view(np.lib.format.descr_to_dtype(descr)).reshape(shape, order=order)
    return array[()] if tag == "scalar" else array
