"""A policy, its codec and its carrier in one folder, which loads without Hydra or the engine."""

import json
import pkgutil
import shutil
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from hydrarig import codec as codecs
from hydrarig.carrier import deploy, saved
from hydrarig.carrier.base import Carrier
from hydrarig.policy.base import Policy, load_policy, read_json
from hydrarig.policy.controller import Controller

FORMAT = 1
MANIFEST = "bundle.json"


def export(out: Path, stages: Mapping[str, Path], config: Mapping[str, Any]) -> None:
    """Fill `out` from the folders of a run's `policy`, `codec` and, if any, `carrier` stages.

    `config` is that run's resolved config.
    """
    carrier = config["carrier"]["model"]
    if carrier and (stages["carrier"] / saved.NO_FRAMES).exists():
        carrier = None
    files = {
        f"{name}/{file.name}": file
        for name in ("policy", "codec")
        for file in (stages[name] / name).iterdir()
    }
    if carrier:
        files |= {f"carrier/{n}": stages["carrier"] / n for n in (saved.CARD, saved.WEIGHTS)}
    for name, source in files.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, out / name)
    manifest = {
        "format": FORMAT,
        "model": config["policy"]["model"],
        "carrier": carrier,
        "load_codec": config["codec"]["load"],
        "execute": config["policy"]["execute"],
    }
    (out / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")


def load(
    folder: Path | str,
    device: str = "cpu",
    *,
    model: Callable[..., Policy] | None = None,
    carrier: Callable[[], Carrier] | None = None,
    load_codec: Callable[[Path], Any] | None = None,
) -> Controller:
    """A controller for what `export` wrote.

    A folder cannot name code for this function to run, other than hydrarig's own components. If
    it was trained with one of yours, pass that as `model`, `carrier` or `load_codec`.
    """
    folder = Path(folder)
    manifest = read_json(folder / MANIFEST, FORMAT)
    if (
        not load_codec
        and (name := manifest["load_codec"]["_target_"]) != "hydrarig.codec.load_codec"
    ):
        raise _foreign("load_codec", name)
    codec: Any = (load_codec or codecs.load_codec)(folder / "codec")
    model = model or _built_in("model", manifest["model"], Policy)
    deployed = None
    if manifest["carrier"]:
        carrier = carrier or _built_in("carrier", manifest["carrier"], Carrier)
        deployed = deploy.load(carrier, folder / "carrier", device)
    policy = load_policy(model, folder / "policy", codec, device)
    return Controller(policy, deployed.scenes if deployed else None, manifest["execute"])


def _built_in(role: str, config: Mapping[str, Any], base: type) -> Callable[..., Any]:
    arguments = dict(config)
    name = arguments.pop("_target_")
    found = pkgutil.resolve_name(name) if name.startswith("hydrarig.") else None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise _foreign(role, name)
    return partial(found, **arguments)


def _foreign(role: str, name: str) -> ValueError:
    return ValueError(f"this policy needs {name}: import it yourself and pass it as {role}=")
