"""Write schedules: what each stream frame may write, in training and afterwards."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum


class WriteMode(Enum):
    """What a frame may write. Config and logs list these under `actions`."""

    OFF = "OFF"
    FUSE = "FUSE"
    COMPLETE = "COMPLETE"
    ALL = "ALL"

    @property
    def fuses(self) -> bool:
        return self in (WriteMode.FUSE, WriteMode.ALL)

    @property
    def completes(self) -> bool:
        return self in (WriteMode.COMPLETE, WriteMode.ALL)

    @classmethod
    def parse(cls, name: "WriteMode | str | bool", key: str = "mode") -> "WriteMode":
        """Names ignore case. YAML reads an unquoted OFF as false."""
        if isinstance(name, WriteMode):
            return name
        upper = "OFF" if name is False else str(name).upper()
        if upper not in cls.__members__:
            raise ValueError(f"{key} must be among {', '.join(cls.__members__)}, got {name!r}")
        return cls[upper]


Trajectory = tuple[WriteMode, ...]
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
        held = [*dict.fromkeys(self._expand(name, "actions") for name in self.actions)]
        explicit = [*dict.fromkeys(self._expand(row, "trajectories") for row in self.trajectories)]
        if not held or not explicit:
            return held + explicit
        half = math.lcm(len(held), len(explicit))
        return held * (half // len(held)) + explicit * (half // len(explicit))

    def deployed(self) -> Trajectory:
        return self.entries()[0] if self.deploy is None else self._expand(self.deploy, "deploy")

    def _expand(self, entry: Name | Sequence[Name], key: str) -> Trajectory:
        if isinstance(entry, str | bool):
            return (WriteMode.parse(entry, key),) * self.stream
        if len(entry) != self.stream:
            raise ValueError(
                f"{key} must give one action for each of the {self.stream} stream frames, "
                f"got {len(entry)}"
            )
        return tuple(WriteMode.parse(name, key) for name in entry)
