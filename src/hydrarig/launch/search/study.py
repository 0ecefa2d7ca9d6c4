"""A search's settings, and its trials as the store keeps them.

studies/<digest>/study.json    what is searched, and for what
studies/<digest>/<number>.json one trial
"""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from hydrarig.engine.disk import Json, digest_of, read_sealed, seal, write_atomically
from hydrarig.engine.errors import SettingError
from hydrarig.engine.store.results import Store
from hydrarig.launch.options import POSITIVE, WHOLE, Rule, require

_PLACE = ("hydra", "sweeper")
_DIRECTIONS = ("minimize", "maximize")
_KNOWN_DIRECTIONS = {"evaluate/success": "maximize", "evaluate/score": "maximize"}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_metric(value: Any) -> bool:
    return isinstance(value, str) and "/" in value


_RULES: dict[str, Rule] = {
    "objective": (
        "a metric like evaluate/success, or a list of them",
        lambda value: value and all(map(_is_metric, _listed(value))),
    ),
    "direction": (
        "minimize or maximize, or a list of them",
        lambda value: value is None or all(word in _DIRECTIONS for word in _listed(value)),
    ),
    "n_trials": POSITIVE,
    "n_jobs": POSITIVE,
    "sampler": ("tpe or random", lambda value: value in ("tpe", "random")),
    "seed": WHOLE,
    "startup_trials": WHOLE,
    "prune": ("null, or like policy/loss", lambda value: value is None or _is_metric(value)),
    "prune_direction": ("minimize or maximize", lambda value: value in (None, *_DIRECTIONS)),
    "prune_after": POSITIVE,
    "params": ("a mapping", lambda value: value is None or isinstance(value, dict)),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    objectives: dict[str, str]  # the direction of each metric
    n_trials: int
    n_jobs: int
    sampler: str
    seed: int
    startup_trials: int
    prune: str | None
    prune_direction: str | None
    prune_after: int
    params: Json | None

    @classmethod
    def parse(cls, given: Json) -> "Settings":
        require(given, _RULES, *_PLACE)
        values = dict(given)
        names, direction = _listed(values.pop("objective")), values.pop("direction")
        directions = _listed(direction) if direction else list(map(_KNOWN_DIRECTIONS.get, names))
        if len(directions) != len(names) or None in directions:
            problem = f"must say minimize or maximize for each of {', '.join(names)}"
            raise SettingError((*_PLACE, "direction"), problem)
        objectives = dict(zip(names, directions))
        values["prune_direction"] = values["prune_direction"] or objectives.get(values["prune"])
        if values["prune"] and not values["prune_direction"]:
            problem = f"must say minimize or maximize for {values['prune']}"
            raise SettingError((*_PLACE, "prune_direction"), problem)
        return cls(objectives=objectives, **values)

    def identity(self) -> Json:
        """Less what may change while a study continues."""
        free = ("n_trials", "n_jobs", "params")
        return {name: value for name, value in vars(self).items() if name not in free}


@dataclass(kw_only=True)
class Trial:
    number: int
    params: Json  # by dimension
    overrides: list[str] = field(default_factory=list)
    run: str | None = None
    state: Literal["running", "complete", "pruned", "failed"] = "running"
    values: list[float] | None = None
    curve: list[float] = field(default_factory=list)  # what the pruner was shown
    error: str | None = None


class Study:
    """The same definition finds the same study."""

    def __init__(self, store: Store, definition: Json) -> None:
        self.folder = store.root / "studies" / digest_of(definition)[:16]
        self._definition = definition
        self._saved: dict[int, Json] = {}

    def recall(self, number: int) -> Trial | None:
        try:
            record = read_sealed(self.folder / f"{number}.json")
        except (FileNotFoundError, ValueError):
            return None  # it is chosen again
        self._saved[number] = record["trial"]
        return Trial(**record["trial"])

    def keep(self, trial: Trial) -> None:
        if not (self.folder / "study.json").exists():
            write_atomically(self.folder / "study.json", seal(self._definition))
        if (record := asdict(trial)) != self._saved.get(trial.number):
            self._saved[trial.number] = record
            write_atomically(self.folder / f"{trial.number}.json", seal({"trial": record}))


def best(trials: list[Trial], objectives: dict[str, str]) -> list[Trial]:
    """The trials that no other beats on every objective; of equals, the earliest."""
    signs = [1 if direction == "minimize" else -1 for direction in objectives.values()]

    def costs(trial: Trial) -> list[float]:
        return [sign * value for sign, value in zip(signs, trial.values or [])]

    front: list[Trial] = []
    for trial in sorted((trial for trial in trials if trial.state == "complete"), key=costs):
        if not any(all(a <= b for a, b in zip(costs(kept), costs(trial))) for kept in front):
            front.append(trial)
    return front
