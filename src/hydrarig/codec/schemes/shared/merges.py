"""The greedy merge trainer, and the replay of its rules.

A corpus is a flat grid of windows, with each token's id at its root cell. Every token keeps a
sorted list of its positions, so a merge only scans the rarer member's list. Pair counts live in
a hash table and may run too high, never too low; the best pair is recounted before it is used.
"""

import heapq
from typing import NamedTuple

import numpy as np
from numba import njit

from hydrarig.codec.arrays import Ints, Longs
from hydrarig.codec.quantise.axes import EMPTY, ESCAPED
from hydrarig.codec.schemes.shared.prefetch import prefetch

Rule = tuple[int, int, int]  # the two members, and the frames between their roots

LINEAR, SPATIAL, TEMPORAL, UNIFIED = range(4)
# Columns of the token table. TOUCHES and CLOSES have one bit for each frame from the root.
COLUMN, SPAN, TOUCHES, CLOSES = range(4)
KEY_BITS = 37
KEY_MASK = (1 << KEY_BITS) - 1
MAX_FRAMES = 1 << (63 - KEY_BITS)
# In a linear grid the last cell of a token holds BACK less its distance from the root.
BACK = ESCAPED
AHEAD = 12  # positions of a list whose cells are fetched early, as a large grid outgrows the cache


class Shape(NamedTuple):
    """The kind of merge; cells in a window and in a frame; frames that a token may span.

    A linear grid has frames of one cell.
    """

    mode: int
    window: int
    width: int
    max_span: int


def token_table(columns: Ints, end_column: int, size: int) -> Longs:
    """The table [size, 4], with the rows of the atoms filled in."""
    tokens = np.zeros((size, 4), np.int64)
    tokens[: len(columns), COLUMN] = columns
    tokens[: len(columns), [SPAN, TOUCHES]] = 1
    tokens[: len(columns), CLOSES] = columns == end_column
    return tokens


@njit(cache=True)
def _index(grid: Ints, size: int) -> tuple[Ints, Longs, int]:
    """Positions sorted by token, with room for all merges; each token's (begin, end); the total."""
    lists = np.zeros((size, 2), np.int64)
    for token in grid:
        if token >= 0:
            lists[token, 1] += 1
    total = 0
    for token in range(size):
        count = lists[token, 1]
        lists[token, 0] = lists[token, 1] = total
        total += count
    where = np.empty(2 * total, np.int32)
    for at in range(len(grid)):
        token = grid[at]
        if token >= 0:
            where[lists[token, 1]] = at
            lists[token, 1] += 1
    return where, lists, total


@njit(cache=True)
def _define(tokens: Longs, new: int, a: int, b: int, lag: int, shape: Shape) -> int:
    """Describe the union of a and b as token `new`; return the distance between their roots."""
    tokens[new, COLUMN] = tokens[a, COLUMN]
    if shape.mode == LINEAR:
        tokens[new, SPAN] = tokens[a, SPAN] + tokens[b, SPAN]
        return tokens[a, SPAN]
    tokens[new, SPAN] = max(tokens[a, SPAN], lag + tokens[b, SPAN])
    tokens[new, TOUCHES] = tokens[a, TOUCHES] | tokens[b, TOUCHES] << lag
    tokens[new, CLOSES] = tokens[a, CLOSES] | tokens[b, CLOSES] << lag
    return lag * shape.width + tokens[b, COLUMN] - tokens[a, COLUMN]


@njit(cache=True)
def _may_close_early(grid: Ints, tokens: Longs, at: int, lag: int, shape: Shape) -> bool:
    """Whether the token at `at` may move `lag` frames up the stream.

    It may not pass any token that writes to a frame which it closes.
    """
    token = grid[at]
    root = at - tokens[token, COLUMN]
    end = at - at % shape.window + shape.window
    for frame in range(1 - lag, tokens[token, SPAN]):
        begin = root + frame * shape.width
        for other in range(begin, min(begin + shape.width, end)):
            if other != at and grid[other] != EMPTY:
                touches = 1 if grid[other] == ESCAPED else tokens[grid[other], TOUCHES]
                if (touches << frame if frame > 0 else touches >> -frame) & tokens[token, CLOSES]:
                    return False
    return True


@njit(cache=True)
def _collect(
    grid: Ints,
    tokens: Longs,
    where: Ints,
    lists: Longs,
    tail: int,
    rule: Rule,
    gap: int,
    shape: Shape,
) -> int:
    """Write the disjoint occurrences of a rule to `where[tail:]`; return where they end."""
    a, b, lag = rule
    side, shift = (a, 0) if lists[a, 1] - lists[a, 0] <= lists[b, 1] - lists[b, 0] else (b, gap)
    guarded = tokens[a, CLOSES] != 0 and tokens[b, CLOSES] != 0
    kept, found, taken = lists[side, 0], tail, tail
    for entry in range(lists[side, 0], lists[side, 1]):
        prefetch(grid, where[min(entry + AHEAD, len(where) - 1)])
        if grid[where[entry]] != side:
            continue
        where[kept] = where[entry]
        kept += 1
        at = where[entry] - shift
        if at < 0 or at + gap >= len(grid) or grid[at] != a or grid[at + gap] != b:
            continue
        if at % shape.window + gap >= shape.window:
            continue
        if a == b:
            while taken < found and where[taken] + gap < at:
                taken += 1
            if taken < found and where[taken] + gap == at:
                continue
        if not guarded or _may_close_early(grid, tokens, at + gap, lag, shape):
            where[found] = at
            found += 1
    lists[side, 1] = kept
    return found


