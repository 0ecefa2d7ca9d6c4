"""A trie of token strings, in one array."""

import numpy as np

from hydrarig.codec.arrays import Ints
from hydrarig.codec.quantise.axes import EMPTY

# Columns of a node. Its child for the symbol s, from LOW to HIGH, is node BASE + s.
NODE_FIELDS = ("base", "low", "high", "token")
BASE, LOW, HIGH, TOKEN = range(4)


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
