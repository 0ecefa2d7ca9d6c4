"""Tokens as explicit sets of cells: the one representation that the quantised schemes share."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from hydrarig.codec.arrays import Indices, Ints, Longs
from hydrarig.codec.quantise.axes import DIGITS, ESCAPE, WIDEST, Axes


def atom_table(axes: Axes, marks_frames: bool) -> tuple[Ints, Ints]:
    """The column and the cell of each atom. The end-of-frame atom lies in an extra column."""
    runs = [np.arange(axis.low, axis.high + 1) for axis in axes]
    runs = [run[run != 0] if axis.skips_zero else run for run, axis in zip(runs, axes)]
    runs += [np.zeros(1)] * marks_frames
    columns = np.repeat(np.arange(len(runs)), [len(run) for run in runs])
    return columns.astype(np.int32), np.concatenate(runs).astype(np.int32)


def digit_count(axes: Axes) -> int:
    return DIGITS if (axes.overflow == ESCAPE).any() else 0


@dataclass(frozen=True)
class Vocabulary:
    """Token i holds the cells `starts[i]:starts[i + 1]`, its root first.

    Ids run through the atoms, the learned tokens, then the escape digits, which hold no cells.
    `rules` [M, 3] has (first, second, lag) for each merge. The tokens of `search` have no rules,
    and no frames or columns: they are strings of values, written from wherever the cursor is.
    """

    starts: Ints
    frames: Ints
    columns: Ints
    values: Ints
    rules: Ints

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.starts)

    @cached_property
    def owners(self) -> Indices:
        """The token that each cell belongs to."""
        return np.repeat(np.arange(len(self)), self.sizes)

    @cached_property
    def places(self) -> Indices:
        """Each cell's index within its token."""
        return np.arange(len(self.owners)) - self.starts[self.owners]

    def atoms(self, axes: Axes) -> Ints:
        """The atom for each cell, in a scheme that skips none."""
        return (axes.first - axes.low)[self.columns] + self.values

    @cached_property
    def first_digit(self) -> int:
        return int(np.count_nonzero(self.sizes))

    @classmethod
    def from_rules(cls, axes: Axes, rules: Ints, linear: bool, marks_frames: bool) -> Vocabulary:
        columns, values = atom_table(axes, marks_frames)
        count = len(columns)
        tokens = [[atom] for atom in range(count)]  # a cell is frame * count + atom
        for first, second, lag in rules.tolist():
            if linear:
                tokens.append(tokens[first] + tokens[second])
            else:
                tokens.append(sorted(tokens[first] + [at + lag * count for at in tokens[second]]))
        sizes = [len(token) for token in tokens] + [0] * digit_count(axes)
        starts = np.cumsum([0, *sizes], dtype=np.int32)
        frames, atoms = np.divmod(np.fromiter(chain.from_iterable(tokens), np.int32), count)
        if linear:
            wraps = np.cumsum(np.diff(columns[atoms], prepend=-1) <= 0)
            frames = wraps - wraps[np.repeat(starts[:-1], sizes)]
        return cls(starts, frames.astype(np.int32), columns[atoms], values[atoms], rules)


def _number_atoms(axes: Axes, sparse: bool) -> None:
    """Give each axis the next run of ids."""
    axes.skips_zero = sparse & (axes.order > 0)
    # An escape ends in an atom, so an axis that can escape needs one.
    axes.high += axes.skips_zero & (axes.low == axes.high) & (axes.overflow == ESCAPE)
    axes.atoms = axes.high - axes.low + 1 - axes.skips_zero
    axes.first = np.cumsum(axes.atoms) - axes.atoms


class VocabularyTooSmall(ValueError):
    """The budget does not even hold the atoms."""


def check_room(vocab_size: int, least: int, width: int) -> None:
    if vocab_size < least:
        raise VocabularyTooSmall(
            f"vocab_size {vocab_size} is too small: the vocabulary needs at least "
            f"{least} ids for these {width} columns"
        )


def fit_atoms(
    axes: Axes, counts: Longs, vocab_size: int, merging: bool, sparse: bool, marks_frames: bool
) -> None:
    """Decide which cells of the derived axes get an atom, and number the atoms.

    Atoms cover every cell in the histograms `counts` if a quarter of the vocabulary suffices.
    Otherwise the rarest are left to escapes, and atoms take up to three quarters.
    """
    derived = np.flatnonzero(axes.low == -WIDEST)
    counts = counts[derived]
    axes.low[derived] = axes.high[derived] = 0
    moving = derived[~axes.snap[derived] | (axes.floor[derived] > -np.inf)]
    axes.low[moving], axes.high[moving] = -1, 1
    axes.low[axes.snap & (axes.order == 0)] = 0
    _number_atoms(axes, sparse)
    least = int(axes.atoms.sum()) + marks_frames + digit_count(axes)
    check_room(vocab_size, least, len(axes))
    # beyond[side, column, i] counts the cells that are at least i + 2 steps from zero.
    outward = np.stack([counts[:, : WIDEST - 1], counts[:, : WIDEST + 1 : -1]])
    beyond = outward.cumsum(axis=2)[..., ::-1] * np.isin(derived, moving)[:, None]
    side, column, _ = np.nonzero(beyond)
    mass = beyond[beyond > 0]
    room = vocab_size - least
    if merging:
        common = int((mass > 0.002 * counts.sum(axis=1)[column]).sum())
        room = max(room // 4, min(common, 3 * room // 4))
    kept = np.argsort(-mass, kind="stable")[:room]
    extra = np.zeros((2, len(derived)), np.int32)
    np.add.at(extra, (side[kept], column[kept]), 1)
    axes.low[derived] -= extra[0]
    axes.high[derived] += extra[1]
    _number_atoms(axes, sparse)
