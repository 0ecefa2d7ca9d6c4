"""The session of an app: its jobs as points, each with the one stage `main`."""

import argparse
import shlex
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from hydra.types import TaskFunction
from omegaconf import DictConfig, OmegaConf

from hydrarig.engine.disk import Json, token
from hydrarig.engine.environment import reveal
from hydrarig.engine.errors import SettingError
from hydrarig.engine.execution.observe.children.hydrarig_recorder import is_users
from hydrarig.engine.execution.outcomes import Outcome
from hydrarig.engine.keys.code import Code
from hydrarig.engine.masking import mask
from hydrarig.engine.params.typecheck import targets_in
from hydrarig.engine.plan.node import Node
from hydrarig.engine.store.runs import flatten_settings
from hydrarig.launch.app import frozen_config, job
from hydrarig.launch.app.echo import Echo
from hydrarig.launch.app.keying import keyed
from hydrarig.launch.app.script import Script, name_of
from hydrarig.launch.options import OPTION_KEYS, SWITCH, Options, require
from hydrarig.launch.session import Point, Session
from hydrarig.launch.shipped import launch_keys

_PLACE = ("hydra", "launcher")
_SWITCHES = ("resume", "echo", "why")
_OUR_PLUGINS = "hydra_plugins.hydrarig_plugins."
# Hydra runs every plugin in every job, but installing one, or updating ours, changes no result.
_PLUGINS = ["hydra_plugins", "/*/hydra_plugins", "/*/hydra_plugins/hydrarig_plugins*"]
_AS_WRITTEN = {"_recursive_": False, "_convert_": "all"}  # the app builds its own `_target_`s


class JobPoint(Point):
    def _flat(self, config: Json) -> Json:
        return dict(flatten_settings(config)) | self.choices


class AppSession(Session):
    def __init__(self, task: TaskFunction, settings: Json) -> None:
        """Takes its own keys out of `settings`, those under `hydra.launcher`."""
        super().__init__(argparse.Namespace(), [])
        self.script = Script.running()
        self.outcomes: Mapping[str, Outcome] = {}
        self.switches = {name: reveal(settings.pop(name)) for name in _SWITCHES}
        require(self.switches, dict.fromkeys(_SWITCHES, SWITCH), *_PLACE)
        self._declared = {name: settings.pop(name) for name in ("files", "untracked")}
        self._options = _options(settings, dry_run=self.switches["why"])
        self._task: Json = {"function": name_of(task)}
        self._codes: dict[frozenset[str], Code] = {}
        if self.script:
            self.planner.index.adopt(self.script.module, self.script.source)
            self._task["arguments"] = self.script.own_arguments
        else:  # nothing tells what it holds, so no other launch may share its results
            self._task["launch"] = token()

    def echo_jobs(self) -> None:
        self.console = Echo(self.store, sys.stderr if self.options.output == "json" else sys.stdout)

    def plan_job(self, config: DictConfig) -> Point:
        params = keyed(config)
        params["job"] |= self._task
        untracked = self._declared["untracked"]
        if isinstance(untracked, list):
            untracked = untracked + _PLUGINS
        declaration = self._declared | {"untracked": untracked}
        declaration |= {"_target_": f"{job.__name__}.run", "params": params | _AS_WRITTEN}
        unkeyed = (self.script.record() if self.script else {}) | {
            "resume": self.switches["resume"],
            "config": frozen_config.freeze(config),
            "cache": _cache_of(config),
        }
        try:
            code = self._code(params, untracked if isinstance(untracked, list) else [])
            node = self.planner.plan_alone(job.STAGE, declaration, code, unkeyed)
        except SettingError as error:
            place = error.path[2:] if error.path[0] == "stages" else error.path
            raise SettingError((*_PLACE, *place), error.problem) from None
        overrides: Any = OmegaConf.to_container(config.hydra.overrides.task)
        settings = params["config"]
        return JobPoint(overrides, params["job"]["choices"], settings, settings, [node.ref], [])

    def meanwhile(self) -> None:
        if isinstance(self.console, Echo):
            self.console.relay()

    def conclude(
        self, points: list[Point], outcomes: Mapping[str, Outcome], pending: str = "planned"
    ) -> None:
        self.outcomes = outcomes
        super().conclude(points, outcomes, pending)

    def origin(self, node: Node, *path: str) -> str:
        _, part, *rest = path
        return ".".join(rest if part == "config" else ["hydra", part, *rest])

    def command(self, point: Point) -> str:
        start = self.script.command if self.script else ["python"]
        flags = [*self.script.own_arguments, *_config_flags(sys.argv)] if self.script else []
        return shlex.join([*start, *flags, "-m", *point.overrides, "hydra/launcher=hydrarig"])

    def _code(self, params: Json, untracked: Iterable[str]) -> Code:
        targets = frozenset(targets_in(reveal(params, lenient=True)))
        if targets not in self._codes:
            roots = [*self.script.roots, *targets] if self.script else []
            code = self.planner.index.closure(roots, map(str, untracked))
            # The config is in the key as composed, and a comment in its files is no change.
            literals = {
                module: [text for text in texts if not text.endswith((".yaml", ".yml"))]
                for module, texts in code.reach["literals"].items()
            }
            own = {"literals": literals, "warm": [job.__name__, *_installed_plugins()]}
            self._codes[targets] = replace(code, reach=code.reach | own)
        return self._codes[targets]


def _options(settings: Json, *, dry_run: bool) -> Options:
    values = {name: settings.pop(name) for name in OPTION_KEYS if name in settings}
    for name, default in launch_keys()["rig"].items():
        if (value := settings.pop(name)) != default:
            values["rig"][name] = value
    try:
        return Options.parse(values | ({"dry_run": True} if dry_run else {}))
    except SettingError as error:
        raise SettingError((*_PLACE, *error.path), error.problem) from None


def _cache_of(config: DictConfig) -> list[Any]:
    """What resolvers such as `now` have fixed for the whole sweep."""
    return [
        [resolver, arguments, value]
        for resolver, values in OmegaConf.get_cache(config).items()
        for arguments, value in values.items()
        if isinstance(value, str | int | float) and mask(str(value)) == str(value)
    ]


def _installed_plugins() -> list[str]:
    """Hydra imports them all in every job, so workers share that."""
    return sorted(
        name
        for name, module in list(sys.modules.items())
        if name.startswith(("hydra_plugins.", "hydra._internal.core_plugins."))
        and (path := getattr(module, "__file__", None))
        and (name.startswith(_OUR_PLUGINS) or not is_users(path))
    )


def _config_flags(argv: list[str]) -> list[str]:
    starts = ("--config-", "-cn", "-cp", "-cd")
    return [
        word
        for before, word in zip(argv, argv[1:])  # noqa: RUF007
        if word.startswith(starts) or (before.startswith(starts) and "=" not in before)
    ]
