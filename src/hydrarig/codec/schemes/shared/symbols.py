"""The peers' common form: a fixed count of rounded numbers a chunk, and no error bound."""

from abc import abstractmethod

import numpy as np

from hydrarig.codec.arrays import Flags, Floats, Longs
from hydrarig.codec.columns import Active, Chunks, Columns
from hydrarig.codec.corpus import Corpus
from hydrarig.codec.schemes.shared.whole import Arrays, WholeChunkScheme
from hydrarig.codec.settings import FitSettings

BINS = 256


class SymbolScheme(WholeChunkScheme):
    """A row's state is the number of symbols that it holds."""

    sizes: Longs  # [V], the symbols in each token

    @abstractmethod
    def length(self, horizon: int) -> int:
        """The symbols in a chunk."""

    def allows(self, states: Longs, ids: Longs, horizon: int) -> Flags:
        return states[..., 0] + self.sizes[ids] <= self.length(horizon)

    def advance(self, states: Longs, ids: Longs, horizon: int) -> Longs:
        return states + self.sizes[ids, None]

    def finished(self, states: Longs, horizon: int) -> Flags:
        return states[:, 0] == self.length(horizon)

    def max_tokens(self, horizon: int, escapes: bool, active: Active) -> int:
        return self.length(horizon)


class BinnedScheme(SymbolScheme):
    """Each weight of a linear basis in time is one token: its bin in the column's range."""

    def __init__(self, settings: FitSettings, columns: Columns, arrays: Arrays) -> None:
        super().__init__(settings, columns, arrays)
        self.vocab_size = self._bins(settings)
        self.sizes = np.ones(self.vocab_size, np.int64)
        self._low, self._step = arrays["low"], (arrays["high"] - arrays["low"]) / self.vocab_size

    @staticmethod
    @abstractmethod
    def basis(settings: FitSettings, horizon: int) -> Floats:
        """[T, N]: the frames that each of N weights makes."""

    @staticmethod
    def _bins(settings: FitSettings) -> int:
        return settings.bins or min(BINS, settings.vocab_size)

    @classmethod
    def _weights(cls, settings: FitSettings, offsets: Floats) -> Floats:
        return np.linalg.pinv(cls.basis(settings, offsets.shape[1])) @ offsets

    @classmethod
    def train(cls, offsets: Floats, corpus: Corpus, settings: FitSettings) -> Arrays:
        weights = cls._weights(settings, offsets)
        return {"low": weights.min(axis=(0, 1)), "high": weights.max(axis=(0, 1))}

    def length(self, horizon: int) -> int:
        return self.basis(self.settings, horizon).shape[1] * self.columns.width

    def encode_block(self, chunks: Chunks, first_row: int) -> list[list[int]]:
        targets, origin = self.split(chunks)
        weights = self._weights(self.settings, targets - origin)
        bins = (weights - self._low) / np.where(self._step > 0, self._step, np.inf)
        return bins.clip(0, self.vocab_size - 1).astype(int).reshape(len(bins), -1).tolist()

    def render(self, ids: Longs, origin: Floats, horizon: int) -> Floats:
        basis, length = self.basis(self.settings, horizon), self.length(horizon)
        bins = np.pad(ids, ((0, 0), (0, length)), constant_values=-1)[:, :length]
        bins = bins.reshape(len(ids), basis.shape[1], self.columns.width)
        return origin + basis @ np.where(bins < 0, 0, self._low + (bins + 0.5) * self._step)
