"""Tokens as explicit sets of cells: the one representation that every scheme shares."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from hydrarig.codec.axes import DIGITS, ESCAPE, Axes, Ints
from hydrarig.codec.settings import FitSettings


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
    def owners(self) -> NDArray[np.intp]:
        """The token that each cell belongs to."""
        return np.repeat(np.arange(len(self)), self.sizes)

    @cached_property
    def first_digit(self) -> int:
        return int(np.count_nonzero(self.sizes))

    @classmethod
    def from_rules(cls, axes: Axes, rules: Ints, settings: FitSettings) -> Vocabulary:
        columns, values = atom_table(axes, settings.marks_frames)
        count = len(columns)
        tokens = [[atom] for atom in range(count)]  # a cell is frame * count + atom
        for first, second, lag in rules.tolist():
            if settings.linear:
                tokens.append(tokens[first] + tokens[second])
            else:
                tokens.append(sorted(tokens[first] + [at + lag * count for at in tokens[second]]))
        sizes = [len(token) for token in tokens] + [0] * digit_count(axes)
        starts = np.cumsum([0, *sizes])
        frames, atoms = np.divmod(np.fromiter(chain.from_iterable(tokens), np.int32), count)
        if settings.linear:
            wraps = np.cumsum(np.diff(columns[atoms], prepend=-1) <= 0)
            frames = wraps - wraps[np.repeat(starts[:-1], sizes)]
        return cls(
            starts.astype(np.int32), frames.astype(np.int32), columns[atoms], values[atoms], rules
        )
