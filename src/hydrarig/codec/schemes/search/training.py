"""Fits the axes and the vocabulary of `search`.

Fitting starts from BPE on the cheapest paths. Each later round searches fresh windows, drops the
tokens that the next best choice would replace at least cost, and tries longer ones.
"""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from hydrarig.codec.arrays import Flags, Floats, Ints
from hydrarig.codec.columns import Chunks
from hydrarig.codec.corpus import Corpus
from hydrarig.codec.quantise.axes import DIGITS, EMPTY, NEAREST, WIDEST, Axes
from hydrarig.codec.quantise.derive import bits, derive_axes, histograms
from hydrarig.codec.quantise.quantiser import Quantiser
from hydrarig.codec.report import FitLog
from hydrarig.codec.schemes.search.beam import LEVELS, UNIT, Codebook, build_codebook, search
from hydrarig.codec.schemes.shared import merges
from hydrarig.codec.schemes.shared.quantised import Parts
from hydrarig.codec.schemes.shared.vocabulary import Vocabulary, check_room, digit_count
from hydrarig.codec.settings import MAX_LOOKAHEAD, FitSettings

String = tuple[int, ...]

ROUNDS = 20
USES_PER_ROUND = 16  # of each token, on average
TRIAL_SHARE = 0.45  # new tokens tried in a round, as a share of the vocabulary
DECAY = 0.8  # how much of a token's utility carries over to the next round
LONGEST_EXTENSION = 12
JITTER = 0.15
# A second-order column gets LEVEL_BITS / (its bits a cell) grid points across its tolerance band.
LEVEL_BITS, MOST_LEVELS = 8.0, 4.5
TRIAL_FRAMES = 6000
TRIAL_RADIUS = 2000
GAP = np.iinfo(np.int32).max  # stands between windows in a flat array of values


def _vocabulary(strings: list[String], digits: int) -> Vocabulary:
    values = np.fromiter(chain.from_iterable(strings), np.int32)
    starts = np.cumsum([0, *map(len, strings), *[0] * digits], dtype=np.int32)
    nowhere = np.zeros_like(values)
    return Vocabulary(starts, nowhere, nowhere, values, np.zeros((0, 3), np.int32))


def _atoms(radius: int) -> list[String]:
    return [(value,) for value in range(-radius, radius + 1)]


def _share_atoms(axes: Axes, radius: int, widen: Flags) -> None:
    """Number the atoms -radius..radius, and give the axes in `widen` all of them."""
    axes.low[widen], axes.high[widen] = -radius, radius
    axes.first, axes.atoms = axes.low + radius, axes.high - axes.low + 1


def _path_bits(corpus: Corpus, axes: Axes, sample: list[Chunks]) -> Floats:
    """The entropy of each free column's cheapest paths, in bits a cell."""
    counts = histograms(corpus, axes, sample)
    seen = np.flatnonzero(counts[axes.free].sum(axis=0)) - WIDEST
    radius = min(int(np.abs(seen).max(initial=0)) + LEVELS, TRIAL_RADIUS)
    axes = axes.copy()
    _share_atoms(axes, radius, axes.free)
    quantiser, atoms = Quantiser(corpus.columns, axes), _vocabulary(_atoms(radius), 0)
    blocks = [(chunks, quantiser.axes_for(chunks.active)["active"]) for chunks in sample]
    within = slice(WIDEST - radius, WIDEST + radius + 1)
    for column in np.flatnonzero(axes.free):
        for _ in range(2):
            codebook = build_codebook(atoms, counts[column, within].astype(float) ** 1.5)
            counts[column] = 0
            for chunks in (chunks for chunks, active in blocks if active[column]):
                cells = search(quantiser, codebook, chunks, np.array([column]), 1)[1][..., column]
                spots = np.clip(cells.ravel(), -WIDEST, WIDEST) + WIDEST
                counts[column] += np.bincount(spots, minlength=counts.shape[1])
    return bits(counts)


