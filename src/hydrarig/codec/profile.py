"""What the columns of an action mean, and how closely each must be reproduced."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from hydrarig.codec.arrays import Flags, Floats, per_column

Bound = float | tuple[float, ...]
Interval = tuple[Bound, Bound]
Space = Literal["additive", "rotvec", "euler", "quaternion_xyzw", "quaternion_wxyz"]
Selection = Literal["nearest", "smooth", "momentum_lazy"]
Composition = Literal["right", "left"]
Overflow = Literal["refuse", "clip", "escape"]
Boundary = Literal["position", "increment"]

LIMIT_NAMES = ("position", "increment", "change")
FINEST_ANGLE = 1e-4


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(str, choices))}, got {value!r}")


def _plain(value: Any) -> Any:
    """Lists and arrays as tuples of Python numbers, so that profiles compare and serialise."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return tuple(map(_plain, value)) if isinstance(value, list | tuple | range) else value


@dataclass(frozen=True, kw_only=True)
class Component:
    """Columns that are quantised alike.

    An order is 0 for positions, 1 for increments and 2 for changes of increment. `input_order`
    is what the caller supplies and `order` what a cell holds. `position`, `increment` and
    `change` are the (low, high) limits at each order; without any, they are derived from data.
    `tolerance` bounds the error of the scaled, integrated position: radians for a rotation.
    """

    name: str
    columns: tuple[int, ...]
    tolerance: Bound
    space: Space = "additive"
    composition: Composition = "right"
    input_order: int = 0
    order: int | None = None
    selection: Selection | None = None
    scale: float = 1.0
    clip: bool = False
    position: Interval | None = None
    increment: Interval | None = None
    change: Interval | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, _plain(getattr(self, field.name)))
        check_choice("space", self.space, get_args(Space))
        check_choice("composition", self.composition, get_args(Composition))
        check_choice("selection", self.selection, (*get_args(Selection), None))
        check_choice("input_order", self.input_order, (0, 1) if self.rotates else (0, 1, 2))
        check_choice("order", self.order, (1, 2, None) if self.rotates else (0, 1, 2, None))
        if not self.columns or min(self.columns) < 0:
            raise ValueError(f"columns of {self.name!r} must be indices from 0, got {self.columns}")
        if not 0 < self.scale < np.inf:
            raise ValueError(f"scale of {self.name!r} must be positive, got {self.scale}")
        if (per_column("tolerance", self.tolerance, self.cell_width) <= 0).any():
            raise ValueError(f"tolerance of {self.name!r} must be positive, got {self.tolerance}")
        if self.selection == "smooth" and self.order == 0:
            raise ValueError(f"selection smooth needs order 1 or 2, and {self.name!r} has 0")
        if self.selection == "momentum_lazy" and not (self.rotates and self.order == 1):
            raise ValueError(f"selection momentum_lazy needs {self.name!r} to rotate, at order 1")
        if self.rotates:
            self._check_rotation()
        self._check_limits()

    def _check_rotation(self) -> None:
        needed = 4 if self.is_quaternion else 3
        if len(self.columns) != needed:
            raise ValueError(f"columns of {self.space} must number {needed}, got {self.columns}")
        if isinstance(self.tolerance, tuple) or self.tolerance < FINEST_ANGLE:
            raise ValueError(
                f"tolerance of {self.name!r} must be one angle of at least {FINEST_ANGLE} rad, "
                f"got {self.tolerance}"
            )
        if self.is_quaternion and (self.clip or self.scale != 1):
            raise ValueError(f"scale and clip do not apply to the quaternion {self.name!r}")

    def _check_limits(self) -> None:
        for order, name in enumerate(LIMIT_NAMES):
            if getattr(self, name) is not None and np.greater(*self.limits(order)).any():
                raise ValueError(f"{name} of {self.name!r} has its low limit above its high one")
        if self.clip:
            self.limits(self.input_order)
        if self.derived:
            return
        if self.order is None:
            raise ValueError(f"order of {self.name!r} is required, as it has limits")
        low, high = self.limits(self.order)
        if not self.rotates and ((low > 0) | (high < 0)).any():
            raise ValueError(f"{LIMIT_NAMES[self.order]} of {self.name!r} must contain 0")

    @property
    def rotates(self) -> bool:
        return self.space != "additive"

    @property
    def is_quaternion(self) -> bool:
        return self.space.startswith("quaternion")

    @property
    def left(self) -> bool:
        return self.composition == "left"

    @property
    def cell_width(self) -> int:
        return 3 if self.rotates else len(self.columns)

    @property
    def derived(self) -> bool:
        return self.position is None and self.increment is None and self.change is None

    def limits(self, order: int) -> tuple[Floats, Floats]:
        """The low and high limits at `order`, each `[cell_width]`."""
        name = LIMIT_NAMES[order]
        interval = getattr(self, name)
        if not isinstance(interval, tuple) or len(interval) != 2:
            raise ValueError(f"{name} of {self.name!r} must be (low, high), got {interval}")
        low, high = (per_column(name, bound, self.cell_width) for bound in interval)
        return low, high


