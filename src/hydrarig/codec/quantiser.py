"""The lossy half of a codec: actions [B, T, D] to integer cells [B, T, C] and back.

C is D less one for each quaternion, whose four columns make three cells.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hydrarig.codec import additive, rotations
from hydrarig.codec.axes import AXIS, Axes, Ints
from hydrarig.codec.profile import Component, Floats, Profile

Active = tuple[int, ...]


def finite(name: str, values: ArrayLike, axes: tuple[str, ...], width: int | None) -> NDArray:
    """`values` as an array with the named axes, the last of them `width` long."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must be one array, but its rows differ in length") from error
    if array.dtype.kind not in "fiub":
        raise ValueError(f"{name} must hold real numbers, got {array.dtype}")
    if array.ndim != len(axes):
        raise ValueError(f"{name} must have shape [{', '.join(axes)}], got {list(array.shape)}")
    if width is not None and array.shape[-1] != width:
        raise ValueError(f"{name} has width {array.shape[-1]}, but {width} columns are expected")
    if not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(array))[0]
        kind = "NaN" if np.isnan(array[tuple(index)]) else "an infinite value"
        place = ", ".join(f"{axis} {at}" for axis, at in zip(axes, index))
        raise ValueError(f"{name} must be finite, but has {kind} at {place}")
    return array


@dataclass(frozen=True)
class Chunks:
    """Full-width `actions` [B, T, D], with the action and the increment [B, D] before each."""

    actions: Floats
    previous: Floats
    velocity: Floats
    active: Active

    def __getitem__(self, rows: slice) -> Chunks:
        return Chunks(self.actions[rows], self.previous[rows], self.velocity[rows], self.active)


class Columns:
    """Where each of a complete profile's components lies, among actions and among cells."""

    def __init__(self, profile: Profile) -> None:
        self.profile = profile
        self.width = len(profile.columns)
        self.everything = tuple(range(self.width))
        parts = profile.components
        self.cell_columns = sorted(c for part in parts for c in part.columns[: part.cell_width])
        self.parts = [
            (
                part,
                list(part.columns),
                np.searchsorted(self.cell_columns, part.columns[: part.cell_width]),
            )
            for part in parts
        ]
        self.rest = np.zeros(self.width)
        for part in parts:
            if part.is_quaternion:
                self.rest[part.columns[3 if part.space == "quaternion_xyzw" else 0]] = 1.0

    def subset(self, active: Iterable[int] | None) -> Active:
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
        """Check `previous` or `velocity`, and return it as [B, D]."""
        if values is None:
            return np.repeat(self.rest[None], rows, axis=0)
        array = finite(name, values, ("chunk", "column"), len(active))
        if len(array) != rows:
            raise ValueError(f"{name} has {len(array)} rows for {rows} chunks")
        return self.widen(name, array, active)

    def difference(self, before: Floats, after: Floats) -> Floats:
        """The increments between actions [..., D]; a rotation's is in its own format."""
        change = after - before
        for part, columns, _ in self.parts:
            if part.rotates:
                ends = before[..., columns] * part.scale, after[..., columns] * part.scale
                turn = rotations.increments(*ends, part.space, part.composition == "left")
                change[..., columns] = turn / part.scale
        return change


def scaled(part: Component, values: Floats) -> Floats:
    values = values * part.scale
    return np.clip(values, *part.limits(part.input_order)) if part.clip else values


def positions(part: Component, actions: Floats) -> Floats:
    """What the tolerance applies to: [B, T, columns], or quaternions [B, T, 4]."""
    values = scaled(part, actions)
    if part.rotates:
        values = rotations.to_quaternions(values, part.space)
        if part.input_order:
            rotations.accumulate(values, part.composition == "left")
        return values
    for _ in range(part.input_order):
        values = values.cumsum(axis=1)
    return values