def _choose_axes(corpus: Corpus, settings: FitSettings) -> tuple[Axes, int]:
    """Each free column's order and step, and the radius of the atoms."""
    axes, sample = derive_axes(corpus, settings, NEAREST)
    free, given = axes.free, ~axes.free | (settings.order is not None)
    for part, _, places in corpus.columns.parts:
        given[places] |= part.order is not None
    axes.up[free] = axes.down[free] = axes.up[free] / 2
    trial = list(corpus.sample(settings.horizon, min(TRIAL_FRAMES, settings.fit_actions)))
    orders = axes.order.copy()
    costs = np.empty((3, len(axes)))
    for order in range(3):
        axes.order = np.where(given, orders, order)
        costs[order] = _path_bits(corpus, axes, trial)
    # Small penalties settle near ties in favour of first order.
    cheapest = (costs + np.array([[0.3], [0.0], [0.01]])).argmin(axis=0)
    axes.order = np.where(given, orders, cheapest)
    # A finer grid lets a smooth column keep one velocity for longer, which gives runs of zeros.
    smooth = free & (axes.order == 2)
    levels = np.clip(LEVEL_BITS / np.maximum(costs[2], 0.1), 2, MOST_LEVELS)
    axes.up[smooth] = axes.down[smooth] = (axes.up * 2 / levels)[smooth]

    derived = axes.low == -WIDEST
    ranged = derived & ~axes.snap
    counts = histograms(corpus, axes, sample)[ranged].sum(axis=0)
    axes.high[derived] = axes.floor[derived] > -np.inf
    axes.low[derived] = -axes.high[derived] * axes.order[derived]
    least = max(-int(axes.low.min()), int(axes.high.max()), 1)
    check_room(settings.vocab_size, 2 * max(least, len(axes)) + 1 + digit_count(axes), len(axes))
    beyond = (counts[:WIDEST] + counts[:WIDEST:-1]).cumsum()
    radius = max(least, min(int(np.count_nonzero(beyond)), (settings.vocab_size - DIGITS) // 8))
    _share_atoms(axes, radius, ranged)
    return axes, radius


def _jittered(
    corpus: Corpus, axes: Axes, settings: FitSettings, frames: int, seed: int
) -> Iterator[Chunks]:
    """About `frames` of windows, each stretched a little so that none is ever seen twice."""
    scalable = np.zeros(corpus.columns.width, bool)
    for part, columns, places in corpus.columns.parts:
        if not part.rotates and part.input_order == 0:
            scalable[columns] = axes.free[places] & (axes.order[places] > 0)
    rng, horizon = np.random.default_rng(seed), settings.horizon
    available = corpus.window_count(horizon, frames) * horizon
    for _ in range(min(max(1, round(frames / available)), 4)):
        for chunks in corpus.sample(horizon, frames, int(rng.integers(1 << 31))):
            gain = np.exp(rng.normal(0, JITTER, chunks.previous.shape))
            start = chunks.previous[:, None]
            stretched = start + (chunks.actions - start) * gain[:, None]
            actions = np.where(scalable, stretched, chunks.actions)
            velocity = np.where(scalable, chunks.velocity * gain, chunks.velocity)
            yield Chunks(actions, chunks.previous, velocity, chunks.active)


def _extensions(codebook: Codebook, grid: Ints, values: Ints, longest: int) -> Iterator[String]:
    """Tokens in `grid` followed by their next few `values`, those that cover most cost first."""
    radius = len(codebook.costs) // 2
    begin = np.flatnonzero(grid >= 0)
    kind, gain = grid[begin].astype(np.int64), np.zeros(len(begin))
    end = begin + np.diff(codebook.starts)[kind]
    found = []
    for _ in range(LONGEST_EXTENSION):
        value = values[end].astype(np.int64)
        fits = (np.abs(value) < radius) & (end - begin < longest)
        begin, end, kind, value = begin[fits], end[fits] + 1, kind[fits], value[fits]
        gain = gain[fits] + codebook.costs[value + radius] + UNIT // 2 * (values[end] == GAP)
        _, first, kind, count = np.unique(kind * 2 * radius + value + radius, True, True, True)
        # Discount one occurrence: every candidate has it, so it is no evidence of reuse.
        total = np.bincount(kind, gain, len(count)) * (1 - 1 / count)
        found.append(np.stack([total, begin[first], end[first]])[:, count > 1])
        again = count[kind] > 1
        begin, end, kind, gain = begin[again], end[again], kind[again], gain[again]
    totals, begins, ends = np.concatenate(found, axis=1).astype(np.int64)
    taken = set()
    for index in np.argsort(-totals, kind="stable").tolist():
        if begins[index] not in taken:
            taken.add(begins[index])
            yield tuple(values[begins[index] : ends[index]].tolist())


def train(corpus: Corpus, settings: FitSettings, log: FitLog) -> Parts:
    with log.phase("profile"):
        axes, radius = _choose_axes(corpus, settings)
    quantiser, budget = Quantiser(corpus.columns, axes), settings.vocab_size - digit_count(axes)
    window = min(settings.horizon, int(corpus.lengths.max())) * len(axes) + 1
    longest = (settings.lookahead or MAX_LOOKAHEAD) * len(axes)
    most = max(1, min(settings.fit_actions, settings.max_cell_bytes // (8 * len(axes))))

    def parse(
        codebook: Codebook, frames: int, seed: int, utility: Floats | None = None
    ) -> tuple[Ints, Ints, float]:
        """Flat tokens and values, each window followed by a gap; and the tokens per action."""
        grids, paths, seen, width = [], [], 0, 1 if utility is None else 2
        for chunks in _jittered(corpus, axes, settings, min(frames, most), seed):
            order = np.flatnonzero(quantiser.axes_for(chunks.active)["active"]).copy()
            grid, cells, _ = search(quantiser, codebook, chunks, order, width, utility)
            pad = ((0, 0), (0, window - grid.shape[1]))
            grids.append(np.pad(grid, pad, constant_values=EMPTY).ravel())
            path = cells[..., order].reshape(grid.shape)
            paths.append(np.pad(path, pad, constant_values=GAP).ravel())
            seen += cells.shape[0] * cells.shape[1]
            if seed == 1:
                log.count_frames(cells)
        tokens = np.concatenate(grids)
        return tokens, np.concatenate(paths), int(np.count_nonzero(tokens >= 0)) / seen

    strings = _atoms(radius)
    atoms, vocabulary = len(strings), _vocabulary(strings, 0)
    with log.phase("linear"):
        uses = 1e4 / (1.0 + np.abs(vocabulary.values)) ** 2
        tokens, _, before = parse(build_codebook(vocabulary, uses), TRIAL_FRAMES, 0)
        uses = np.bincount(tokens[tokens >= 0], minlength=atoms).astype(float)
        tokens = parse(build_codebook(vocabulary, uses), 150 * budget // len(axes), 1)[0]
        table = merges.token_table(np.zeros(atoms, np.int32), 1, budget)
        rules = merges.learn(tokens, table, atoms, merges.Shape(merges.LINEAR, window, 1, longest))
        for first, second, _ in rules.tolist():
            strings.append(strings[first] + strings[second])
        rate = parse(build_codebook(_vocabulary(strings, 0)), TRIAL_FRAMES, 0)[2]
    log.stage("linear", len(rules), before, rate)

    before, record = rate, np.zeros((len(strings), 2))  # decayed sums of utility and of rounds
    with log.phase("search"):
        for left in reversed(range(ROUNDS)):
            codebook, utility = build_codebook(_vocabulary(strings, 0)), np.zeros(len(strings))
            frames = int(USES_PER_ROUND * budget / rate) + 1
            tokens, values, rate = parse(codebook, frames, 2 + left, utility)
            record = DECAY * record + np.stack([utility, np.ones(len(utility))], axis=1)
            mean = np.where(np.arange(len(strings)) < atoms, np.inf, record[:, 0] / record[:, 1])
            kept = np.sort(np.argsort(-mean, kind="stable")[:budget])
            wanted = budget + int(TRIAL_SHARE * budget * min(1, 2 * left / ROUNDS))
            known, strings = set(strings), [strings[index] for index in kept]
            for string in _extensions(codebook, tokens, values, longest) if left else ():
                if len(strings) >= wanted:
                    break
                if string not in known:
                    known.add(string)
                    strings.append(string)
            record = np.pad(record[kept], ((0, len(strings) - len(kept)), (0, 0)))
    log.stage("search", len(strings) - atoms, before, rate)
    log.tokens_per_action = rate
    return quantiser, _vocabulary(strings, digit_count(axes))
