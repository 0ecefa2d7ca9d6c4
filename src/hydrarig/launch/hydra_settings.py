"""The settings under `hydra`: each is obeyed, or refused by name."""

import os
from collections.abc import Collection, Sequence
from typing import Any

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from hydrarig.engine.disk import Json
from hydrarig.engine.environment import is_concealed, reveal
from hydrarig.engine.errors import UserError
from hydrarig.engine.plan.planner import require_resolved
from hydrarig.engine.store.runs import flatten_settings
from hydrarig.launch.compose import Composer
from hydrarig.launch.repository import launch_defaults
from hydrarig.launch.resolve import resolve
from hydrarig.launch.structured import plain

_OWN_PLUGIN = "hydra_plugins.hydrarig_plugins."
_FOLDERS = "results go where the key `store` says"
_LOGS = "a stage's output goes to its `log`; configure logging in the stage"
_CHDIR = "a stage runs in the launch's folder, and writes to ctx.out"
_VARIABLES = (
    "it would change results but not their keys. Export the variable, "
    "and pass it to the stage as ${oc.env:NAME}"
)


def is_own(plugin: DictConfig) -> bool:
    """Of `hydra.launcher` or `hydra.sweeper`."""
    return plugin._target_.startswith(_OWN_PLUGIN)


def refuse_ignored(composer: Composer, config: DictConfig) -> None:
    """Of what Hydra does around a job, whatever would not reach a stage."""
    hydra, dirs = config.hydra, launch_defaults()["hydra"]
    # Each with the values that hold anyway.
    fixed: dict[str, tuple[list[Any], str]] = {
        "job.env_set": ([{}], _VARIABLES),
        "job.chdir": ([None, False], _CHDIR),
        "job_logging": ([composer.hydras_default("job_logging")], _LOGS),
        "verbose": ([False], _LOGS),
        "run.dir": ([dirs["run"]["dir"]], _FOLDERS),
    }
    if is_own(hydra.launcher):  # Hydra's own launchers do keep a folder and a log for each job
        fixed |= {
            "sweep.dir": ([dirs["sweep"]["dir"]], _FOLDERS),
            "sweep.subdir": (["${hydra.job.num}"], _FOLDERS),
            "output_subdir": ([".hydra", None], _FOLDERS),
        }
        if hydra.hydra_logging.get("handlers"):
            default = composer.hydras_default("hydra_logging")
            fixed["hydra_logging"] = [default], "this launcher logs nothing through Hydra"
    written = plain(hydra)
    for key, (values, reason) in fixed.items():
        value = written
        for name in key.split("."):
            value = value.get(name)
        if value not in values:
            raise UserError(f"hydra.{key} cannot be set: {reason}")
    for name in hydra.job.env_copy:  # stages inherit every variable
        if name not in os.environ:
            raise UserError(f"hydra.job.env_copy has {name}, which is not set")


class SharedSettings:
    """Hydra's settings are read before a sweep is expanded, so no point may have others."""

    def __init__(self, composer: Composer, config: DictConfig, given: Sequence[Override]) -> None:
        """`config` was composed from `given`."""
        self._composer, self._config = composer, config
        self._checked = {composer.hydra_sources(given)}

    def require(self, overrides: Sequence[Override], but: Collection[str] = ()) -> None:
        if (sources := self._composer.hydra_sources(overrides)) in self._checked:
            return
        self._checked.add(sources)
        shared, own = (
            dict(flatten_settings(plain(config)))
            for config in (self._config, self._composer.hydra_settings(overrides))
        )
        free = ("hydra.mode", "hydra.overrides", *but)
        for key in shared | own:
            if shared.get(key) != own.get(key) and not key.startswith(free):
                point = " ".join(str(o.input_line) for o in overrides if self._chooses(o))
                raise UserError(
                    f"{key.removesuffix('._target_')} is set by {point}, but Hydra's settings "
                    "cannot be swept: set it for the whole command, or launch that point alone"
                )

    def _chooses(self, override: Override) -> bool:
        return override.is_hydra_override() or self._composer.is_group(override)


def sweeper_settings(composer: Composer, config: DictConfig, given: Sequence[Override]) -> Json:
    """Less `_target_`. As in Hydra, interpolations see the config before anything is swept."""
    settings: Any = OmegaConf.to_container(config.hydra.sweeper)
    del settings["_target_"]
    if "${" not in str(settings):
        return settings
    tree = composer.compose(given, skip_missing=True).tree
    resolved = resolve(tree | {"hydra": {"sweeper": settings}})["hydra"]["sweeper"]
    params = require_resolved(resolved).pop("params", None)
    for key, value in params.items() if isinstance(params, dict) else ():
        if is_concealed(value):  # it stays an interpolation, since overrides are recorded
            if "," in str(reveal(value)):
                raise UserError(f"hydra.sweeper.params.{key} cannot take a sweep from a variable")
            params[key] = settings["params"][key]
    return reveal(resolved) | {"params": params}
