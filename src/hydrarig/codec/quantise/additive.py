"""The closed-loop quantiser for independent scalar columns, and its inverse."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from hydrarig.codec.arrays import Floats, Ints
from hydrarig.codec.quantise.axes import ESCAPE, LITERAL, MAX_CARRY, REFUSE, SMOOTH, Axes


@njit(cache=True, error_model="numpy")
def _anchor(axis: np.record, position: float) -> float:
    if not axis.snap:
        return position
    nearest = axis.origin + np.rint((position - axis.origin) / axis.up) * axis.up
    return min(max(nearest, axis.floor), axis.ceiling)


@njit(cache=True)
def _advance(axis: np.record, position: float, velocity: float, cell: float) -> tuple[float, float]:
    value = cell * (axis.up if cell > 0 else axis.down)
    if axis.order == 0:
        return axis.origin + value, 0.0
    if axis.order == 1:
        return min(max(position + value, axis.floor), axis.ceiling), 0.0
    return position + (velocity + value), velocity + value


@njit(cache=True)
def _misses(position: float, target: float, tolerance: float) -> bool:
    rounded = abs(np.float32(position) - np.float32(target))
    return bool((not abs(position - target) <= tolerance) | (rounded > tolerance))


@njit(cache=True, nogil=True, error_model="numpy")
def quantise(targets: Floats, start: Floats, speed: Floats, axes: Axes, cells: Ints) -> int:
    """Fill `cells` [B, T, C] for positions `targets`, from `start` and `speed` [B, C].

    Returns the flat index of the first cell that its axis refuses, or -1.
    """
    rows, horizon, width = targets.shape
    state = np.empty((width, 3))
    for row in range(rows):
        for column in range(width):
            state[column, 0] = _anchor(axes[column], start[row, column])
            state[column, 1] = speed[row, column] if axes[column].order == 2 else 0.0
            state[column, 2] = 0.0
        for step in range(horizon):
            for column in range(width):
                axis = axes[column]
                if axis.rotation or not axis.active:
                    continue
                position, velocity = state[column, 0], state[column, 1]
                target = targets[row, step, column]
                request = target - (position + velocity if axis.order else axis.origin)
                cell = np.ceil(request / (axis.up if request > 0 else axis.down) - 0.5)
                if axis.selection == SMOOTH:
                    held = _advance(axis, position, velocity, 0.0)[0]
                    if cell * state[column, 2] < 0 and not _misses(held, target, axis.tolerance):
                        cell = 0.0
                    if cell != 0:
                        state[column, 2] = cell
                if axis.overflow != ESCAPE:
                    cell = min(max(cell, axis.low), axis.high)
                position, velocity = _advance(axis, position, velocity, cell)
                if _misses(position, target, axis.tolerance) or abs(cell) > MAX_CARRY * axis.atoms:
                    if axis.overflow == REFUSE:
                        return (row * horizon + step) * width + column
                    if axis.overflow == ESCAPE:
                        position, velocity, cell = target, 0.0, LITERAL
                state[column, 0], state[column, 1] = position, velocity
                cells[row, step, column] = cell
    return -1


@njit(cache=True, nogil=True, error_model="numpy")
def integrate(
    cells: Floats, written: NDArray[np.uint8], start: Floats, speed: Floats, axes: Axes
) -> Floats:
    """Positions [B, T, C]. `written` is 1 for a cell, 2 for a literal, and else open."""
    rows, horizon, width = cells.shape
    positions = np.zeros((rows, horizon, width))
    for row in range(rows):
        for column in range(width):
            axis = axes[column]
            if axis.rotation:
                continue
            position, velocity = _anchor(axis, start[row, column]), speed[row, column]
            for step in range(horizon):
                cell, kind = cells[row, step, column], written[row, step, column]
                if kind == 2:
                    position, velocity = cell, 0.0
                elif kind == 1 or axis.order > 0:
                    position, velocity = _advance(axis, position, velocity, cell)
                positions[row, step, column] = position
    return positions
