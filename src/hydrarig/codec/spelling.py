"""From cells to a grid of atoms, and from a grid of tokens to the stream.

A grid has one row for each chunk, which runs frame by frame through the cell columns `order`.
The column C, past the last axis, holds the end-of-frame atom.
"""

from __future__ import annotations

import numpy as np
from numba import njit
from numpy.typing import NDArray

from hydrarig.codec.axes import DIGITS, EMPTY, ESCAPED, LITERAL, LITERAL_DIGITS, Axes, Ints
from hydrarig.codec.settings import FitSettings


def column_order(axes: Axes, settings: FitSettings) -> NDArray[np.intp]:
    if settings.linear:
        return np.flatnonzero(axes["active"]).copy()
    return np.arange(len(axes) + settings.marks_frames)


@njit(cache=True, nogil=True)
def label(cells: Ints, axes: Axes, order: NDArray[np.intp], sparse: bool) -> Ints:
    """The grid of atoms [B, T * len(order)] for `cells` [B, T, C]."""
    rows, horizon, width = cells.shape
    grid = np.empty((rows, horizon * len(order)), np.int32)
    end_of_frame = axes[-1].first + axes[-1].atoms
    for row in range(rows):
        at = last = 0
        for step in range(horizon):
            for column in order:
                atom = EMPTY
                if column < width and axes[column].active:
                    axis, cell = axes[column], cells[row, step, column]
                    held = False
                    if sparse:
                        repeats = step > 0 and cell == cells[row, step - 1, column]
                        held = cell == 0 if axis.order else repeats and cell != LITERAL
                    if not held:
                        last, atom = step, ESCAPED
                        if axis.low <= cell <= axis.high:
                            atom = axis.first + cell - axis.low - (axis.skips_zero and cell > 0)
                grid[row, at] = atom
                at += 1
        if len(order) > width:
            for step in range(last):
                grid[row, (step + 1) * len(order) - 1] = end_of_frame
    return grid


@njit(cache=True, nogil=True)
def emit(
    grid: Ints,
    cells: Ints,
    bits: NDArray[np.int64],
    axes: Axes,
    order: NDArray[np.intp],
    closes: Ints,
    first_digit: int,
) -> tuple[Ints, Ints]:
    """All rows' tokens in one array, and where each row ends.

    `bits` [B, T, C] are the true positions' bit patterns, for literals. Tokens come in root
    order, except that the one which closes a frame follows the rest of that frame.
    """
    rows, horizon, _ = cells.shape
    escapes = 0
    for token in grid.ravel():
        escapes += token == ESCAPED
    out, ends = np.empty(grid.size + escapes * LITERAL_DIGITS, np.int32), np.empty(rows, np.int32)
    count = 0
    for row in range(rows):
        at = 0
        for step in range(horizon):
            closing = EMPTY
            for column in order:
                token = grid[row, at]
                at += 1
                if token == ESCAPED:
                    axis, cell = axes[column], cells[row, step, column]
                    numeral, digits, token = bits[row, step, column], LITERAL_DIGITS, axis.first
                    if cell != LITERAL:
                        excess = max(cell - axis.high, axis.low - cell) - 1
                        numeral = 2 * (excess // axis.atoms) + (cell < 0)
                        token += excess % axis.atoms
                        digits = 1
                        while numeral >> (4 * digits):
                            digits += 1
                    for place in range(digits - 1, -1, -1):
                        out[count] = first_digit + ((numeral >> (4 * place)) & (DIGITS - 1))
                        count += 1
                if token >= 0 and closes[token]:
                    closing = token
                elif token >= 0:
                    out[count] = token
                    count += 1
            if closing >= 0:
                out[count] = closing
                count += 1
        ends[row] = count
    return out[:count], ends