@dataclass(frozen=True, kw_only=True)
class Profile:
    """Components, each column in at most one. Fitting derives a component for the rest.

    `overflow` says what happens to a chunk that written limits cannot follow. With
    `boundary="increment"` the codec is fitted for callers who pass `velocity` with each chunk.
    """

    components: tuple[Component, ...] = ()
    overflow: Overflow = "refuse"
    boundary: Boundary = "position"

    def __post_init__(self) -> None:
        object.__setattr__(self, "components", tuple(self.components))
        check_choice("overflow", self.overflow, get_args(Overflow))
        check_choice("boundary", self.boundary, get_args(Boundary))
        names = [component.name for component in self.components]
        for kind, values in (("name", names), ("column", self.columns)):
            if repeated := [value for value in values if values.count(value) > 1]:
                raise ValueError(f"components use the {kind} {repeated[0]!r} more than once")

    @property
    def columns(self) -> list[Any]:
        return sorted(column for component in self.components for column in component.columns)

    def check_width(self, width: int) -> None:
        if (last := max(self.columns, default=-1)) >= width:
            raise ValueError(f"profile names column {last}, but the actions have width {width}")

    def loosened(self, factor: float) -> Profile:
        """The same profile with every tolerance multiplied by `factor`."""
        parts = [
            replace(p, tolerance=_plain(np.multiply(p.tolerance, factor))) for p in self.components
        ]
        return replace(self, components=tuple(parts))

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Profile:
        """Invert `dataclasses.asdict`."""
        try:
            components = tuple(Component(**entry) for entry in data.get("components", ()))
            return cls(**{**data, "components": components})
        except TypeError as error:
            raise ValueError(f"profile has an unknown or missing field: {error}") from error


def complete_profile(
    profile: Profile, width: int, tolerance: ArrayLike | None, constant: Flags
) -> Profile:
    """Add one derived component for the columns that `profile` does not name."""
    profile.check_width(width)
    rest = sorted(set(range(width)) - set(profile.columns))
    if not rest:
        if tolerance is not None:
            raise ValueError("tolerance has no effect, as the profile sets it for every column")
        return profile
    if tolerance is None:
        raise ValueError(f"tolerance is required for columns {rest}, which no profile describes")
    limits = per_column("tolerance", tolerance, width)
    # A share of a constant column's range is zero: such a column is reproduced exactly.
    limits[constant & (limits == 0)] = np.finfo(np.float32).tiny
    if (limits[rest] <= 0).any():
        raise ValueError(f"tolerance must be positive, got {np.asarray(tolerance).tolist()}")
    derived = Component(name="derived", columns=tuple(rest), tolerance=tuple(limits[rest]))
    return replace(profile, components=(*profile.components, derived))
