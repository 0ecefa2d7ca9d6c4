"""What of a job's config goes into its key: all but the paths and times that Hydra makes up."""

import os
import re
from collections.abc import Callable
from enum import Enum
from pathlib import PurePath
from typing import Any

from omegaconf import Container, DictConfig, OmegaConf

from hydrarig.engine.disk import Json
from hydrarig.engine.environment import conceal
from hydrarig.engine.store.runs import flatten_settings
from hydrarig.launch.concealment import wrapped
from hydrarig.launch.resolve import is_interpolation, resolve

_VARIABLE = re.compile(r"oc\.env:\s*['\"]?([\w.-]+)")


def keyed(config: DictConfig) -> Json:
    """The parameters of the job's stage: the app's `config`, and how Hydra runs the `job`."""
    tree: Any = OmegaConf.to_container(config)
    tree = _as_json(tree, tree)
    hydra, own = tree["hydra"], {name: v for name, v in tree.items() if name != "hydra"}
    hydra["run"]["dir"] = "<hydra:run.dir>"
    hydra["sweep"] = {name: f"<hydra:sweep.{name}>" for name in hydra["sweep"]}
    # Relative, so that the project can move, and files that the config names are still found.
    hydra["runtime"] |= {"output_dir": "<hydra:runtime.output_dir>", "cwd": "."}
    for unused in ("help", "hydra_help", "hydra_logging", "job_logging", "launcher", "sweeper"):
        if unused not in str([own, hydra["callbacks"]]):  # resolving them takes time
            del hydra[unused]
    with wrapped(Container, "_evaluate_custom_resolver", _call):
        resolved = _as_json(resolve(tree, shortcuts=False), tree)
    settings = resolved.pop("hydra")
    choices = settings["runtime"]["choices"].items()
    job = {name: settings["job"][name] for name in ("name", "chdir", "env_set")}
    job |= {"callbacks": settings["callbacks"], "output_subdir": settings["output_subdir"]}
    job["choices"] = {group: option for group, option in choices if not group.startswith("hydra/")}
    # The app may change a value that others refer to.
    job["links"] = {k: str(v) for k, v in flatten_settings(own) if is_interpolation(str(v))}
    # Of interpolations that only the job can resolve, as with a resolver that it registers.
    names = sorted({*_VARIABLE.findall(str([resolved, job["env_set"]]))} & os.environ.keys())
    job["variables"] = {name: conceal("oc.env", [name]) for name in names}
    return {"config": resolved, "job": job}


def _call(original: Callable[..., Any], config: Container, **call: Any) -> Any:
    name, arguments = call["inter_type"], call["inter_args"]
    if name == "now":
        return f"<now:{','.join(map(str, arguments))}>"
    if name == "hydra":
        return OmegaConf.select(config._get_root(), f"hydra.{arguments[0]}")
    return original(config, **call)


def _as_json(value: Any, written: Any) -> Any:
    """What cannot be resolved, or is an object, stays as it was `written`."""
    if isinstance(value, dict):
        own = written if isinstance(written, dict) else dict.fromkeys(value, written)
        return {_as_json(k, k): _as_json(item, own.get(k)) for k, item in value.items()}
    if isinstance(value, list | tuple):
        each = written if isinstance(written, list) else [written] * len(value)
        return [_as_json(*pair) for pair in zip(value, each)]
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, PurePath | bytes):
        return str(value)
    if isinstance(value, str | int | float | None):
        return value
    return written if isinstance(written, str) else repr(value)
