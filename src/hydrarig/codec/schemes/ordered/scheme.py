"""A few codes from coarse to fine, then corrections wherever the tolerance needs them.

The ids are K codes for each of L levels, the last level's K again, and the corrections. The first
copy of the last level closes the row; the second says that corrections follow. So a row shows its
own end, and a chunk that needs no correction spends no token on saying so.
"""

from dataclasses import replace
from itertools import islice

import numpy as np

from hydrarig.codec.arrays import Flags, Floats, Longs
from hydrarig.codec.columns import Active, Chunks, Columns
from hydrarig.codec.corpus import Corpus
from hydrarig.codec.schemes.ordered import corrections
from hydrarig.codec.schemes.ordered.codebooks import Codebooks, grow
from hydrarig.codec.schemes.shared.whole import Arrays, WholeChunkScheme, column_bounds, held
from hydrarig.codec.settings import FitSettings

CODES, USUAL_DEPTH, MAX_DEPTH = 64, 5, 16
WINDOWS_PER_CODE = 16
# A policy plans again before it reaches the end of a chunk, so the codes serve its start best.
LAST_FRAME_SLACK = 3.0
# Without a tolerance, levels are added until they leave this share of the chunks' spread (RMS),
# and the tolerance is what all but a share CORRECTED of the chunks then meet.
LEFT, CORRECTED = 0.09, 0.04
LEVEL, CURSOR, DIGITS = range(3)  # a row's state; the level is L in corrections, L + 1 when done


class Ordered(WholeChunkScheme):
    options = ("depth", "bins")
    state_size = 3

    def __init__(self, settings: FitSettings, columns: Columns, arrays: Arrays) -> None:
        super().__init__(settings, columns, arrays)
        self._codes, self._gains, self._unit = arrays["codes"], arrays["gains"], arrays["unit"]
        self._bounds = column_bounds(columns)
        self.depth, self._size = self._gains.shape
        self._first_correction = (self.depth + 1) * self._size
        self.vocab_size = self._first_correction + corrections.COUNT
        self.escape_tokens = range(self.vocab_size - 16, self.vocab_size)

    @classmethod
    def train(cls, offsets: Floats, corpus: Corpus, settings: FitSettings) -> Arrays:
        count, horizon, width = offsets.shape
        size, deepest = _budget(settings, count)
        bounds = column_bounds(corpus.columns)
        unit = bounds * np.geomspace(1, LAST_FRAME_SLACK, horizon)[:, None]
        vectors = (offsets / unit).reshape(count, -1)
        spread, fewest = vectors.var(axis=0).mean(), np.inf
        for books, left in islice(grow(vectors, size), deepest):
            errors = left * (unit / bounds).ravel()
            tokens = len(books.codes) + corrections.cost(errors)
            if settings.depth or corpus.open_tolerance or tokens < fewest:
                kept, fewest = books, tokens
            fine = np.square(left).mean() <= LEFT**2 * spread
            if not settings.depth and corpus.open_tolerance and fine:
                break
        if corpus.open_tolerance:
            worst = np.abs(errors).reshape(offsets.shape).max(axis=1)
            _set_tolerance(
                corpus, bounds * np.quantile(worst, 1 - CORRECTED / width, axis=0).clip(0.1)
            )
        codes = kept.codes.reshape(-1, size, horizon, width)
        return {"codes": codes, "gains": kept.gains, "unit": unit}

    def _books(self, horizon: int) -> Codebooks:
        return Codebooks(held(self._codes, horizon).reshape(*self._gains.shape, -1), self._gains)

    def _coarse(self, choices: Longs, origin: Floats, horizon: int) -> Floats:
        """Actions [B, T * D] from the codes alone."""
        shape = len(choices), horizon, self.columns.width
        offsets = self._books(horizon).decode(choices).reshape(shape) * held(self._unit, horizon)
        return (origin + offsets).reshape(len(choices), horizon * self.columns.width)

    def encode_block(self, chunks: Chunks, first_row: int) -> list[list[int]]:
        targets, origin = self.split(chunks)
        count, horizon, _ = targets.shape
        with np.errstate(over="ignore"):
            vectors = ((targets - origin) / held(self._unit, horizon)).reshape(count, -1)
        choices = self._books(horizon).encode(vectors)
        coarse, bounds = self._coarse(choices, origin, horizon), np.tile(self._bounds, horizon)
        rows = (choices + self._size * np.arange(self.depth)).tolist()
        for row, more in zip(rows, corrections.write(coarse, targets.reshape(count, -1), bounds)):
            if more:
                row[-1] += self._size
                row += [self._first_correction + token for token in more]
        return rows

    def render(self, ids: Longs, origin: Floats, horizon: int) -> Floats:
        codes, rest = ids[:, : self.depth], ids[:, self.depth :] - self._first_correction
        cells = self._coarse(np.where(codes < 0, -1, codes % self._size), origin, horizon)
        bounds = np.tile(self._bounds, horizon)
        for row in np.flatnonzero((rest >= 0).any(axis=1)):
            corrections.apply(cells[row], rest[row, rest[row] >= 0].tolist(), bounds)
        return cells.reshape(len(ids), horizon, self.columns.width)

    def allows(self, states: Longs, ids: Longs, horizon: int) -> Flags:
        level, left = states[..., LEVEL], horizon * self.columns.width - states[..., CURSOR]
        tokens = ids - self._first_correction
        due = np.where(tokens < 0, np.minimum(ids // self._size, self.depth - 1), self.depth)
        if not (level == self.depth).any():
            return level == due
        fits = corrections.allows(tokens.clip(0), left, states[..., DIGITS])
        return (level == due) & ((tokens < 0) | fits)

    def advance(self, states: Longs, ids: Longs, horizon: int) -> Longs:
        tokens, states = ids - self._first_correction, states.copy()
        closes = (ids // self._size == self.depth - 1) | (tokens == corrections.END)
        states[:, LEVEL] = np.where(closes, self.depth + 1, states[:, LEVEL] + (tokens < 0))
        states[:, CURSOR] += corrections.passed(tokens) * (tokens >= 0)
        states[:, DIGITS] = (states[:, DIGITS] + 1) * (tokens >= corrections.FIRST_DIGIT)
        return states

    def finished(self, states: Longs, horizon: int) -> Flags:
        return states[:, LEVEL] > self.depth

    def decodable(self, states: Longs, horizon: int) -> Flags:
        return np.ones(len(states), bool)

    def max_tokens(self, horizon: int, escapes: bool, active: Active) -> int:
        return self.depth + horizon * self.columns.width * (1 + escapes * corrections.DIGITS) + 1


def _budget(settings: FitSettings, windows: int) -> tuple[int, int]:
    """The codes in a level, and the most levels."""
    ids, levels = settings.vocab_size - corrections.COUNT, (settings.depth or USUAL_DEPTH) + 1
    size = settings.bins or max(2, min(CODES, ids // levels, windows // WINDOWS_PER_CODE))
    if size * levels > ids:
        least = size * levels + corrections.COUNT
        raise ValueError(f"vocab_size must be at least {least} here, got {settings.vocab_size}")
    return size, settings.depth or min(MAX_DEPTH, ids // size - 1)


def _set_tolerance(corpus: Corpus, tolerance: Floats) -> None:
    """For the columns that the profile left open, which are its last component."""
    profile = corpus.columns.profile
    *given, derived = profile.components
    derived = replace(derived, tolerance=tuple(tolerance[list(derived.columns)]))
    corpus.columns = Columns(replace(profile, components=(*given, derived)))
