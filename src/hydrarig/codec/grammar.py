"""Which tokens may come next, and what pushing one writes.

A stream is a sheet of T frames by W cell columns. Its cursor is the first open cell.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from hydrarig.codec.axes import CARRY_DIGITS, DIGITS, ESCAPE, LITERAL_DIGITS, Axes, Ints
from hydrarig.codec.profile import Floats
from hydrarig.codec.settings import FitSettings
from hydrarig.codec.vocabulary import Vocabulary

Flags = NDArray[np.bool_]
Longs = NDArray[np.int64]
Sheet = NDArray[np.uint8]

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
    linear: bool
    sparse: bool


def _pack(flags: Flags) -> Longs:
    """[V, N] flags to [words, V] bits."""
    padded = np.pad(flags, ((0, 0), (0, -flags.shape[1] % 64)))
    return np.packbits(padded, axis=1, bitorder="little").view("<i8").T.copy()


def _fits(vocabulary: Vocabulary, axes: Axes, settings: FitSettings, width: int) -> Flags:
    """Whether each token may be written at each cursor column, were all later cells open."""
    size, owners = vocabulary.first_digit, vocabulary.owners
    fits = np.zeros((width, len(vocabulary)), bool)
    if settings.linear:
        active = np.flatnonzero(axes["active"])
        place = np.arange(len(owners)) - vocabulary.starts[owners]
        for phase, column in enumerate(active):
            lands = active[(phase + place) % len(active)]
            if settings.scheme == "search":
                values = vocabulary.values
                wrong = (values < axes["low"][lands]) | (values > axes["high"][lands])
            else:
                wrong = vocabulary.columns != lands
            fits[column, :size] = np.bincount(owners[wrong], minlength=size) == 0
    elif settings.marks_frames:
        fits[:, :size] = True
    else:
        fits[vocabulary.columns[vocabulary.starts[:size]], np.arange(size)] = True
    return fits


def build_grammar(vocabulary: Vocabulary, axes: Axes, settings: FitSettings) -> Grammar:
    """The tables for one choice of active columns."""
    width, size = len(axes) + settings.marks_frames, len(vocabulary)
    owners, frames, columns = vocabulary.owners, vocabulary.frames, vocabulary.columns
    ends_escape = np.zeros(size, bool)
    for axis in axes[axes["overflow"] == ESCAPE]:
        ends_escape[axis["first"] : axis["first"] + axis["atoms"]] = True
    fits, digits = _fits(vocabulary, axes, settings, width), vocabulary.sizes == 0
    atoms = fits & ends_escape
    states = np.stack([fits | digits, atoms | digits, np.broadcast_to(digits, fits.shape), atoms])

    holds = np.zeros((size, 0 if settings.linear else frames.max(initial=0) + 1, width), bool)
    if not settings.linear:
        holds[owners, frames, columns] = True
    needs = ~holds & holds[..., -1:] & settings.marks_frames
    if settings.sparse:
        needs[:, 1:] = False
        needs[..., :-1] &= axes["order"] == 0
    return Grammar(
        states,
        _pack(holds.reshape(size, -1)),
        _pack(needs.reshape(size, -1)),
        vocabulary.sizes,
        vocabulary.starts,
        frames * np.int32(width) + columns,
        vocabulary.values,
        axes,
        vocabulary.first_digit,
        settings.linear,
        settings.sparse,
    )


@njit(cache=True)
def _allow(grammar: Grammar, sheet: Sheet, state: Longs, first: int, out: Flags) -> None:
    """For one stream, set `out[i]` to whether token `first + i` is legal."""
    axes, width, last = grammar.axes, grammar.fits.shape[1], first + len(out)
    cursor, pending = state[CURSOR], state[PENDING]
    column = cursor % width
    frame = cursor - column
    escape = DIGIT_OR_ATOM if pending <= CARRY_DIGITS else DIGIT_ONLY
    escape = ANYTHING if pending == 0 else ATOM_ONLY if pending == LITERAL_DIGITS else escape
    fits, unfinished = grammar.fits[escape, column, first:last], cursor < len(sheet)
    for index in range(len(out)):
        out[index] = fits[index] & unfinished
    if not unfinished:
        return
    if grammar.linear:
        room = np.int32(0)
        for other in range(width):
            room += axes[other].active * ((len(sheet) - frame) // width - (other < column))
        sizes = grammar.sizes[first:last]
        for index in range(len(out)):
            out[index] &= sizes[index] <= room
    for word in range(len(grammar.holds)):
        free, begin = 0, frame + 64 * word
        for bit in range(min(64, len(sheet) - begin)):
            free |= int(sheet[begin + bit] == OPEN) << bit
        unmet = 0 if grammar.sparse and frame > 0 else free
        holds, needs = grammar.holds[word, first:last], grammar.needs[word, first:last]
        for index in range(len(out)):
            out[index] &= (holds[index] & ~free | needs[index] & unmet) == 0
    if last > grammar.first_digit:
        can_escape = False
        for other in range(column, len(axes) if width > len(axes) else column + 1):
            can_escape |= sheet[frame + other] == OPEN and axes[other].overflow == ESCAPE
        for token in range(max(first, grammar.first_digit), last):
            out[token - first] &= can_escape


@njit(cache=True, nogil=True)
def mask(tables: tuple, sheets: Sheet, states: Longs) -> Flags:
    """The legal tokens [B, V]. `tables` is a Grammar as a plain tuple, which is quicker to pass."""
    grammar = Grammar(*tables)
    out = np.empty((len(sheets), len(grammar.sizes)), np.bool_)
    for row in range(len(sheets)):
        _allow(grammar, sheets[row], states[row], np.int64(0), out[row])  # type: ignore[arg-type]
    return out


@njit(cache=True)
def _stamp(grammar: Grammar, token: int, sheet: Sheet, state: Longs, cells: Floats) -> None:
    """Write a legal token into one stream, whose `cells` are [T, C]."""
    if token >= grammar.first_digit:
        state[PENDING] += 1
        state[NUMERAL] = state[NUMERAL] * DIGITS + token - grammar.first_digit
        return
    width, at = grammar.fits.shape[1], state[CURSOR]
    frame = at - at % width
    for index in range(grammar.starts[token], grammar.starts[token + 1]):
        if grammar.linear:
            while sheet[at] != OPEN:
                at += 1
        else:
            at = frame + grammar.offsets[index]
        step, column = divmod(at, width)
        sheet[at] = WRITTEN
        if column == len(grammar.axes):
            for skipped in range(at - column, at):
                if sheet[skipped] == OPEN:
                    sheet[skipped] = UNUSED
            continue
        cells[step, column] = grammar.values[index]
        if state[PENDING] == LITERAL_DIGITS:
            position = np.int64(state[NUMERAL]).view(np.float64)
            sheet[at], cells[step, column] = EXACT, position if np.isfinite(position) else 0.0
        elif state[PENDING]:
            axis = grammar.axes[column]
            excess = 1 + state[NUMERAL] // 2 * axis.atoms + token - axis.first
            cells[step, column] = axis.low - excess if state[NUMERAL] % 2 else axis.high + excess
    state[PENDING] = state[NUMERAL] = 0
    while state[CURSOR] < len(sheet) and sheet[state[CURSOR]] != OPEN:
        state[CURSOR] += 1


@njit(cache=True, nogil=True)
def push(
    tables: tuple, tokens: Longs, ends: Longs, sheets: Sheet, states: Longs, cells: Floats
) -> int:
    """Write each row's run of `tokens`, skipping -1; return the first illegal index, or -1."""
    grammar = Grammar(*tables)
    legal = np.empty(1, np.bool_)
    for row in range(len(sheets)):
        sheet, state = sheets[row], states[row]
        for index in range(ends[row - 1] if row else 0, ends[row]):
            token = tokens[index]
            if token == -1:
                continue
            if not 0 <= token < len(grammar.sizes):
                return index
            _allow(grammar, sheet, state, token, legal)
            if not legal[0]:
                return index
            _stamp(grammar, token, sheet, state, cells[row])
    return -1
