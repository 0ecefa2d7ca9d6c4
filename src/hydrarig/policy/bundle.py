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
from hydrarig.policy.base import Policy
from hydrarig.policy.controller import Controller
from hydrarig.policy.storage import FACTS, load_policy, read_json

FORMAT = 2
STATED = ("fps", "action_names", "state_names", "action_low", "action_high")
MANIFEST = "bundle.json"


def export(out: Path, stages: Mapping[str, Path], config: Mapping[str, Any]) -> None:
    """Fill `out` from the folders of a run's `policy` and, if any, `codec` and `carrier` stages.

    `config` is that run's resolved config.
    """
    carrier = config["carrier"]["model"]
    if carrier and (stages["carrier"] / saved.NO_FRAMES).exists():
        carrier = None
    files = {
        str(file.relative_to(stages[name])): file
        for name in stages.keys() & {"policy", "codec"}
        for file in (stages[name] / name).rglob("*")
        if file.is_file()
    }
    if carrier:
        files |= {f"carrier/{n}": stages["carrier"] / n for n in (saved.CARD, saved.WEIGHTS)}
    for name, source in files.items():
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, out / name)
    spec = json.loads((out / "policy" / FACTS).read_bytes()).get("spec", {})
    manifest = {
        "format": FORMAT,
        "model": config["policy"]["model"],
        "carrier": carrier,
        "load_codec": config["codec"]["load"] if "codec" in stages else None,
        "execute": config["policy"]["execute"],
        **{name: spec.get(name) for name in STATED},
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
    codec = None
    if manifest["load_codec"]:
        name = manifest["load_codec"]["_target_"]
        if not load_codec and name != "hydrarig.codec.load_codec":
            raise _foreign("load_codec", name)
        codec = (load_codec or codecs.load_codec)(folder / "codec")
    if isinstance(model, type):
        model = partial(model, **_arguments(manifest["model"]))
    model = model or _built_in("model", manifest["model"], Policy)
    deployed = None
    if manifest["carrier"]:
        carrier = carrier or _built_in("carrier", manifest["carrier"], Carrier)
        deployed = deploy.load(carrier, folder / "carrier", device)
    policy = load_policy(model, folder / "policy", codec, device)
    return Controller(policy, deployed.scenes if deployed else None, manifest["execute"])


def _built_in(role: str, config: Mapping[str, Any], base: type) -> Callable[..., Any]:
    name = config["_target_"]
    found = pkgutil.resolve_name(name) if name.startswith("hydrarig.") else None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise _foreign(role, name)
    return partial(found, **_arguments(config))


def _arguments(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key != "_target_"}


def _foreign(role: str, name: str) -> ValueError:
    return ValueError(f"this policy needs {name}: import it yourself and pass it as {role}=")
