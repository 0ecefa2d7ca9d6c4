"""Write schedules: what each stream frame may write, in training and afterwards."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum


class Action(Enum):
    OFF = "OFF"
    FUSE = "FUSE"
    COMPLETE = "COMPLETE"
    ALL = "ALL"

    @property
    def fuses(self) -> bool:
        return self in (Action.FUSE, Action.ALL)

    @property
    def completes(self) -> bool:
        return self in (Action.COMPLETE, Action.ALL)

    @classmethod
    def parse(cls, name: "Action | str | bool", key: str = "action") -> "Action":
        """Names ignore case. YAML reads an unquoted OFF as false."""
        if isinstance(name, Action):
            return name
        spelled = "OFF" if name is False else str(name).upper()
        if spelled not in cls.__members__:
            raise ValueError(f"{key} must be among {', '.join(cls.__members__)}, got {name!r}")
        return cls[spelled]


Trajectory = tuple[Action, ...]
Name = str | bool


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """`actions` are each held for a whole stream; `trajectories` give one action a stream frame.

    `deploy` is the action or trajectory that scores and deploys the carrier. It defaults to the
    first entry.
    """

    stream: int
    actions: tuple[Name, ...] = ()
    trajectories: tuple[tuple[Name, ...], ...] = ()
    deploy: Name | tuple[Name, ...] | None = None

    def __post_init__(self) -> None:
        if not self.actions and not self.trajectories:
            raise ValueError("actions and trajectories are both empty; give at least one entry")
        self.entries()
        self.deployed()

    def entries(self) -> list[Trajectory]:
        """One cycle of training. Actions and trajectories each fill half of it, actions first."""
        held = [*dict.fromkeys(self._spell(name, "actions") for name in self.actions)]
        explicit = [*dict.fromkeys(self._spell(row, "trajectories") for row in self.trajectories)]
        if not held or not explicit:
            return held + explicit
        half = math.lcm(len(held), len(explicit))
        return held * (half // len(held)) + explicit * (half // len(explicit))

    def deployed(self) -> Trajectory:
        return self.entries()[0] if self.deploy is None else self._spell(self.deploy, "deploy")

    def _spell(self, entry: Name | Sequence[Name], key: str) -> Trajectory:
        if isinstance(entry, str | bool):
            return (Action.parse(entry, key),) * self.stream
        if len(entry) != self.stream:
            raise ValueError(
                f"{key} must give one action for each of the {self.stream} stream frames, "
                f"got {len(entry)}"
            )
        return tuple(Action.parse(name, key) for name in entry)
