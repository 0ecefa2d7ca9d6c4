"""The closed-loop quantiser: actions [B, T, D] to integer cells [B, T, C] and back."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hydrarig.codec.arrays import Floats, Ints
from hydrarig.codec.columns import Active, Chunks, Columns, positions, scaled
from hydrarig.codec.profile import Component
from hydrarig.codec.quantise import additive, rotations
from hydrarig.codec.quantise.axes import AXIS, Axes


class Quantiser:
    """A profile with its axes."""

    def __init__(self, columns: Columns, axes: Axes) -> None:
        self.columns, self.axes = columns, axes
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
        if self.columns.plain:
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
        targets = chunks.actions if self.columns.plain else np.zeros(cells.shape)
        for part, columns, places in () if self.columns.plain else self.columns.parts:
            wanted = positions(part, chunks.actions[..., columns])
            if not part.rotates:
                targets[..., places] = wanted
            elif columns[0] in chunks.active:
                state = self._state(part, chunks.previous, chunks.velocity)
                turns = np.empty((*cells.shape[:2], 3), np.int32)
                own: Any = axes[places]
                frame = rotations.quantise(wanted, *state, own, part.left, turns)
                if frame >= 0:
                    raise self._refusal(frame * len(axes) + places[0], cells.shape, first_row)
                cells[..., places] = turns
        start, speed = self.start(chunks.previous, chunks.velocity)
        if (refused := additive.quantise(targets, start, speed, axes, cells)) >= 0:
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
        if self.columns.plain:
            return path
        actions = np.empty((*cells.shape[:2], self.columns.width))
        for part, columns, places in self.columns.parts:
            if part.rotates:
                turns = np.where(written[..., places] == 1, cells[..., places], 0.0)
                values = self._rotations(part, turns, axes[places], previous, velocity)
            else:
                values = path[..., places]
                for _ in range(part.input_order):
                    values = np.diff(values, axis=1, prepend=0.0)
            actions[..., columns] = values / part.scale
        return actions

    def _rotations(
        self, part: Component, cells: Floats, axes: Any, previous: Floats, velocity: Floats
    ) -> Floats:
        start, speed = self._state(part, previous, velocity)
        poses = rotations.integrate(np.ascontiguousarray(cells), start, speed, axes, part.left)
        if part.input_order:
            before = np.concatenate([start[:, None], poses[:, :-1]], axis=1)
            poses = rotations.increments(before, poses, "quaternion_xyzw", part.left)
        return rotations.from_quaternions(poses, part.space)
