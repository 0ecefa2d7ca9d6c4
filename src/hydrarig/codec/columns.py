"""The layout of an action's D columns, and of its C cell columns: a quaternion has three."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hydrarig.codec.arrays import Floats, finite
from hydrarig.codec.profile import Component, Profile
from hydrarig.codec.quantise import rotations

Subset = Iterable[int] | None  # active columns as a caller gives them
Active = tuple[int, ...]


@dataclass(frozen=True)
class Chunks:
    """Full-width `actions` [B, T, D], with the action and the increment [B, D] before each."""

    actions: Floats
    previous: Floats
    velocity: Floats
    active: Active


class Columns:
    """Where each of a complete profile's components lies, among actions and among cells."""

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.width = len(profile.columns)
        self.everything = tuple(range(self.width))
        parts = profile.components
        self.cell_columns = sorted(c for part in parts for c in part.columns[: part.cell_width])
        places = [np.searchsorted(self.cell_columns, p.columns[: p.cell_width]) for p in parts]
        self.parts = [(part, list(part.columns), at) for part, at in zip(parts, places)]
        # Whether actions are the positions themselves, so that no component needs converting.
        self.plain = not any(p.rotates or p.input_order or p.clip or p.scale != 1 for p in parts)
        self.rest = np.zeros(self.width)
        for part in parts:
            if part.is_quaternion:
                self.rest[part.columns[3 if part.space == "quaternion_xyzw" else 0]] = 1.0

    def subset(self, active: Subset) -> Active:
        """Check a choice of active columns."""
        if active is None:
            return self.everything
        chosen = tuple(int(column) for column in active)
        if not chosen or chosen != tuple(sorted(set(chosen) & set(self.everything))):
            raise ValueError(
                f"active must list columns from 0 to {self.width - 1} in rising order, got {chosen}"
            )
        for part, columns, _ in self.parts:
            if part.rotates and 0 < len(set(columns) & set(chosen)) < len(columns):
                raise ValueError(f"active must hold all of the rotation {part.name!r} or none")
        return chosen

    def widen(self, name: str, values: NDArray, active: Active) -> Floats:
        """[..., active] to float64 [..., D], with the inactive columns at rest."""
        if len(active) == self.width:
            wide = np.ascontiguousarray(values, np.float64)
        else:
            wide = np.tile(self.rest, (*values.shape[:-1], 1))
            wide[..., active] = values
        for part, columns, _ in self.parts:
            if part.is_quaternion and not np.square(wide[..., columns]).sum(-1).all():
                raise ValueError(f"{name} has a zero quaternion in columns {part.columns}")
        return wide

    def boundary(self, name: str, values: ArrayLike | None, rows: int, active: Active) -> Floats:
        if values is None:
            return np.repeat(self.rest[None], rows, axis=0)
        array = finite(name, values, ("chunk", "column"), len(active))
        if len(array) != rows:
            raise ValueError(f"{name} has {len(array)} rows for {rows} chunks")
        return self.widen(name, array, active)

    def boundaries(
        self, previous: ArrayLike | None, velocity: ArrayLike | None, rows: int, active: Active
    ) -> tuple[Floats, Floats]:
        """Check `previous` and `velocity`, and return each as [B, D]."""
        before = self.boundary("previous", previous, rows, active)
        return before, self.boundary("velocity", velocity, rows, active)

    def difference(self, before: Floats, after: Floats) -> Floats:
        """The increments between actions [..., D]; a rotation's is in its own format."""
        change = after - before
        for part, columns, _ in self.parts:
            if part.rotates:
                ends = before[..., columns] * part.scale, after[..., columns] * part.scale
                turn = rotations.increments(*ends, part.space, part.left)
                change[..., columns] = turn / part.scale
        return change

    def gaps(self, decoded: Floats, wanted: Floats) -> Floats:
        """See `ActionCodec.gaps`."""
        if self.plain:
            return wanted - decoded
        gaps = np.zeros(wanted.shape)
        for part, columns, places in self.parts:
            have, want = (positions(part, chunks[..., columns]) for chunks in (decoded, wanted))
            if part.rotates:
                turn = rotations.increments(have, want, "quaternion_xyzw", part.left)
                gap = rotations.from_quaternions(turn, "rotvec")
            else:
                gap = want - have
            gaps[..., columns[: len(places)]] = gap / part.scale
        return gaps

    def errors(self, decoded: Floats, wanted: Floats) -> Floats:
        """The error that the tolerance bounds, [B, T, D]; a rotation's columns share its angle."""
        errors = np.abs(self.gaps(decoded, wanted))
        for part, columns, _ in self.parts:
            errors[..., columns] *= part.scale
            if part.rotates:
                errors[..., columns] = np.linalg.norm(errors[..., columns], axis=-1, keepdims=True)
        return errors

    def per_action_column(self, values: NDArray) -> NDArray:
        """[..., C] to [..., D]: a quaternion's fourth column repeats its first."""
        source = np.empty(self.width, np.intp)
        for _, columns, places in self.parts:
            source[columns] = np.resize(places, len(columns))
        return values[..., source]


def scaled(part: Component, values: Floats) -> Floats:
    values = values * part.scale
    return np.clip(values, *part.limits(part.input_order)) if part.clip else values


def positions(part: Component, actions: Floats) -> Floats:
    """What the tolerance applies to: [B, T, columns], or quaternions [B, T, 4]."""
    values = scaled(part, actions)
    if part.rotates:
        values = rotations.to_quaternions(values, part.space)
        if part.input_order:
            rotations.accumulate(values, part.left)
        return values
    for _ in range(part.input_order):
        values = values.cumsum(axis=1)
    return values
