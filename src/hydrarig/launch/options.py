"""The top-level keys that steer a launch, and never enter a stage's key."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from hydrarig.engine.disk import Json, canonical
from hydrarig.engine.environment import reveal
from hydrarig.engine.errors import SettingError, allowed
from hydrarig.engine.execution.placement import Placement
from hydrarig.engine.plan.planner import require_resolved

Rule = tuple[str, Callable[[Any], Any]]
SWITCH: Rule = ("true or false", lambda value: isinstance(value, bool))
COUNT: Rule = ("null or at least 1", lambda v: v is None or (type(v) is int and v >= 1))
POSITIVE: Rule = ("a whole number, at least 1", lambda v: type(v) is int and v >= 1)
WHOLE: Rule = ("a whole number, at least 0", lambda v: type(v) is int and v >= 0)
_RULES: dict[str, Rule] = {
    "store": ("a path", lambda value: type(value) in (str, int) and value != ""),
    "dry_run": SWITCH,
    "output": ("table or json", lambda value: value in ("table", "json")),
    "workers": COUNT,
    "threads": COUNT,
    "device": ("cpu, cuda, cuda:N or mps", lambda v: re.fullmatch(r"cpu|mps|cuda(:\d+)?", str(v))),
    "checkpoint_seconds": ("a number, at least 0", lambda v: type(v) in (int, float) and v >= 0),
    "fail_fast": SWITCH,
    "tensorboard": SWITCH,
    "rig": ("a mapping", lambda value: isinstance(value, dict)),
}
_STAGES: Rule = ("a list of stages", lambda v: type(v) is list and all(type(n) is str for n in v))
_RIG_RULES = {
    "force": _STAGES,
    "accept": _STAGES,
    "debug": SWITCH,
    "tracker": ("null, mlflow or wandb", lambda value: value in (None, "mlflow", "wandb")),
}
OPTION_KEYS = frozenset(_RULES)


def is_option(key: str) -> bool:
    """Whether an override of this key only steers the launch."""
    return key.partition(".")[0] in OPTION_KEYS


def require(values: Json, rules: dict[str, Rule], *place: str) -> None:
    for key, value in values.items():
        if key not in rules:
            raise SettingError((*place, key), f"is unknown. {allowed(key, rules)}")
        expected, holds = rules[key]
        if not holds(value):
            raise SettingError((*place, key), f"must be {expected}, got {canonical(value)}")


@dataclass(frozen=True)
class Options:
    store: str  # may hold stand-ins
    dry_run: bool
    output: str
    placement: Placement
    force: list[str]
    accept: list[str]

    @classmethod
    def parse(cls, values: Json) -> "Options":
        require(rest := reveal(require_resolved(values)), _RULES)
        if rest.get("tensorboard") and not find_spec("tensorboard"):
            raise ModuleNotFoundError(name="tensorboard")  # shown as the install command
        rest.pop("store", None)
        rig = dict(rest.pop("rig", {}))
        rig |= {name: [rig[name]] for name in ("force", "accept") if type(rig.get(name)) is str}
        require(rig, _RIG_RULES, "rig")
        if (tracker := rig.get("tracker")) and not find_spec(tracker):
            raise ModuleNotFoundError(name=tracker)
        rest |= {"debug": rig.get("debug", False), "tracker": tracker}
        own = str(values.get("store", "outputs")), rest.pop("dry_run", False)
        return cls(
            *own,
            rest.pop("output", "table"),
            Placement(**rest),
            rig.get("force", []),
            rig.get("accept", []),
        )
