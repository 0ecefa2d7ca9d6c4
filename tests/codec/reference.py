"""The merge schemes by brute force: slow, and sharing nothing with the kernels.

A window is a list of (id, cells), with cells a sorted tuple of (frame, column).
"""

from collections import Counter, defaultdict
from itertools import pairwise


def learn_bpe(rows, next_id, size, longest):
    rows, rules, lengths = [list(row) for row in rows], [], defaultdict(lambda: 1)
    while next_id < size:
        counts = Counter(pair for row in rows for pair in pairwise(row))
        fitting = [
            (-n, pair)
            for pair, n in counts.items()
            if n > 1 and lengths[pair[0]] + lengths[pair[1]] <= longest
        ]
        if not fitting:
            break
        a, b = min(fitting)[1]
        rules.append((a, b, 0))
        lengths[next_id] = lengths[a] + lengths[b]
        rows = [apply_bpe(row, [rules[-1]], next_id) for row in rows]
        next_id += 1
    return rules


def apply_bpe(row, rules, next_id):
    for new, (a, b, _) in enumerate(rules, next_id):
        merged = []
        for token in row:
            if merged and (merged[-1], token) == (a, b):
                merged[-1] = new
            else:
                merged.append(token)
        row = merged
    return row


def stream_order(window, end_column):
    def key(token):
        ends = [frame for frame, column in token[1] if column == end_column]
        return token[1][0][0], bool(ends), ends[:1], token[1][0][1]

    return sorted(window, key=key)


def decodable(window, end_column):
    """Whether no token touches a frame that an earlier one closed."""
    closed = set()
    for _, cells in stream_order(window, end_column):
        if closed & {frame for frame, _ in cells}:
            return False
        closed |= {frame for frame, column in cells if column == end_column}
    return True


def occurrences(window, lags, reach, end_column):
    """Each rule's disjoint, admissible matches, in time order."""
    found, window = defaultdict(list), sorted(window, key=lambda token: token[1])
    for index, a in enumerate(window):
        for b in window[index + 1 :]:
            lag, union = b[1][0][0] - a[1][0][0], tuple(sorted(a[1] + b[1]))
            if lag not in lags or union[-1][0] - union[0][0] >= reach:
                continue
            rest = [token for token in window if token not in (a, b)]
            if end_column is not None and not decodable([*rest, (-1, union)], end_column):
                continue
            matches = found[a[0], b[0], lag]
            if not any(a in match for match in matches):
                matches.append((a, b))
    return found


def merge(window, matches, new):
    gone = [token for match in matches for token in match]
    return [token for token in window if token not in gone] + [
        (new, tuple(sorted(a[1] + b[1]))) for a, b in matches
    ]


def learn_sets(windows, next_id, size, lags, reach, end_column=None):
    """The rules, and the merged windows."""
    rules = []
    while next_id < size:
        found = [occurrences(window, lags, reach, end_column) for window in windows]
        counts = Counter()
        for one in found:
            counts.update({rule: len(matches) for rule, matches in one.items()})
        rule = min(counts, key=lambda rule: (-counts[rule], rule), default=None)
        if rule is None or counts[rule] < 2:
            break
        rules.append(rule)
        windows = [merge(window, one.get(rule, []), next_id) for window, one in zip(windows, found)]
        next_id += 1
    return rules, windows


def learn_spatial(windows, next_id, size):
    """As `learn_sets`, for unordered pairs within a frame."""
    rules = []
    while next_id < size:
        found = [occurrences(window, [0], 1, None) for window in windows]
        counts = Counter()
        for one in found:
            counts.update({(min(a, b), max(a, b), 0): len(one[a, b, 0]) for a, b, _ in one})
        a, b, _ = rule = min(counts, key=lambda rule: (-counts[rule], rule), default=(0, 0, 0))
        if counts[rule] < 2:
            break
        rules.append(rule)
        windows = [
            merge(window, one[a, b, 0] + one[b, a, 0], next_id)
            for window, one in zip(windows, found)
        ]
        next_id += 1
    return rules, windows