class Quantiser:
    """A profile with its axes."""

    def __init__(self, columns: Columns, axes: Axes) -> None:
        self.columns, self.axes = columns, axes
        self.plain = not any(
            part.rotates or part.input_order or part.clip or part.scale != 1
            for part in columns.profile.components
        )
        self._subsets: dict[Active, Axes] = {}

    def axes_for(self, active: Active) -> Axes:
        """The axes as kernels take them, with those outside `active` switched off."""
        if active not in self._subsets:
            axes = np.array(self.axes).view(AXIS)
            axes["active"] = np.isin(self.columns.cell_columns, active)
            self._subsets[active] = axes  # type: ignore[assignment]
        return self._subsets[active]

    def _state(self, part: Component, previous: Floats, velocity: Floats) -> tuple[Floats, Floats]:
        """One component's position and increment at the start of a chunk."""
        columns = list(part.columns)
        rest = np.broadcast_to(self.columns.rest[columns], (len(previous), len(columns)))
        last = scaled(part, previous[:, columns])
        given = (last, velocity[:, columns] * part.scale), (rest, last), (rest, rest)
        start, speed = given[part.input_order]
        if part.rotates:
            start, speed = (rotations.to_quaternions(value, part.space) for value in (start, speed))
        return start, speed

    def start(self, previous: Floats, velocity: Floats) -> tuple[Floats, Floats]:
        """The additive columns' positions and increments, each [B, C]."""
        if self.plain:
            return previous, velocity
        start, speed = np.zeros((2, len(previous), len(self.axes)))
        for part, _, cells in self.columns.parts:
            if not part.rotates:
                start[:, cells], speed[:, cells] = self._state(part, previous, velocity)
        return start, speed

    def quantise(self, chunks: Chunks, first_row: int = 0) -> tuple[Ints, Floats]:
        """The cells, and the additive columns' true positions; both [B, T, C]."""
        axes = self.axes_for(chunks.active)
        cells = np.zeros((*chunks.actions.shape[:2], len(axes)), np.int32)
        targets = chunks.actions if self.plain else np.zeros(cells.shape)
        for part, columns, places in () if self.plain else self.columns.parts:
            wanted = positions(part, chunks.actions[..., columns])
            if not part.rotates:
                targets[..., places] = wanted
            elif columns[0] in chunks.active:
                state = self._state(part, chunks.previous, chunks.velocity)
                turns = np.empty((*cells.shape[:2], 3), np.int32)
                left = part.composition == "left"
                own: Any = axes[places]
                frame = rotations.quantise(wanted, *state, own, left, turns)
                if frame >= 0:
                    raise self._refusal(frame * len(axes) + places[0], cells.shape, first_row)
                cells[..., places] = turns
        refused = additive.quantise(
            targets, *self.start(chunks.previous, chunks.velocity), axes, cells
        )
        if refused >= 0:
            raise self._refusal(refused, cells.shape, first_row)
        return cells, targets

    def _refusal(self, index: int, shape: tuple[int, ...], first_row: int) -> ValueError:
        row, step, place = np.unravel_index(index, shape)
        column = self.columns.cell_columns[place]
        name = next(part.name for part, columns, _ in self.columns.parts if column in columns)
        return ValueError(
            f"column {column} ({name}) leaves the profile's limits at step {step} of chunk "
            f"{first_row + row}; widen them, or set the profile's overflow to escape or clip"
        )

    def reconstruct(
        self, cells: Floats, written: NDArray[np.uint8], previous: Floats, velocity: Floats
    ) -> Floats:
        """Actions [B, T, D]; see `additive.integrate` for the arguments."""
        axes = self.axes_for(self.columns.everything)
        path = additive.integrate(cells, written, *self.start(previous, velocity), axes)
        if self.plain:
            return path
        actions = np.empty((*cells.shape[:2], self.columns.width))
        for part, columns, places in self.columns.parts:
            if part.rotates:
                turns = np.where(written[..., places] == 1, cells[..., places], 0.0)
                values = self._turn(part, turns, axes[places], previous, velocity)
            else:
                values = path[..., places]
                for _ in range(part.input_order):
                    values = np.diff(values, axis=1, prepend=0.0)
            actions[..., columns] = values / part.scale
        return actions

    def _turn(
        self, part: Component, cells: Floats, axes: Any, previous: Floats, velocity: Floats
    ) -> Floats:
        start, speed = self._state(part, previous, velocity)
        left = part.composition == "left"
        poses = rotations.integrate(np.ascontiguousarray(cells), start, speed, axes, left)
        if part.input_order:
            before = np.concatenate([start[:, None], poses[:, :-1]], axis=1)
            poses = rotations.increments(before, poses, "quaternion_xyzw", left)
        return rotations.from_quaternions(poses, part.space)

    def gaps(self, decoded: Floats, wanted: Floats) -> Floats:
        """See `ActionCodec.gaps`."""
        if self.plain:
            return wanted - decoded
        gaps = np.zeros(wanted.shape)
        for part, columns, places in self.columns.parts:
            have, want = (positions(part, chunks[..., columns]) for chunks in (decoded, wanted))
            if part.rotates:
                turn = rotations.increments(
                    have, want, "quaternion_xyzw", part.composition == "left"
                )
                gap = rotations.from_quaternions(turn, "rotvec")
            else:
                gap = want - have
            gaps[..., columns[: len(places)]] = gap / part.scale
        return gaps

    def errors(self, decoded: Floats, wanted: Floats) -> Floats:
        """The error that the tolerance bounds, [B, T, D]; a rotation's columns share its angle."""
        errors = np.abs(self.gaps(decoded, wanted))
        for part, columns, _ in self.columns.parts:
            errors[..., columns] *= part.scale
            if part.rotates:
                errors[..., columns] = np.linalg.norm(errors[..., columns], axis=-1, keepdims=True)
        return errors

    def per_action_column(self, values: NDArray) -> NDArray:
        """[..., C] to [..., D]: a quaternion's fourth column repeats its first."""
        source = np.empty(self.columns.width, np.intp)
        for _, columns, places in self.columns.parts:
            source[columns] = np.resize(places, len(columns))
        return values[..., source]
