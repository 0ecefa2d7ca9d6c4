"""The encoder of `search`: among all paths within tolerance, find one with few tokens.

On a grid finer than the tolerance each cell has a few feasible positions, its *levels*. A
backward pass finds each column's cheapest remaining path under a fixed cost for each value. The
beam then advances one token at a time, keeping the states with the least cost left.

Cells are counted from two frames at rest that precede the chunk.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit, uintp
from numpy.typing import NDArray

from hydrarig.codec.arrays import Floats, Indices, Ints, Records
from hydrarig.codec.columns import Chunks
from hydrarig.codec.quantise.axes import EMPTY, ESCAPED, MAX_CARRY, Axes
from hydrarig.codec.quantise.quantiser import Quantiser
from hydrarig.codec.schemes.shared.merges import BACK
from hydrarig.codec.schemes.shared.quantised import Parse
from hydrarig.codec.schemes.shared.trie import NODE_FIELDS, build_trie
from hydrarig.codec.schemes.shared.vocabulary import Vocabulary

Levels = NDArray[np.uint8]

UNIT = 1 << 10  # about the cost that one token covers
NEVER = 1 << 30
LEVELS = 8
MAX_CELLS = 1 << 18  # in one chunk, so that scores fit 32 bits
ERROR_WEIGHT = 16.0  # the cost of erring by a full tolerance; small, so it only breaks ties
# At 1, no branch that could enter the beam is cut. Below it, the search is faster.
PRUNING_FACTOR = 0.7

# A trie node, as in `trie`. `gain` bounds the further cost that a token below it can cover.
NODE = np.dtype([(name, "i4") for name in (*NODE_FIELDS, "gain")])
# At level l, after levels l1 and l2 in the two frames before, a cell's value is
# offset + l - by_last * l1 + by_second * l2. Its axis has atoms for low..high.
CELL = np.dtype(
    [(name, "i8") for name in ("offset", "count", "by_last", "by_second", "lowest", "low", "high")]
)
STATE = np.dtype([(name, "i8") for name in ("score", "at", "parent", "token", "digest")])
BRANCH = np.dtype([(name, "i4") for name in ("node", "at", "score", "level")])


class Codebook(NamedTuple):
    """A vocabulary as the search reads it."""

    nodes: Records
    costs: Ints  # centred on the value 0; the two ends stand for all values without an atom
    starts: Ints
    values: Ints


@njit(cache=True)
def _fill_gains(nodes: Records, costs: Ints) -> None:
    for index in range(len(nodes) - 1, -1, -1):
        node = nodes[index]
        node.gain = 0 if node.token >= 0 else -NEVER
        for value in range(node.low, node.high + 1):
            gain = nodes[node.base + value].gain + costs[len(costs) // 2 + value]
            node.gain = max(node.gain, gain)


@njit(cache=True, inline="always")
def _value(cell: np.record, last: Any, second: Any) -> int:
    return cell.offset - cell.by_last * np.int64(last) + cell.by_second * np.int64(second)


@njit(cache=True, error_model="numpy")
def _fill_feasible(
    targets: Floats,
    cells: Ints,
    start: float,
    speed: float,
    axis: np.record,
    feasible: Records,
    errors: Ints,
) -> None:
    """Fill one column's `feasible` levels [2 + T], and the cost of their `errors` [2 + T, LEVELS].

    `cells` [T] is the nearest path. Where there is no room to choose, it is the only one.
    """
    largest, free = abs(start), axis.free
    for step in range(len(targets)):
        largest = max(largest, abs(targets[step]))
        free &= abs(np.int64(cells[step])) < MAX_CARRY
    half = (axis.tolerance * (1 - 2.0**-12) - largest * 2.0**-23) / axis.up
    free &= half > 0.501
    by_last, by_second = (axis.order, axis.order // 2) if free else (0, 0)
    feasible[0].count = feasible[1].count = 1
    for step in range(len(targets)):
        cell = feasible[step + 2]
        cell.lowest, cell.count, errors[step + 2, 0] = cells[step], 1, 0
        if free:
            baseline = start + by_second * speed * (step + 1) if axis.order else axis.origin
            centre = (targets[step] - baseline) / axis.up
            cell.lowest = np.ceil(centre - half)
            cell.count = min(np.floor(centre + half) - cell.lowest + 1, LEVELS)
            for level in range(cell.count):
                errors[step + 2, level] = (
                    ERROR_WEIGHT / half**2 * (cell.lowest + level - centre) ** 2
                )
        cell.by_last, cell.by_second, cell.low, cell.high = by_last, by_second, axis.low, axis.high
        last, second = feasible[step + 1].lowest, feasible[step].lowest
        cell.offset = cell.lowest - by_last * last + by_second * second


@njit(cache=True)
def _fill_cost_to_go(feasible: Records, errors: Ints, costs: Ints, width: int, to_go: Ints) -> None:
    """Fill `to_go`, flat [cell, l1, l]: the least cost of the rest of a cell's column."""
    radius = len(costs) // 2
    nearby, onward = np.empty(4 * LEVELS, np.int32), np.empty(LEVELS, np.int32)
    for at in range(len(feasible) - width - 1, width - 1, -1):
        then = at + width
        cell, levels = feasible[uintp(then)], feasible[uintp(at)].count
        befores = feasible[uintp(at - width)].count
        count, by_last, by_second = uintp(cell.count), cell.by_last, cell.by_second
        least = _value(cell, levels - 1, 0)
        for index in range(by_last * (levels - 1) + befores + cell.count):
            nearby[uintp(index)] = costs[uintp(radius + min(max(least + index, -radius), radius))]
        for level in range(levels):
            row = uintp((then * LEVELS + level) * LEVELS)
            for after in range(count):
                onward[after] = errors[uintp(then * LEVELS) + after] + to_go[row + after]
            for before in range(befores):
                first, best = uintp(by_last * (levels - 1 - level) + by_second * before), NEVER
                for after in range(uintp(LEVELS)):
                    if after == count:
                        break
                    best = min(best, nearby[first + after] + onward[after])
                to_go[uintp((at * LEVELS + before) * LEVELS + level)] = best


