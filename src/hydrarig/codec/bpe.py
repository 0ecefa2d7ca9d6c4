"""BPE encoding in linear time, by the backtracking algorithm of van Antwerpen and Neubeck.

A token sequence is the one that replaying the merges gives exactly when no merge would have
crossed the border of any two neighbours. That test is precomputed here for all pairs of tokens.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numba import njit, typeof
from numpy import uintp
from numpy.typing import NDArray

from hydrarig.codec.additive import quantise
from hydrarig.codec.axes import EMPTY, Axes, Ints
from hydrarig.codec.profile import Floats
from hydrarig.codec.spelling import label, output_for, spell_escape
from hydrarig.codec.trie import NODE_FIELDS, build_trie
from hydrarig.codec.vocabulary import Vocabulary

Records = NDArray[np.void]
Bits = NDArray[np.int64]

NODE = np.dtype([(name, "i4") for name in NODE_FIELDS])
# `shorter` is the longest token that is a proper prefix, and `bit` the column in `clashes`.
TOKEN = np.dtype([(name, "i4") for name in ("length", "shorter", "bit")])


def build_tables(vocabulary: Vocabulary, axes: Axes) -> tuple[Records, Records, Bits]:
    """The trie, the tokens, and the bit matrix of pairs that are never neighbours."""
    symbols = (axes.first - axes.low)[vocabulary.columns] + vocabulary.values
    nodes, shorter = build_trie(vocabulary.starts, symbols)
    tokens = np.zeros(vocabulary.first_digit, TOKEN)
    tokens["length"], tokens["shorter"] = vocabulary.sizes[: len(tokens)], shorter[: len(tokens)]
    clashes = np.zeros((len(tokens), len(tokens) // 64 + 1), np.int64)
    _mark_clashes(vocabulary.rules, tokens, clashes)
    return nodes.view(NODE).ravel(), tokens, clashes


@njit(cache=True)
def _mark_clashes(rules: Ints, tokens: Records, clashes: Bits) -> None:
    """A rule (a, b) joins neighbours if, at its turn, one ends in a and the next starts with b.

    Bits follow the tree of first members, latest merge first, so that those others are a range.
    """
    size = len(tokens)
    atoms = size - len(rules)
    family, child, sibling = np.ones(size, np.int64), np.full(size, size), np.full(size, size)
    for token in range(size - 1, atoms - 1, -1):
        first = rules[token - atoms, 0]
        family[first] += family[token]
        sibling[token], child[first] = child[first], token
    unassigned, stop = np.zeros(size, np.int64), np.zeros(size, np.int64)
    for token in range(size):
        if token < atoms:
            tokens[token].bit = unassigned[token - 1] if token else 0
        else:
            first, second = rules[token - atoms, 0], rules[token - atoms, 1]
            stop[token] = unassigned[second]
            unassigned[first] -= family[token]
            tokens[token].bit = unassigned[first]
        unassigned[token] = tokens[token].bit + family[token]
    for token in range(size):
        ending, until = token, size
        while ending >= 0:
            rule = child[ending]
            while rule < until:
                low, high = tokens[rules[rule - atoms, 1]].bit, stop[rule] - 1
                for word in range(low // 64, high // 64 + 1):
                    above = -1 << max(low - 64 * word, 0)
                    clashes[token, word] |= above & ~(-2 << min(high - 64 * word, 63))
                rule = sibling[rule]
            ending, until = rules[ending - atoms, 1] if ending >= atoms else -1, ending


@njit(cache=True, nogil=True)
def parse(
    grid: Ints,
    cells: Ints,
    positions: Floats,
    axes: Axes,
    order: NDArray[np.intp],
    nodes: Records,
    tokens: Records,
    clashes: Bits,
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
                count = spell_escape(out, count, axes[column], cell, position, len(tokens))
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
                    clash = last >= 0 and clashes[uintp(last), uintp(bit >> 6)] >> (bit & 63) & 1
                    if not (clash | dead[uintp(at + size)]):
                        break
                token = tokens[uintp(token)].shorter
            out[uintp(count)] = last = token
            count += 1
            at += size
        out[row] = count
    return out[:count]


@njit(cache=True, nogil=True)
def _encode(
    chunks: NDArray, before: NDArray, axes: Axes, nodes: Records, tokens: Records, clashes: Bits
) -> Ints:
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
    grid = label(cells, axes, order, np.bool_(False))  # type: ignore[arg-type]
    return parse(grid, cells, actions, axes, order, nodes, tokens, clashes)


def direct_encoder(chunks: NDArray, before: NDArray, *tables: NDArray) -> Callable[..., Ints]:
    """All of encoding as one call, for arrays of these types and ranks; it does not check them.

    It takes positions with every column active, and returns nothing if it cannot encode them.
    """
    arrays = [typeof(array).copy(layout="A", readonly=True) for array in (chunks, before)]
    return _encode.compile((*arrays, *map(typeof, tables)))
