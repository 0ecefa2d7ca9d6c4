"""The encoder of `search`: among all paths within tolerance, find one that spells few tokens.

On a grid finer than the tolerance each cell has a few admissible positions, its *levels*. A
backward pass finds each column's cheapest remaining path under a fixed cost for each value. The
beam then advances one token at a time, keeping the states with the least cost left.

Cells are counted from two frames at rest that precede the chunk.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba import njit, uintp
from numpy.typing import NDArray

from hydrarig.codec.axes import EMPTY, ESCAPED, MAX_CARRY, Axes, Ints
from hydrarig.codec.merges import BACK
from hydrarig.codec.profile import Floats
from hydrarig.codec.trie import NODE_FIELDS

Records = NDArray[np.void]
Levels = NDArray[np.uint8]

UNIT = 1 << 10  # about the cost that one token covers
NEVER = 1 << 30
LEVELS = 8
MAX_CELLS = 1 << 18  # in one chunk, so that scores fit 32 bits

# A trie node, as in `trie`. `gain` is the most cost that a token at or below it can yet cover.
NODE = np.dtype([(name, "i4") for name in (*NODE_FIELDS, "gain")])
# At level l, after levels l1 and l2 in the two frames before, a cell's value is
# offset + l - by_last * l1 + by_second * l2. Its axis has atoms for low..high.
CELL = np.dtype(
    [(name, "i8") for name in ("offset", "count", "by_last", "by_second", "lowest", "low", "high")]
)
STATE = np.dtype([(name, "i8") for name in ("score", "at", "parent", "token", "digest")])
BRANCH = np.dtype([(name, "i4") for name in ("node", "at", "score", "level")])


class Book(NamedTuple):
    """A vocabulary as the search reads it."""

    nodes: Records
    costs: Ints  # centred on the value 0; the two ends stand for all values without an atom
    starts: Ints
    values: Ints


@njit(cache=True)
def fill_gains(nodes: Records, costs: Ints) -> None:
    for index in range(len(nodes) - 1, -1, -1):
        node = nodes[index]
        node.gain = 0 if node.token >= 0 else -NEVER
        for value in range(node.low, node.high + 1):
            node.gain = max(
                node.gain, nodes[node.base + value].gain + costs[len(costs) // 2 + value]
            )


@njit(cache=True, inline="always")
def _value(cell: np.record, last: Any, second: Any) -> int:
    return cell.offset - cell.by_last * np.int64(last) + cell.by_second * np.int64(second)


@njit(cache=True, error_model="numpy")
def _measure(
    targets: Floats,
    cells: Ints,
    start: float,
    speed: float,
    axis: np.record,
    weight: float,
    tube: Records,
    strain: Ints,
) -> None:
    """Fill one column's `tube` [2 + T], and each level's squared error `strain` [2 + T, LEVELS].

    `cells` [T] is the nearest path. Where there is no room to choose, it is the only one.
    """
    largest, free = abs(start), axis.free
    for step in range(len(targets)):
        largest = max(largest, abs(targets[step]))
        free &= abs(np.int64(cells[step])) < MAX_CARRY
    half = (axis.tolerance * (1 - 2.0**-12) - largest * 2.0**-23) / axis.up
    free &= half > 0.501
    by_last, by_second = (axis.order, axis.order // 2) if free else (0, 0)
    tube[0].count = tube[1].count = 1
    for step in range(len(targets)):
        cell = tube[step + 2]
        cell.lowest, cell.count, strain[step + 2, 0] = cells[step], 1, 0
        if free:
            course = start + by_second * speed * (step + 1) if axis.order else axis.origin
            centre = (targets[step] - course) / axis.up
            cell.lowest = np.ceil(centre - half)
            cell.count = min(np.floor(centre + half) - cell.lowest + 1, LEVELS)
            for level in range(cell.count):
                strain[step + 2, level] = weight / half**2 * (cell.lowest + level - centre) ** 2
        cell.by_last, cell.by_second, cell.low, cell.high = by_last, by_second, axis.low, axis.high
        cell.offset = cell.lowest - by_last * tube[step + 1].lowest + by_second * tube[step].lowest


@njit(cache=True)
def _look_ahead(tube: Records, strain: Ints, costs: Ints, width: int, ahead: Ints) -> None:
    """Fill `ahead`, flat [cell, l1, l]: the least cost of the rest of a cell's column."""
    radius = len(costs) // 2
    nearby, onward = np.empty(4 * LEVELS, np.int32), np.empty(LEVELS, np.int32)
    for at in range(len(tube) - width - 1, width - 1, -1):
        then = at + width
        cell, befores, levels = (
            tube[uintp(then)],
            tube[uintp(at - width)].count,
            tube[uintp(at)].count,
        )
        count, by_last, by_second = uintp(cell.count), cell.by_last, cell.by_second
        least = _value(cell, levels - 1, 0)
        for index in range(by_last * (levels - 1) + befores + cell.count):
            nearby[uintp(index)] = costs[uintp(radius + min(max(least + index, -radius), radius))]
        for level in range(levels):
            row = uintp((then * LEVELS + level) * LEVELS)
            for after in range(count):
                onward[after] = strain[uintp(then * LEVELS) + after] + ahead[row + after]
            for before in range(befores):
                first, best = uintp(by_last * (levels - 1 - level) + by_second * before), NEVER
                for after in range(uintp(LEVELS)):
                    if after == count:
                        break
                    best = min(best, nearby[first + after] + onward[after])
                ahead[uintp((at * LEVELS + before) * LEVELS + level)] = best