@njit(cache=True, forceinline=True)
def _partners(grid: Ints, tokens: Longs, at: int, newest: int, shape: Shape, out: Longs) -> int:
    """List the tokens up to id `newest` that may pair with the one at `at`; return how many.

    Each is (lag << 17 | comes_first << 16 | id).
    """
    token = grid[at]
    begin = at - at % shape.window
    count = 0
    if shape.mode == LINEAR:
        before, after = at - 1, at + tokens[token, SPAN]
        if before >= begin:
            before -= max(BACK - grid[before], 0)
            if 0 <= grid[before] <= newest:
                out[0] = 1 << 16 | grid[before]
                count = 1
        if after < begin + shape.window and 0 <= grid[after] <= newest:
            out[count] = grid[after]
            count += 1
        return count
    root = at - tokens[token, COLUMN]
    earliest = 0 if shape.mode == SPATIAL else tokens[token, SPAN] - shape.max_span
    for lag in range(earliest, 1 if shape.mode == SPATIAL else shape.max_span):
        frame = root + lag * shape.width
        if begin <= frame < begin + shape.window and (lag != 0 or shape.mode != TEMPORAL):
            for other in range(frame, frame + shape.width):
                if 0 <= grid[other] <= newest and other != at:
                    out[count] = abs(lag) << 17 | (other < at) << 16 | grid[other]
                    count += 1
    return count


@njit(cache=True, forceinline=True)
def _key(tokens: Longs, token: int, partner: int, shape: Shape) -> int:
    """A pair's key, which sorts as ties are broken; -1 if the pair can never merge."""
    other, lag = partner & 0xFFFF, partner >> 17
    a, b = (other, token) if partner >> 16 & 1 else (token, other)
    if shape.mode == SPATIAL:
        a, b = min(a, b), max(a, b)
    elif (tokens[a, SPAN] if shape.mode == LINEAR else lag) + tokens[b, SPAN] > shape.max_span:
        return -1
    # A frame's closing token must also close the frame at its root.
    if lag > 0 and tokens[b, CLOSES] != 0 and tokens[a, CLOSES] == 0:
        return -1
    return a << 21 | b << 5 | lag


@njit(cache=True, forceinline=True)
def _slot(table: Longs, key: int) -> int:
    """Table entries are (count << KEY_BITS | key), or -1 if free."""
    slot = (key * 0x2545F4914F6CDD1D >> 30) & (len(table) - 1)
    while table[slot] >= 0 and table[slot] & KEY_MASK != key:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@njit(cache=True)
def _rebuilt(table: Longs) -> tuple[Longs, int]:
    """A table with room to spare, without the pairs that occur less than twice."""
    used, size = 0, 1 << 12
    for entry in table:
        used += entry >> KEY_BITS > 1
    while size < 4 * used:
        size *= 2
    fresh = np.full(size, -1, np.int64)
    for entry in table:
        if entry >> KEY_BITS > 1:
            fresh[_slot(fresh, entry & KEY_MASK)] = entry
    return fresh, used


@njit(cache=True)
def _unblock(
    grid: Ints, tokens: Longs, at: int, new: int, rule: Rule, shape: Shape, increases: list[int]
) -> None:
    """Count the pairs of closing tokens that may merge now that the rule's second member has."""
    _, b, lag = rule
    root = at - tokens[new, COLUMN]
    for late in range(root + lag * shape.width, root + (lag + tokens[b, SPAN]) * shape.width):
        closer = grid[late]
        if not 0 <= closer < new or tokens[closer, CLOSES] == 0:
            continue
        for early in range(root, root + lag * shape.width):
            if 0 <= grid[early] < new and tokens[grid[early], CLOSES] != 0:
                apart = late // shape.width - early // shape.width
                fits = apart + tokens[closer, SPAN] <= shape.max_span
                if fits and _may_close_early(grid, tokens, late, apart, shape):
                    increases.append(1 << KEY_BITS | grid[early] << 21 | closer << 5 | apart)