@njit(cache=True, inline="always")
def _place(beam: Records, held: int, score: int, digest: int) -> int:
    """Where a state goes in a beam that is sorted by score, or -1; worse states move down.

    Of two states with the same digest, and so the same continuations, only the better is kept.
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
    feasible: Records,
    errors: Ints,
    to_go: Ints,
    path: Levels,
    stack: Records,
    distinct: bool,
) -> int:
    """Fill `beam` with the best states one token on from `parents`; return how many there are.

    `recent` [parents, 2 C] holds each parent's last two frames of levels.
    """
    lead, end = recent.shape[1], len(feasible)
    width, held, cutoff = lead // 2, 0, NEVER
    for parent in range(len(parents)):
        begin = parents[parent].at
        for back in range(lead):
            path[uintp(begin - lead + back)] = recent[parent, back]
        node, at, score, top = nodes[0], begin, parents[parent].score, 0
        while True:
            # `node` stands for the levels in path[begin:at].
            token = node.token
            if at < end and node.low <= node.high:
                cell, above = feasible[uintp(at)], at - width
                last, second = np.int64(path[uintp(above)]), np.int64(path[uintp(at - lead)])
                value = _value(cell, last, second)
                low = max(node.low, cell.low, value) - value
                high = min(node.high, cell.high, value + cell.count - 1) - value
                rest = score - to_go[uintp((above * LEVELS + second) * LEVELS + last)]
                here = (at * LEVELS + last) * LEVELS
                for level in range(low, high + 1):
                    branch, child = stack[uintp(top)], node.base + value + level
                    reached = rest + errors[uintp(at * LEVELS + level)] + to_go[uintp(here + level)]
                    branch.node, branch.at, branch.score, branch.level = child, at, reached, level
                    top += reached - nodes[uintp(child)].gain < min(cutoff, NEVER // 2)
                if at == begin and low > high:
                    token, level = ESCAPED, cell.count // 2
                    score, path[at] = rest + to_go[here + level] + UNIT, level
                    at += 1
            # An unfinished path needs a whole further token, so finishing earns half a token.
            score -= UNIT // 2 * (at == end)
            if score < cutoff and token != EMPTY:
                digest = at if distinct else token
                for back in range(at - lead, at if distinct else 0):
                    digest = digest * 1000003 + path[uintp(back)]
                duplicate = False
                for other in range(held):
                    duplicate |= beam[other].digest == digest
                slot = _place(beam, held, score, digest)
                if slot >= 0:
                    state = beam[uintp(slot)]
                    state.score, state.at, state.digest = score, at, digest
                    state.parent, state.token = parent, token
                    held = min(held + (not duplicate), len(beam))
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
    starts: Ints, values: Ints, token: int, feasible: Records, path: Levels, at: int, width: int
) -> int:
    """Write a token's levels into `path` from `at` on; return where it ends."""
    if token == ESCAPED:
        path[at] = feasible[at].count // 2
        return at + 1
    for index in range(starts[token], starts[token + 1]):
        lowest = _value(feasible[uintp(at)], path[uintp(at - width)], path[uintp(at - 2 * width)])
        path[uintp(at)] = values[uintp(index)] - lowest
        at += 1
    return at


