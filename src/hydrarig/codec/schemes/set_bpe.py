"""Sets of cells, merged within frames and then across them; `repack` seeks a shorter parse."""

from functools import cached_property

import numpy as np
from numba import njit

from hydrarig.codec.arrays import Ints, Longs
from hydrarig.codec.quantise.axes import EMPTY, ESCAPED
from hydrarig.codec.schemes.shared.merged import MergedScheme, Stages
from hydrarig.codec.schemes.shared.merges import SPATIAL, TEMPORAL
from hydrarig.codec.settings import FitSettings

BEAM = 4
# Columns of a state. It has written the cells before CURSOR, and COVERED cells in all.
COVERED, CURSOR, PARENT, TOKEN = range(4)


class SetBpe(MergedScheme):
    linear, options = False, ("spatial_size", "repack")

    @staticmethod
    def stages(settings: FitSettings) -> Stages:
        spatial = settings.spatial_size or settings.vocab_size // 2
        return [("spatial", SPATIAL, spatial), ("temporal", TEMPORAL, settings.vocab_size)]

    def _merge(self, grid: Ints, width: int) -> None:
        atoms = grid.copy() if self.settings.repack else grid
        super()._merge(grid, width)
        if self.settings.repack:
            repack(atoms, grid, *self._pieces)

    @cached_property
    def _pieces(self) -> tuple[Longs, ...]:
        """Tokens grouped by root atom and each group's start; each token's cells as (gap, atom)."""
        vocabulary, axes = self.vocabulary, self.quantiser.axes
        atoms, places = vocabulary.atoms(axes), vocabulary.frames * len(axes) + vocabulary.columns
        gaps = places - places[vocabulary.starts[vocabulary.owners]]
        roots = atoms[vocabulary.starts[: vocabulary.first_digit]]
        groups = np.r_[0, np.bincount(roots).cumsum()]
        pieces = np.argsort(roots, kind="stable"), groups, vocabulary.starts, gaps, atoms
        return tuple(array.astype(np.int64) for array in pieces)


@njit(cache=True)
def _keep(states: Longs, held: int, covered: int, cursor: int, parent: int, token: int) -> int:
    """Put a state among the best, which have covered most cells; return how many are held."""
    slot = min(held, BEAM - 1)
    if held == BEAM and states[slot, COVERED] >= covered:
        return held
    while slot and states[slot - 1, COVERED] < covered:
        for field in range(4):
            states[slot, field] = states[slot - 1, field]
        slot -= 1
    states[slot, COVERED], states[slot, CURSOR] = covered, cursor
    states[slot, PARENT], states[slot, TOKEN] = parent, token
    return min(held + 1, BEAM)


@njit(cache=True, nogil=True)
def repack(
    source: Ints, grid: Ints, rooted: Longs, groups: Longs, starts: Longs, gaps: Longs, atoms: Longs
) -> None:
    """Replace each row of tokens in `grid` if a beam search over the atoms `source` beats it."""
    length = source.shape[1]
    states = np.zeros((length + 1, BEAM, 4), np.int64)
    unwritten = np.empty((2, BEAM, length + 1), np.int32)  # the atoms left, then a stop
    for row in range(len(source)):
        total = replayed = 0
        for at in range(length):
            unwritten[0, 0, at] = source[row, at]
            total += source[row, at] != EMPTY
            replayed += grid[row, at] != EMPTY
        unwritten[0, 0, length] = ESCAPED
        depth, live = 0, 1
        while states[depth, 0, COVERED] < total and depth < replayed - 1:
            held, old, new = 0, unwritten[depth & 1], unwritten[~depth & 1]
            for parent in range(live):
                covered, at = states[depth, parent, COVERED], states[depth, parent, CURSOR]
                while old[parent, at] == EMPTY:
                    at += 1
                root = old[parent, at]
                if root == ESCAPED:
                    held = _keep(states[depth + 1], held, covered + 1, at, parent, root + 0)
                    continue
                for token in rooted[groups[root] : groups[root + 1]]:
                    for index in range(starts[token] + 1, starts[token + 1]):
                        if old[parent, min(at + gaps[index], length)] != atoms[index]:
                            break
                    else:
                        size = starts[token + 1] - starts[token]
                        held = _keep(states[depth + 1], held, covered + size, at, parent, token)
            depth, live = depth + 1, held
            for slot in range(live):
                _, at, parent, token = states[depth, slot]
                for other in range(at, length + 1):
                    new[slot, other] = old[parent, other]
                new[slot, at] = EMPTY
                if token != ESCAPED:
                    for index in range(starts[token], starts[token + 1]):
                        new[slot, at + gaps[index]] = EMPTY
        if states[depth, 0, COVERED] == total:
            for at in range(length):
                grid[row, at] = EMPTY
            slot = 0
            for back in range(depth, 0, -1):
                grid[row, states[back, slot, CURSOR]] = states[back, slot, TOKEN]
                slot = states[back, slot, PARENT]
