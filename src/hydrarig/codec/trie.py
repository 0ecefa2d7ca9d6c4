"""A trie of token strings, and BPE encoding over it in linear time.

The encoder is the backtracking algorithm of van Antwerpen and Neubeck: a token sequence is the
one that replaying the merges would give exactly when each adjacent pair survives such a replay.
"""

from __future__ import annotations

import numpy as np
from numba import njit
from numpy.typing import NDArray

from hydrarig.codec.axes import EMPTY, Ints

# Columns of a node. Its child for the symbol s, from LOW to HIGH, is node BASE + s.
BASE, LOW, HIGH, TOKEN = range(4)
# Columns of the token table.
LENGTH, SHORTER, LEFT, RIGHT = range(4)


def build_trie(starts: Ints, symbols: Ints) -> tuple[Ints, Ints]:
    """Nodes [N, 4], and each string's longest proper prefix among the strings (or -1).

    Siblings lie side by side, gaps included, so that a range of symbols is a range of nodes.
    """
    sizes = np.diff(starts)
    levels = [np.array([[0, 1, 0, EMPTY]], np.int32)]
    shorter = np.full(len(sizes), EMPTY, np.int32)
    alive = np.flatnonzero(sizes)
    node, total, depth = np.zeros(len(alive), np.intp), 1, 0
    while len(alive):
        level, symbol = levels[-1], symbols[starts[alive] + depth]
        level[node, LOW] = level[node, HIGH] = symbol
        np.minimum.at(level[:, LOW], node, symbol)
        np.maximum.at(level[:, HIGH], node, symbol)
        counts = level[:, HIGH] - level[:, LOW] + 1
        level[:, BASE] = total + counts.cumsum() - counts - level[:, LOW]
        node = level[node, BASE] + symbol - total
        children = np.tile(np.array([0, 1, 0, EMPTY], np.int32), (counts.sum(), 1))
        depth += 1
        ends = sizes[alive] == depth
        children[node[ends], TOKEN] = alive[ends]
        alive, node = alive[~ends], node[~ends]
        passed = children[node, TOKEN]
        shorter[alive[passed >= 0]] = passed[passed >= 0]
        levels.append(children)
        total += len(children)
    return np.concatenate(levels), shorter


@njit(cache=True, inline="always")
def _slot(pairs: NDArray[np.int64], key: int) -> int:
    """Entries are (left << 32 | right << 16 | merged id), or -1 if free."""
    slot = (key * 0x2545F4914F6CDD1D >> 30) & (len(pairs) - 1)
    while pairs[slot] >= 0 and pairs[slot] >> 16 != key:
        slot = (slot + 1) & (len(pairs) - 1)
    return slot


@njit(cache=True)
def pair_table(rules: Ints, atoms: int) -> NDArray[np.int64]:
    size = 16
    while size < 8 * len(rules):
        size *= 2
    pairs = np.full(size, -1, np.int64)
    for rank in range(len(rules)):
        key = rules[rank, 0] << 16 | rules[rank, 1]
        pairs[_slot(pairs, key)] = key << 16 | atoms + rank
    return pairs


@njit(cache=True, inline="always")
def _survives(tokens: Ints, pairs: NDArray[np.int64], atoms: int, left: int, right: int) -> bool:
    """Undo the two tokens' merges, latest first: did a rule across their border come earlier?"""
    limit = 1 << 16
    while True:
        entry = pairs[_slot(pairs, left << 16 | right)]
        if entry >= 0 and entry & 0xFFFF < limit:
            return False
        if max(left, right) < atoms:
            return True
        if left > right:
            limit, left = left, tokens[left, RIGHT]
        else:
            limit, right = right + 1, tokens[right, LEFT]


@njit(cache=True, nogil=True)
def parse(grid: Ints, nodes: Ints, tokens: Ints, pairs: NDArray[np.int64], atoms: int) -> None:
    """Replace each row of atoms in `grid` [B, N] by its BPE tokens, in place."""
    length = grid.shape[1]
    stack, dead = np.empty(length, np.int32), np.empty(length + 1, np.bool_)
    for row in range(len(grid)):
        for at in range(length + 1):
            dead[at] = False
        at = count = 0
        while at < length:
            if grid[row, at] < 0:
                stack[count] = grid[row, at]
                count += 1
                at += 1
                continue
            node, token = 0, EMPTY
            for ahead in range(at, length):
                symbol = grid[row, ahead]
                if not nodes[node, LOW] <= symbol <= nodes[node, HIGH]:
                    break
                node = nodes[node, BASE] + symbol
                token = token if nodes[node, TOKEN] < 0 else nodes[node, TOKEN]
            while True:
                last = stack[count - 1] if count else EMPTY
                if token < 0:
                    dead[at] = True
                    count -= 1
                    at -= tokens[last, LENGTH]
                    token = last
                elif not dead[at + tokens[token, LENGTH]] and (
                    last < 0 or _survives(tokens, pairs, atoms, np.int64(last), np.int64(token))
                ):
                    break
                token = tokens[token, SHORTER]
            stack[count] = token
            count += 1
            at += tokens[token, LENGTH]
        for at in range(length):
            grid[row, at] = EMPTY
        at = 0
        for index in range(count):
            grid[row, at] = stack[index]
            at += tokens[stack[index], LENGTH] if stack[index] >= 0 else 1