@njit(cache=True, nogil=True)
def _search(
    targets: Floats,
    cells: Ints,
    start: Floats,
    speed: Floats,
    axes: Axes,
    order: Indices,
    codebook: Codebook,
    beam: int,
    utility: Floats,
) -> Ints:
    """The linear grid of tokens for `targets` [B, T, C]; the nearest `cells` become its cells.

    If `utility` has an entry for each token, the search is greedy, and adds each choice's margin
    over the next best to it.
    """
    nodes, costs, starts, values = codebook
    rows, horizon, width = len(targets), targets.shape[1], len(order)
    lead, end, rating = 2 * width, (horizon + 2) * width, len(utility) > 0
    grid = np.full((rows, end - lead), EMPTY, np.int32)
    feasible, errors = np.zeros(end, CELL), np.zeros(end * LEVELS, np.int32)
    by_column = errors.reshape(horizon + 2, width, LEVELS)
    to_go, path = np.zeros(end * LEVELS**2, np.int32), np.zeros(end, np.uint8)
    states, stack = np.empty((end, beam), STATE), np.empty(end * LEVELS, BRANCH)
    recent, chosen = np.zeros((2, beam, lead), np.uint8), np.empty(end, np.int64)
    for row in range(rows):
        for place, column in enumerate(order):
            paths = targets[row, :, column], cells[row, :, column]
            out = feasible[place::width], by_column[:, place]
            axis, state = axes[column], (start[row, column], speed[row, column])
            _fill_feasible(*paths, *state, axis, *out)
        _fill_cost_to_go(feasible, errors, costs, width, to_go)
        states[0, 0].score, states[0, 0].at = 0, lead
        for back in range(lead):
            recent[0, 0, back] = 0
        depth, live, winner = 0, 1, -1
        while winner < 0:
            old, new = recent[depth & 1], recent[~depth & 1]
            parents, children = states[depth, :live], states[depth + 1]
            live = _extend(
                parents, old, children, nodes, feasible, errors, to_go, path, stack, not rating
            )
            depth += 1
            if rating:
                margin = children[1].score - children[0].score if live > 1 else UNIT
                utility[max(children[0].token, 0)] += min(margin, UNIT // 2)
                live = 1
            for slot in range(live - 1, -1, -1):
                child = children[slot]
                winner = slot if child.at == end else winner
                at = parents[child.parent].at
                for back in range(lead):
                    path[uintp(at - lead + back)] = old[child.parent, back]
                at = _follow(starts, values, child.token, feasible, path, at, width)
                for back in range(lead):
                    new[slot, back] = path[uintp(at - lead + back)]

        for back in range(depth, 0, -1):
            chosen[back - 1], winner = states[back, winner].token, states[back, winner].parent
        at = lead
        for token in chosen[:depth]:
            after = _follow(starts, values, token, feasible, path, at, width)
            grid[row, after - 1 - lead] = BACK - (after - 1 - at)
            grid[row, at - lead], at = token, after
        for step in range(horizon):
            for place, column in enumerate(order):
                at = (step + 2) * width + place
                lowest = _value(feasible[at], path[at - width], path[at - lead])
                cells[row, step, column] = lowest + path[at]
    return grid


def build_codebook(vocabulary: Vocabulary, uses: Floats | None = None) -> Codebook:
    """A value costs minus the log of its share of the cells in the tokens, weighted by `uses`."""
    radius = int(np.abs(vocabulary.values).max()) + 1
    weights = None if uses is None else uses[vocabulary.owners]
    counts = np.bincount(vocabulary.values + radius, weights, 2 * radius + 1) + 0.5
    base = np.log(max(len(vocabulary), 64))
    costs = np.rint(UNIT * np.log(counts.sum() / counts) / base).astype(np.int32)
    costs[[0, -1]] += UNIT
    trie, _ = build_trie(vocabulary.starts, vocabulary.values)
    nodes = np.pad(trie, ((0, 0), (0, 1))).view(NODE).ravel()
    _fill_gains(nodes, (costs * PRUNING_FACTOR).astype(np.int32))
    return Codebook(nodes, costs, vocabulary.starts, vocabulary.values)


def search(
    quantiser: Quantiser,
    codebook: Codebook,
    chunks: Chunks,
    order: Indices,
    width: int,
    utility: Floats | None = None,
    first_row: int = 0,
) -> Parse:
    """Encode the cell columns `order` of `chunks`, with a beam of `width` states."""
    if (size := chunks.actions.shape[1] * len(order)) > MAX_CELLS:
        raise ValueError(f"a chunk has {size} cells; search takes at most {MAX_CELLS}")
    cells, targets = quantiser.quantise(chunks, first_row)
    start, speed = quantiser.start(chunks.previous, chunks.velocity)
    axes, utility = quantiser.axes_for(chunks.active), np.zeros(0) if utility is None else utility
    grid = _search(targets, cells, start, speed, axes, order, codebook, width, utility)
    return grid, cells, targets
