"""Which tokens may come next, and what pushing one writes.

A stream has a status for each of T frames by W cell columns. Its cursor is the first open cell.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from hydrarig.codec.arrays import Flags, Floats, Ints, Longs
from hydrarig.codec.quantise.axes import CARRY_DIGITS, DIGITS, ESCAPE, LITERAL_DIGITS, Axes

Status = NDArray[np.uint8]

OPEN, WRITTEN, EXACT, UNUSED = range(4)
# Columns of a stream's state: the flat cursor, and the digits of an unfinished escape.
CURSOR, PENDING, NUMERAL = range(3)
# What an escape allows next.
ANYTHING, DIGIT_OR_ATOM, DIGIT_ONLY, ATOM_ONLY = range(4)


class Grammar(NamedTuple):
    fits: Flags  # [4, W, V]: by escape state and cursor column
    holds: Longs  # [words, V]: a bit for each cell of a set token, counted from its root frame
    needs: Longs  # [words, V]: cells that must not be open when the token closes their frame
    sizes: Ints  # [V]
    starts: Ints
    offsets: Ints  # each token cell's distance from the start of the root frame
    values: Ints
    axes: Axes
    first_digit: int
    runs: bool  # tokens fill the next open cells, whatever their `offsets`
    may_stop: bool  # cells may be left out after the first frame


@njit(cache=True)
def _allow(grammar: Grammar, status: Status, state: Longs, first: int, out: Flags) -> None:
    """For one stream, set `out[i]` to whether token `first + i` is legal."""
    axes, width, last = grammar.axes, grammar.fits.shape[1], first + len(out)
    cursor, pending = state[CURSOR], state[PENDING]
    column = cursor % width
    frame = cursor - column
    escape = DIGIT_OR_ATOM if pending <= CARRY_DIGITS else DIGIT_ONLY
    escape = ANYTHING if pending == 0 else ATOM_ONLY if pending == LITERAL_DIGITS else escape
    fits, unfinished = grammar.fits[escape, column, first:last], cursor < len(status)
    for index in range(len(out)):
        out[index] = fits[index] & unfinished
    if not unfinished:
        return
    if grammar.runs:
        room = np.int32(0)
        for other in range(width):
            room += axes[other].active * ((len(status) - frame) // width - (other < column))
        sizes = grammar.sizes[first:last]
        for index in range(len(out)):
            out[index] &= sizes[index] <= room
    for word in range(len(grammar.holds)):
        free, begin = 0, frame + 64 * word
        for bit in range(min(64, len(status) - begin)):
            free |= int(status[begin + bit] == OPEN) << bit
        unmet = 0 if grammar.may_stop and frame > 0 else free
        holds, needs = grammar.holds[word, first:last], grammar.needs[word, first:last]
        for index in range(len(out)):
            out[index] &= (holds[index] & ~free | needs[index] & unmet) == 0
    if last > grammar.first_digit:
        can_escape = False
        for other in range(column, len(axes) if width > len(axes) else column + 1):
            can_escape |= status[frame + other] == OPEN and axes[other].overflow == ESCAPE
        for token in range(max(first, grammar.first_digit), last):
            out[token - first] &= can_escape


@njit(cache=True, nogil=True)
def mask(tables: tuple, statuses: Status, states: Longs) -> Flags:
    """The legal tokens [B, V]. `tables` is a Grammar as a plain tuple, which is quicker to pass."""
    grammar = Grammar(*tables)
    out = np.empty((len(statuses), len(grammar.sizes)), np.bool_)
    for row in range(len(statuses)):
        _allow(grammar, statuses[row], states[row], np.int64(0), out[row])  # type: ignore[arg-type]
    return out


@njit(cache=True)
def _write(grammar: Grammar, token: int, status: Status, state: Longs, cells: Floats) -> None:
    """Write a legal token into one stream, whose `cells` are [T, C]."""
    if token >= grammar.first_digit:
        state[PENDING] += 1
        state[NUMERAL] = state[NUMERAL] * DIGITS + token - grammar.first_digit
        return
    width, at = grammar.fits.shape[1], state[CURSOR]
    frame = at - at % width
    for index in range(grammar.starts[token], grammar.starts[token + 1]):
        if grammar.runs:
            while status[at] != OPEN:
                at += 1
        else:
            at = frame + grammar.offsets[index]
        step, column = divmod(at, width)
        status[at] = WRITTEN
        if column == len(grammar.axes):
            for skipped in range(at - column, at):
                if status[skipped] == OPEN:
                    status[skipped] = UNUSED
            continue
        cells[step, column] = grammar.values[index]
        if state[PENDING] == LITERAL_DIGITS:
            position = np.int64(state[NUMERAL]).view(np.float64)
            status[at], cells[step, column] = EXACT, position if np.isfinite(position) else 0.0
        elif state[PENDING]:
            axis = grammar.axes[column]
            excess = 1 + state[NUMERAL] // 2 * axis.atoms + token - axis.first
            cells[step, column] = axis.low - excess if state[NUMERAL] % 2 else axis.high + excess
    state[PENDING] = state[NUMERAL] = 0
    while state[CURSOR] < len(status) and status[state[CURSOR]] != OPEN:
        state[CURSOR] += 1


@njit(cache=True, nogil=True)
def push(
    tables: tuple, tokens: Longs, ends: Longs, statuses: Status, states: Longs, cells: Floats
) -> int:
    """Write each row's run of `tokens`, skipping -1; return the first illegal index, or -1."""
    grammar = Grammar(*tables)
    legal = np.empty(1, np.bool_)
    for row in range(len(statuses)):
        status, state = statuses[row], states[row]
        for index in range(ends[row - 1] if row else 0, ends[row]):
            token = tokens[index]
            if token == -1:
                continue
            if not 0 <= token < len(grammar.sizes):
                return index
            _allow(grammar, status, state, token, legal)
            if not legal[0]:
                return index
            _write(grammar, token, status, state, cells[row])
    return -1