@njit(cache=True, nogil=True)
def learn(grid: Ints, tokens: Longs, known: int, shape: Shape) -> Ints:
    """Merge in place until `tokens` is full or no pair occurs twice; return the rules [M, 3]."""
    size, first = len(tokens), known
    rules = np.empty((max(size - known, 0), 3), np.int32)
    where, lists, tail = _index(grid, size)
    table, used = np.full(1 << 12, -1, np.int64), 0
    depth = 1 if shape.mode in (LINEAR, SPATIAL) else shape.max_span
    tally = np.zeros(depth << 17, np.int32)
    seen = np.empty(2 * depth * size, np.int64)
    partners = np.empty(2 * depth * shape.width, np.int64)
    # The heap holds key - (count << KEY_BITS): the most frequent pair first, then the lowest key.
    heap, increases = [KEY_MASK], [KEY_MASK]
    increases.pop()
    counted = 0
    while known < size:
        for token in range(counted, known):
            distinct = 0
            for entry in range(lists[token, 0], lists[token, 1]):
                prefetch(grid, where[min(entry + AHEAD, tail - 1)])
                for index in range(_partners(grid, tokens, where[entry], token, shape, partners)):
                    partner = partners[index]
                    seen[distinct] = partner
                    distinct += tally[partner] == 0
                    tally[partner] += 1
            for index in range(distinct):
                partner = seen[index]
                key, count = _key(tokens, token, partner, shape), tally[partner]
                tally[partner] = 0
                if key >= 0 and count > 1 and partner & 0x1FFFF != 1 << 16 | token:
                    increases.append(count << KEY_BITS | key)
        counted = known
        while increases:
            entry = increases.pop()
            if 2 * used > len(table):
                table, used = _rebuilt(table)
            key = entry & KEY_MASK
            slot = _slot(table, key)
            if table[slot] < 0:
                table[slot] = max(entry, 2 << KEY_BITS | key)
                used += 1
            else:
                table[slot] += entry - key
            heapq.heappush(heap, 2 * key - table[slot])

        key, claimed = heap[0] & KEY_MASK, -(heap[0] >> KEY_BITS)
        if claimed < 2:
            break
        heapq.heappop(heap)
        slot = _slot(table, key)
        count = table[slot] >> KEY_BITS
        a, b, lag = key >> 21, key >> 5 & 0xFFFF, key & 31
        if shape.mode == SPATIAL and tokens[a, COLUMN] > tokens[b, COLUMN]:
            a, b = b, a
        gap, end = _define(tokens, known, a, b, lag, shape), tail
        if count == claimed:
            end = _collect(grid, tokens, where, lists, tail, (a, b, lag), gap, shape)
            if shape.mode != LINEAR:
                count = end - tail
                table[slot] = count << KEY_BITS | key
        if count != claimed:
            if 1 < count < claimed:
                heapq.heappush(heap, key - (count << KEY_BITS))
            continue

        for entry in range(tail, end):
            prefetch(grid, where[min(entry + AHEAD, end - 1)])
            at = where[entry]
            for member in (at + 0, at + gap):
                token = grid[member]
                for index in range(_partners(grid, tokens, member, known - 1, shape, partners)):
                    partner = partners[index]
                    lost = _key(tokens, token, partner, shape)
                    # Pairs that `_collect` filters are only ever corrected by recounting.
                    guarded = tokens[token, CLOSES] != 0 and tokens[partner & 0xFFFF, CLOSES] != 0
                    repeated = shape.mode != LINEAR and partner & 0xFFFF == token
                    if lost >= 0 and not guarded and not repeated:
                        place = _slot(table, lost)
                        if table[place] >> KEY_BITS > 0:
                            table[place] -= 1 << KEY_BITS
                grid[member] = known if member == at else EMPTY
            if shape.mode == LINEAR:
                grid[at + tokens[known, SPAN] - 1] = BACK - (tokens[known, SPAN] - 1)
            elif shape.mode == UNIFIED and lag > 0:
                _unblock(grid, tokens, at, known, (a, b, lag), shape, increases)
        table[slot] = key
        rules[known - first, 0], rules[known - first, 1], rules[known - first, 2] = a, b, lag
        lists[known, 0], lists[known, 1] = tail, end
        tail = end
        known += 1
    return rules[: known - first]


@njit(cache=True, nogil=True)
def replay(grid: Ints, atoms: Longs, rules: Ints, shape: Shape) -> None:
    """Apply set rules to `grid` in place, by rank. `atoms` is a `token_table`."""
    tokens = atoms.copy()
    where, lists, tail = _index(grid, len(tokens))
    for rank in range(len(rules)):
        new = len(tokens) - len(rules) + rank
        a, b, lag = rules[rank, 0] + 0, rules[rank, 1] + 0, rules[rank, 2] + 0  # widened to int64
        if lists[a, 0] == lists[a, 1] or lists[b, 0] == lists[b, 1]:
            continue
        gap = _define(tokens, new, a, b, lag, shape)
        end = _collect(grid, tokens, where, lists, tail, (a, b, lag), gap, shape)
        for entry in range(tail, end):
            grid[where[entry]], grid[where[entry] + gap] = new, EMPTY
        lists[new, 0], lists[new, 1] = tail, end
        tail = end
