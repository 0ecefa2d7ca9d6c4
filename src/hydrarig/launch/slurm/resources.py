"""What a stage asks of the cluster, as options for `sbatch`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hydrarig.engine.disk import Json
from hydrarig.engine.environment import reveal
from hydrarig.engine.errors import UserError
from hydrarig.engine.execution.placement import Placement
from hydrarig.launch.options import COUNT, WHOLE, Rule, require

_MEMORY = re.compile(r"(\d+[KMGT])B?", re.IGNORECASE)
_TIME = re.compile(r"(?:(\d+)-)?(\d+(?::\d+){0,2})")
# YAML reads a bare 1:00:00 as the number 3600.
_LEAST_AMBIGUOUS_MINUTES = 3600


def seconds_in(time: int | str) -> int:
    """Of a limit as Slurm writes it: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S. 0 if it is none."""
    if not (match := _TIME.fullmatch(str(time))):
        return 0
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    return int(match[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units))


def _is_time(value: Any) -> bool:
    ambiguous = isinstance(value, int) and value >= _LEAST_AMBIGUOUS_MINUTES
    return seconds_in(value) > 0 and not ambiguous


def _is_lines(value: Any, prefix: str = "") -> bool:
    return isinstance(value, list) and all(type(v) is str and v.startswith(prefix) for v in value)


_NAME: Rule = ("a name", lambda value: type(value) in (str, int) and value != "")
RULES: dict[str, Rule] = {
    "cpus": COUNT,
    "cache_megabytes": WHOLE,  # for the stage itself
    "gpus": (
        "a count, or like a100:2",
        lambda value: re.fullmatch(r"([\w.-]+:)?\d+", str(value)),
    ),
    "memory": ("a whole number with a unit, like 16G", lambda v: _MEMORY.fullmatch(str(v))),
    "time": ("minutes (under 3600), or quoted text like '12:00:00' or '2-00'", _is_time),
    "partition": _NAME,
    "account": _NAME,
    "qos": _NAME,
    "constraint": _NAME,
    "setup": ("a list of shell lines", _is_lines),
    "options": ("a list like ['--exclude=node7']", lambda value: _is_lines(value, "--")),
}


def checked(values: Mapping[str, Any], place: str) -> Json:
    """The entries that are set. `setup` keeps its stand-ins, since it goes into a file."""
    given = {k: v if k == "setup" else reveal(v) for k, v in values.items() if v is not None}
    require(given, RULES, *place.split("."))
    return given


@dataclass(frozen=True)
class Request:
    """Stages with equal requests can share an array."""

    options: tuple[str, ...]
    setup: tuple[str, ...]
    device: str
    warning_seconds: int

    @classmethod
    def of(cls, defaults: Json, own: Json, placement: Placement, warning_seconds: int) -> "Request":
        """A stage's `own` resources replace the launcher's `defaults`; lists add to them."""
        values = defaults | own
        gpus = values.get("gpus", int(placement.device.startswith("cuda")))
        if placement.device.startswith("cuda:"):
            raise UserError("Slurm chooses each job's GPU: write device=cuda, without a number")
        if "time" in values:  # or a short job would be warned as soon as it starts
            warning_seconds = max(1, min(warning_seconds, seconds_in(values["time"]) // 4))
        threads = placement.threads or own.get("cpus") or 1
        named = {
            "cpus-per-task": max(threads, values.get("cpus", 1)),
            "gres": f"gpu:{gpus}" if gpus else None,
            "mem": values.get("memory", "").upper().removesuffix("B"),
            "signal": f"USR2@{warning_seconds}",
            **{n: values.get(n) for n in ("time", "partition", "account", "qos", "constraint")},
        }
        options = [f"--{name}={value}" for name, value in named.items() if value]
        return cls(
            options=(*options, *defaults.get("options", []), *own.get("options", [])),
            setup=(*defaults.get("setup", []), *own.get("setup", [])),
            device=placement.device if gpus else "cpu",
            warning_seconds=warning_seconds,
        )