@njit(cache=True, inline="always")
def _place(beam: Records, held: int, score: int, digest: int) -> int:
    """Where a state goes in a beam that is sorted by score, or -1; worse states move down.

    A state that has the same future as another replaces it, or is dropped.
    """
    slot = min(held, len(beam) - 1)
    for other in range(held):
        if beam[other].digest == digest:
            if beam[other].score <= score:
                return -1
            slot = other
    while slot > 0 and beam[uintp(slot - 1)].score > score:
        beam[uintp(slot)] = beam[uintp(slot - 1)]
        slot -= 1
    return slot


@njit(cache=True)
def _extend(
    parents: Records,
    recent: Levels,
    beam: Records,
    nodes: Records,
    tube: Records,
    strain: Ints,
    ahead: Ints,
    path: Levels,
    stack: Records,
    distinct: bool,
) -> int:
    """Fill `beam` with the best states one token on from `parents`; return how many there are.

    `recent` [parents, 2 C] holds each parent's last two frames of levels.
    """
    lead, end = recent.shape[1], len(tube)
    width, held, cutoff = lead // 2, 0, NEVER
    for parent in range(len(parents)):
        begin = parents[parent].at
        for back in range(lead):
            path[uintp(begin - lead + back)] = recent[parent, back]
        node, at, score, top = nodes[0], begin, parents[parent].score, 0
        while True:
            # `node` spells the levels in path[begin:at].
            token = node.token
            if at < end and node.low <= node.high:
                cell, above = tube[uintp(at)], at - width
                last, second = np.int64(path[uintp(above)]), np.int64(path[uintp(at - lead)])
                value = _value(cell, last, second)
                low = max(node.low, cell.low, value) - value
                high = min(node.high, cell.high, value + cell.count - 1) - value
                rest = score - ahead[uintp((above * LEVELS + second) * LEVELS + last)]
                here = (at * LEVELS + last) * LEVELS
                for level in range(low, high + 1):
                    branch, child = stack[uintp(top)], node.base + value + level
                    reached = rest + strain[uintp(at * LEVELS + level)] + ahead[uintp(here + level)]
                    branch.node, branch.at, branch.score, branch.level = child, at, reached, level
                    top += reached - nodes[uintp(child)].gain < min(cutoff, NEVER // 2)
                if at == begin and low > high:
                    token, level = ESCAPED, cell.count // 2
                    score, path[at] = rest + ahead[here + level] + UNIT, level
                    at += 1
            # Any cost left at all takes another token, half a token more than it suggests.
            score -= UNIT // 2 * (at == end)
            if score < cutoff and token != EMPTY:
                digest = at if distinct else token
                for back in range(at - lead, at if distinct else 0):
                    digest = digest * 1000003 + path[uintp(back)]
                twin = False
                for other in range(held):
                    twin |= beam[other].digest == digest
                slot = _place(beam, held, score, digest)
                if slot >= 0:
                    state = beam[uintp(slot)]
                    state.score, state.at, state.digest = score, at, digest
                    state.parent, state.token = parent, token
                    held = min(held + (not twin), len(beam))
                    cutoff = beam[0].score + UNIT // 2
                    if held == len(beam):
                        cutoff = min(cutoff, beam[held - 1].score)
            top -= 1
            while top >= 0 and stack[top].score - nodes[uintp(stack[top].node)].gain >= cutoff:
                top -= 1
            if top < 0:
                break
            branch = stack[uintp(top)]
            node, at, score = nodes[uintp(branch.node)], branch.at + 1, branch.score
            path[uintp(branch.at)] = branch.level
    return held


@njit(cache=True, inline="always")
def _follow(
    starts: Ints, values: Ints, token: int, tube: Records, path: Levels, at: int, width: int
) -> int:
    """Write a token's levels into `path` from `at` on; return where it ends."""
    if token == ESCAPED:
        path[at] = tube[at].count // 2
        return at + 1
    for index in range(starts[token], starts[token + 1]):
        lowest = _value(tube[uintp(at)], path[uintp(at - width)], path[uintp(at - 2 * width)])
        path[uintp(at)] = values[uintp(index)] - lowest
        at += 1
    return at


@njit(cache=True, nogil=True)
def search(
    targets: Floats,
    cells: Ints,
    start: Floats,
    speed: Floats,
    axes: Axes,
    order: NDArray[np.intp],
    book: Book,
    beam: int,
    weight: float,
    worth: Floats,
) -> Ints:
    """The linear grid of tokens for `targets` [B, T, C]; the nearest `cells` become its cells.

    `weight` is the cost of a cell that errs by a full tolerance. If `worth` has an entry for
    each token, the search is greedy, and credits each choice with its lead over the next best.
    """
    nodes, costs, starts, values = book
    rows, horizon, width = len(targets), targets.shape[1], len(order)
    lead, end, appraising = 2 * width, (horizon + 2) * width, len(worth) > 0
    grid = np.full((rows, end - lead), EMPTY, np.int32)
    tube, strain = np.zeros(end, CELL), np.zeros(end * LEVELS, np.int32)
    strains = strain.reshape(horizon + 2, width, LEVELS)
    ahead, path = np.zeros(end * LEVELS**2, np.int32), np.zeros(end, np.uint8)
    states, stack = np.empty((end, beam), STATE), np.empty(end * LEVELS, BRANCH)
    recent, chosen = np.zeros((2, beam, lead), np.uint8), np.empty(end, np.int64)
    for row in range(rows):
        for place, column in enumerate(order):
            motion = (
                targets[row, :, column],
                cells[row, :, column],
                start[row, column],
                speed[row, column],
            )
            _measure(*motion, axes[column], weight, tube[place::width], strains[:, place])
        _look_ahead(tube, strain, costs, width, ahead)
        states[0, 0].score, states[0, 0].at = 0, lead
        for back in range(lead):
            recent[0, 0, back] = 0
        depth, live, winner = 0, 1, -1
        while winner < 0:
            old, new = recent[depth & 1], recent[~depth & 1]
            parents, children = states[depth, :live], states[depth + 1]
            live = _extend(
                parents, old, children, nodes, tube, strain, ahead, path, stack, not appraising
            )
            depth += 1
            if appraising:
                lead_by = children[1].score - children[0].score if live > 1 else UNIT
                worth[max(children[0].token, 0)] += min(lead_by, UNIT // 2)
                live = 1
            for slot in range(live - 1, -1, -1):
                child = children[slot]
                winner = slot if child.at == end else winner
                at = parents[child.parent].at
                for back in range(lead):
                    path[uintp(at - lead + back)] = old[child.parent, back]
                at = _follow(starts, values, child.token, tube, path, at, width)
                for back in range(lead):
                    new[slot, back] = path[uintp(at - lead + back)]

        for back in range(depth, 0, -1):
            chosen[back - 1], winner = states[back, winner].token, states[back, winner].parent
        at = lead
        for token in chosen[:depth]:
            after = _follow(starts, values, token, tube, path, at, width)
            grid[row, after - 1 - lead] = BACK - (after - 1 - at)
            grid[row, at - lead], at = token, after
        for step in range(horizon):
            for place, column in enumerate(order):
                at = (step + 2) * width + place
                cells[row, step, column] = (
                    _value(tube[at], path[at - width], path[at - lead]) + path[at]
                )
    return grid
