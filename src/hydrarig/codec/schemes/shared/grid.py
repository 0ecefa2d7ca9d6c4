"""From cells to a grid of atoms, and from a grid of tokens to the stream.

A grid has one row for each chunk, which runs frame by frame through the cell columns `order`.
The column C, past the last axis, holds the end-of-frame atom.
"""

import numpy as np
from numba import njit, uintp

from hydrarig.codec.arrays import Floats, Indices, Ints
from hydrarig.codec.quantise.axes import DIGITS, EMPTY, ESCAPED, LITERAL, LITERAL_DIGITS, Axes


@njit(cache=True, nogil=True)
def atom_grid(cells: Ints, axes: Axes, order: Indices, sparse: bool) -> Ints:
    """The grid of atoms [B, T * len(order)] for `cells` [B, T, C]."""
    rows, horizon, width = cells.shape
    grid = np.empty((rows, horizon * len(order)), np.int32)
    end_of_frame = axes[-1].first + axes[-1].atoms
    for row in range(rows):
        last = 0 if sparse else horizon - 1  # the last frame that holds an atom
        for place, column in enumerate(order):
            if column == width or not axes[column].active:
                for step in range(horizon):
                    grid[row, step * len(order) + place] = EMPTY
                continue
            axis = axes[column]
            low, high = axis.low, axis.high
            zero, skips_zero = axis.first - low, axis.skips_zero
            for step in range(horizon):
                cell = cells[row, step, uintp(column)]
                atom = ESCAPED if (cell < low) | (cell > high) else zero + cell
                if sparse:
                    atom -= skips_zero & (cell > 0) & (atom != ESCAPED)
                    repeats = step > 0 and cell == cells[row, step - 1, column] and cell != LITERAL
                    if cell == 0 if skips_zero else repeats:
                        atom = EMPTY
                    else:
                        last = max(last, step)
                grid[row, uintp(step * len(order) + place)] = atom
        if len(order) > width:
            for step in range(last):
                grid[row, (step + 1) * len(order) - 1] = end_of_frame
    return grid


@njit(cache=True)
def output_for(grid: Ints) -> Ints:
    """An output buffer: first the index at which each row ends [B], then all rows' tokens."""
    escapes, flat = 0, grid.ravel()
    for index in range(len(flat)):
        escapes += flat[index] == ESCAPED
    return np.empty(len(grid) + grid.size + escapes * LITERAL_DIGITS, np.int32)


@njit(cache=True)
def write_escape(
    out: Ints, count: int, axis: np.record, cell: int, position: float, first_digit: int
) -> int:
    """Append the digits and the atom of a cell that has no atom of its own; return the count."""
    numeral, digits, atom = np.float64(position).view(np.int64), LITERAL_DIGITS, axis.first
    if cell != LITERAL:
        excess = max(cell - axis.high, axis.low - cell) - 1
        numeral = 2 * (excess // axis.atoms) + (cell < 0)
        atom += excess % axis.atoms
        digits = 1
        while numeral >> (4 * digits):
            digits += 1
    for place in range(digits):
        out[count + place] = first_digit + ((numeral >> 4 * (digits - 1 - place)) & (DIGITS - 1))
    out[count + digits] = atom
    return count + digits + 1


@njit(cache=True, nogil=True)
def emit(
    grid: Ints,
    cells: Ints,
    positions: Floats,
    axes: Axes,
    order: Indices,
    closes: Ints,
    first_digit: int,
) -> Ints:
    """The grid's tokens, laid out as in `output_for`.

    They come in root order, except that the token which closes a frame follows the rest of it.
    """
    out, count = output_for(grid), len(grid)
    for row in range(len(grid)):
        for step in range(cells.shape[1]):
            closing = EMPTY
            for place, column in enumerate(order):
                token = grid[row, uintp(step * len(order) + place)]
                if token == ESCAPED:
                    cell, position = cells[row, step, column], positions[row, step, column]
                    count = write_escape(out, count, axes[column], cell, position, first_digit)
                elif token >= 0 and closes[token]:
                    closing = token
                elif token >= 0:
                    out[count] = token
                    count += 1
            if closing >= 0:
                out[count] = closing
                count += 1
        out[row] = count
    return out[:count]


def split_rows(packed: Ints, rows: int) -> list[list[int]]:
    """Rows of tokens, from the layout of `output_for`."""
    flat = packed.tolist()
    return [flat[begin:end] for begin, end in zip([rows, *flat[:rows]], flat[:rows])]
