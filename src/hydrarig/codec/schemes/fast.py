"""FAST (Pertsch et al., 2025): a cosine transform in time, rounded, then byte-pair encoded."""

import numpy as np
from scipy.fft import dct, idct

from hydrarig.codec.arrays import Floats, Ints, Longs
from hydrarig.codec.columns import Chunks, Columns
from hydrarig.codec.corpus import Corpus
from hydrarig.codec.schemes.shared import merges
from hydrarig.codec.schemes.shared.symbols import SymbolScheme
from hydrarig.codec.schemes.shared.whole import Arrays, column_bounds
from hydrarig.codec.settings import FitSettings


class Fast(SymbolScheme):
    """The symbols are the whole-numbered `levels` that training met, low frequencies first."""

    options = ("scale",)

    def __init__(self, settings: FitSettings, columns: Columns, arrays: Arrays) -> None:
        super().__init__(settings, columns, arrays)
        self._centre, self._step = arrays["centre"], arrays["step"]
        self._levels, self._rules = arrays["levels"], arrays["rules"]
        self._spellings = list(self._levels[:, None])
        for first, second, _ in self._rules:
            self._spellings.append(np.r_[self._spellings[first], self._spellings[second]])
        self.sizes = np.array([len(spelling) for spelling in self._spellings])
        self.vocab_size = len(self.sizes)

    @classmethod
    def train(cls, offsets: Floats, corpus: Corpus, settings: FitSettings) -> Arrays:
        low, high = np.quantile(offsets, [0.01, 0.99], axis=(0, 1))
        centre = (low + high) / 2
        spectrum = _spectrum(offsets - centre)
        if settings.scale is None:
            step = _coarsest_step(spectrum, column_bounds(corpus.columns) / 2)
        else:
            spread = np.where(high > low, high - low, np.ptp(offsets, axis=(0, 1)))
            step = np.where(spread > 0, spread / 2, 1) / settings.scale
        levels = np.unique(np.rint(spectrum / step))
        if len(levels) > settings.vocab_size:
            raise ValueError(
                f"vocab_size {settings.vocab_size} is below the {len(levels)} values that fast's "
                "coefficients take: raise it, loosen the tolerance, or lower scale"
            )
        grid = _symbols(spectrum / step, levels)
        table = _atoms(levels, settings.vocab_size)
        rules = merges.learn(grid.ravel(), table, len(levels), _shape(grid))
        return {"centre": centre, "step": step, "levels": levels, "rules": rules}

    def length(self, horizon: int) -> int:
        return horizon * self.columns.width

    def encode_block(self, chunks: Chunks, first_row: int) -> list[list[int]]:
        targets, origin = self.split(chunks)
        grid = _symbols(_spectrum(targets - origin - self._centre) / self._step, self._levels)
        merges.replay(
            grid.ravel(), _atoms(self._levels, self.vocab_size), self._rules, _shape(grid)
        )
        return [row[row >= 0].tolist() for row in grid]

    def render(self, ids: Longs, origin: Floats, horizon: int) -> Floats:
        spectrum = np.zeros((len(ids), self.length(horizon)))
        for coefficients, row in zip(spectrum, ids):
            spelled = np.concatenate([[], *(self._spellings[token] for token in row[row >= 0])])
            coefficients[: len(spelled)] = spelled
        spectrum = spectrum.reshape(len(ids), horizon, self.columns.width) * self._step
        return origin + self._centre + idct(spectrum, axis=1, norm="ortho")


def _spectrum(offsets: Floats) -> Floats:
    return dct(offsets, axis=1, norm="ortho")


def _coarsest_step(spectrum: Floats, error: Floats) -> Floats:
    """Each column's step [D] that rounds with this RMS `error`, which the transform preserves."""
    fine, coarse = error, np.maximum(error, np.abs(spectrum).max(axis=(0, 1)))
    for _ in range(12):
        step = np.sqrt(fine * coarse)
        misses = spectrum - np.rint(spectrum / step) * step
        met = np.square(misses).mean(axis=(0, 1)) <= error**2
        fine, coarse = np.where(met, step, fine), np.where(met, coarse, step)
    return fine


def _symbols(coefficients: Floats, levels: Floats) -> Ints:
    """The nearest level to each of [B, T, D], as [B, T * D]."""
    nearest = np.searchsorted((levels[1:] + levels[:-1]) / 2, coefficients)
    return nearest.reshape(len(nearest), -1).astype(np.int32)


def _atoms(levels: Floats, size: int) -> Longs:
    return merges.token_table(np.zeros(len(levels), np.int32), -1, size)


def _shape(grid: Ints) -> merges.Shape:
    return merges.Shape(merges.LINEAR, grid.shape[1], 1, grid.shape[1])
