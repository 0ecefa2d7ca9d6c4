"""BPE encoding in linear time, by the backtracking algorithm of van Antwerpen and Neubeck.

A token sequence is the one that replaying the merges gives exactly when no merge would have
crossed the border of any two neighbours. That test is precomputed here for all pairs of tokens.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numba import njit, typeof
from numpy import uintp
from numpy.typing import NDArray

from hydrarig.codec.arrays import Floats, Indices, Ints, Longs, Records
from hydrarig.codec.columns import Chunks, Subset
from hydrarig.codec.quantise.additive import quantise
from hydrarig.codec.quantise.axes import EMPTY, Axes
from hydrarig.codec.schemes.shared.grid import atom_grid, output_for, split_rows, write_escape
from hydrarig.codec.schemes.shared.merged import MergedScheme, Stages
from hydrarig.codec.schemes.shared.merges import LINEAR
from hydrarig.codec.schemes.shared.trie import NODE_FIELDS, build_trie
from hydrarig.codec.settings import FitSettings

NODE = np.dtype([(name, "i4") for name in NODE_FIELDS])
# `shorter` is the longest token that is a proper prefix, and `bit` the column in `conflicts`.
TOKEN = np.dtype([(name, "i4") for name in ("length", "shorter", "bit")])


class Bpe(MergedScheme):
    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self._kernels: dict[tuple, Callable[..., Ints] | None] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Compiled entry points cannot be copied to a worker process."""
        return vars(self) | {"_kernels": {}}

    @staticmethod
    def stages(settings: FitSettings) -> Stages:
        return [("linear", LINEAR, settings.vocab_size)]

    @cached_property
    def _tables(self) -> tuple[Axes, Records, Records, Longs]:
        """The axes, the trie, the tokens, and the bit matrix of pairs that are never neighbours."""
        vocabulary, axes = self.vocabulary, self.quantiser.axes_for(self.columns.everything)
        nodes, shorter = build_trie(vocabulary.starts, vocabulary.atoms(self.quantiser.axes))
        size = vocabulary.first_digit
        tokens, conflicts = np.zeros(size, TOKEN), np.zeros((size, size // 64 + 1), np.int64)
        tokens["length"], tokens["shorter"] = vocabulary.sizes[:size], shorter[:size]
        _mark_conflicts(vocabulary.rules, tokens, conflicts)
        return axes, nodes.view(NODE).ravel(), tokens, conflicts

    def encode(
        self, chunks: Any, previous: Any, velocity: Any, active: Subset, threads: int
    ) -> list[list[int]]:
        # A small batch takes less time than the checks in Python, so one kernel does it all.
        direct = velocity is None and active is None and type(chunks) is np.ndarray
        if direct and chunks.ndim == 3 and 0 < chunks.size <= self.block_values:
            before = np.zeros(chunks.shape[::2]) if previous is None else previous
            if type(before) is np.ndarray:
                kind, rows = (chunks.dtype, before.dtype, before.ndim), len(chunks)
                if kind not in self._kernels:
                    self._kernels[kind] = self._compile(chunks, before)
                kernel = self._kernels[kind]
                if kernel and len(packed := kernel(chunks, before, *self._tables)):
                    return [packed.tolist()[1:]] if rows == 1 else split_rows(packed, rows)
        return super().encode(chunks, previous, velocity, active, threads)

    def _compile(self, chunks: NDArray, before: NDArray) -> Callable[..., Ints] | None:
        """`_encode` for arrays like these, less numba's dispatch; None if it cannot take them."""
        floats = {chunks.dtype, before.dtype} <= {np.dtype(np.float32), np.dtype(np.float64)}
        if not (floats and self.columns.plain and before.ndim == 2):
            return None
        arrays = [typeof(array).copy(layout="A", readonly=True) for array in (chunks, before)]
        return _encode.compile((*arrays, *map(typeof, self._tables)))

    def encode_block(self, chunks: Chunks, first_row: int) -> list[list[int]]:
        axes = self.quantiser.axes_for(chunks.active)
        parsed = *self.parse(chunks, first_row), axes, self.column_order(axes)
        return split_rows(_backtrack(*parsed, *self._tables[1:]), len(parsed[0]))


@njit(cache=True)
def _mark_conflicts(rules: Ints, tokens: Records, conflicts: Longs) -> None:
    """Set a bit for each pair of tokens that some rule would have merged across.

    Rule (a, b) does if, at its rank, one ends in a and the next starts with b. Bits are numbered
    along the tree of first members, latest merge first, so those that start with b are a range.
    """
    size = len(tokens)
    atoms = size - len(rules)
    subtree, child, sibling = np.ones(size, np.int64), np.full(size, size), np.full(size, size)
    for token in range(size - 1, atoms - 1, -1):
        first = rules[token - atoms, 0]
        subtree[first] += subtree[token]
        sibling[token], child[first] = child[first], token
    unassigned, stop = np.zeros(size, np.int64), np.zeros(size, np.int64)
    for token in range(size):
        if token < atoms:
            tokens[token].bit = unassigned[token - 1] if token else 0
        else:
            first, second = rules[token - atoms, 0], rules[token - atoms, 1]
            stop[token] = unassigned[second]
            unassigned[first] -= subtree[token]
            tokens[token].bit = unassigned[first]
        unassigned[token] = tokens[token].bit + subtree[token]
    for token in range(size):
        ending, until = token, size
        while ending >= 0:
            rule = child[ending]
            while rule < until:
                low, high = tokens[rules[rule - atoms, 1]].bit, stop[rule] - 1
                for word in range(low // 64, high // 64 + 1):
                    above = -1 << max(low - 64 * word, 0)
                    conflicts[token, word] |= above & ~(-2 << min(high - 64 * word, 63))
                rule = sibling[rule]
            ending, until = rules[ending - atoms, 1] if ending >= atoms else -1, ending


@njit(cache=True, nogil=True)
def _backtrack(
    grid: Ints,
    cells: Ints,
    positions: Floats,
    axes: Axes,
    order: Indices,
    nodes: Records,
    tokens: Records,
    conflicts: Longs,
) -> Ints:
    """Merge each row of atoms in `grid` [B, N]; the arguments and the result are as in `emit`."""
    rows, length = grid.shape
    out, dead, count = output_for(grid), np.empty(length + 1, np.bool_), rows
    for row in range(rows):
        for at in range(length + 1):
            dead[at] = False
        at, first, last = 0, count, EMPTY
        while at < length:
            token = grid[row, uintp(at)] + 0  # widened to int64
            if token < 0:
                step, column = at // len(order), order[at % len(order)]
                cell, position = cells[row, step, column], positions[row, step, column]
                count = write_escape(out, count, axes[column], cell, position, len(tokens))
                at, first, last = at + 1, count, EMPTY
                continue
            node = nodes[uintp(nodes[0].base + token)]
            for ahead in range(at + 1, length):
                symbol = grid[row, uintp(ahead)]
                if (symbol < node.low) | (symbol > node.high):
                    break
                node = nodes[uintp(node.base + symbol)]
                token = token if node.token < 0 else node.token
            while True:
                if token < 0:
                    dead[uintp(at)] = True
                    count -= 1
                    at -= tokens[uintp(last)].length
                    token, last = last, out[uintp(count - 1)] if count > first else EMPTY
                else:
                    size, bit = tokens[uintp(token)].length, tokens[uintp(token)].bit
                    word = conflicts[uintp(last), uintp(bit >> 6)] if last >= 0 else 0
                    if not (word >> (bit & 63) & 1 | dead[uintp(at + size)]):
                        break
                token = tokens[uintp(token)].shorter
            out[uintp(count)] = last = token
            count += 1
            at += size
        out[row] = count
    return out[:count]


@njit(cache=True, nogil=True)
def _encode(
    chunks: NDArray, before: NDArray, axes: Axes, nodes: Records, tokens: Records, conflicts: Longs
) -> Ints:
    """All of encoding, for positions [B, T, D] with every column active; empty if it cannot."""
    rows, horizon, width = chunks.shape
    if width != len(axes) or before.shape != (rows, width):
        return np.empty(0, np.int32)
    actions, start, finite = np.empty(chunks.shape), np.zeros((2, rows, width)), True
    for row in range(rows):
        for column in range(width):
            start[0, row, column] = before[row, column]
            finite &= abs(before[row, column]) < np.inf
        for step in range(horizon):
            for column in range(width):
                actions[row, step, column] = chunks[row, step, column]
                finite &= abs(chunks[row, step, column]) < np.inf
    cells, order = np.empty(chunks.shape, np.int32), np.arange(width)
    if not finite or quantise(actions, start[0], start[1], axes, cells) >= 0:
        return np.empty(0, np.int32)
    grid = atom_grid(cells, axes, order, np.bool_(False))  # type: ignore[arg-type]
    return _backtrack(grid, cells, actions, axes, order, nodes, tokens, conflicts)
