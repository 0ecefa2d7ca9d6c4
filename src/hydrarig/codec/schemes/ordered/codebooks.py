"""Residual vector quantisation (Juang and Gray, 1982), with a gain for each code.

A code's gain is the size of what it usually leaves unexplained. It scales all the later codes, so
that a small, careful move is described as finely, for its size, as a sweep across the table.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hydrarig.codec.arrays import Floats, Indices, Longs

ROUNDS = 20
PRIOR_MEMBERS = 4  # a code's gain starts from this many imagined members of the usual size
LEAST_GAIN = 0.05
LARGEST = 1e6  # in units of the gain; keeps the squares of wild input finite


class Codebooks(NamedTuple):
    codes: Floats  # [L, K, N]
    gains: Floats  # [L, K]

    def encode(self, vectors: Floats) -> Longs:
        """Greedy choices [B, L] for `vectors` [B, N]: each depends on those before it alone."""
        choices = np.empty((len(vectors), len(self.codes)), np.int64)
        for level, (codes, gains) in enumerate(zip(*self)):
            vectors = vectors.clip(-LARGEST, LARGEST)
            choices[:, level] = chosen = _nearest(vectors, codes)
            vectors = (vectors - codes[chosen]) / gains[chosen, None]
        return choices

    def decode(self, choices: Longs) -> Floats:
        """Vectors [B, N] from `choices` [B, L], in which -1 stands for a level not yet given."""
        vectors, gain = np.zeros((len(choices), self.codes.shape[2])), np.ones((len(choices), 1))
        for chosen, codes, gains in zip(choices.T, *self):
            vectors += codes[chosen] * gain * (chosen >= 0)[:, None]
            gain = gain * gains[chosen, None]
        return vectors


def grow(vectors: Floats, size: int) -> Iterator[tuple[Codebooks, Floats]]:
    """Ever deeper codebooks of `size` codes a level, each with what it leaves of `vectors`."""
    rng, levels, gain = np.random.default_rng(0), [], np.ones((len(vectors), 1))
    while True:
        codes = _k_means(vectors.astype(np.float32), size, rng).astype(np.float64)
        chosen = _nearest(vectors, codes)
        vectors = vectors - codes[chosen]
        squares = np.square(vectors).mean(axis=1)
        usual = squares.mean() + 1e-24
        totals = np.bincount(chosen, squares, size) + PRIOR_MEMBERS * usual
        shares = totals / (np.bincount(chosen, minlength=size) + PRIOR_MEMBERS) / usual
        gains = np.sqrt(shares).clip(LEAST_GAIN)
        levels.append((codes, gains))
        yield Codebooks(*map(np.array, zip(*levels))), vectors * gain
        vectors, gain = vectors / gains[chosen, None], gain * gains[chosen, None]


def _nearest(vectors: NDArray, codes: NDArray) -> Indices:
    return (vectors @ codes.T - np.square(codes).sum(axis=1) / 2).argmax(axis=1)


def _k_means(vectors: NDArray, size: int, rng: np.random.Generator) -> NDArray:
    """Lloyd's algorithm from random members, so that codes are dense where the data is."""
    distinct = np.unique(vectors[rng.permutation(len(vectors))[: 16 * size]], axis=0)
    codes = distinct[np.resize(rng.permutation(len(distinct)), size)]
    for _ in range(ROUNDS):
        members = (_nearest(vectors, codes) == np.arange(size)[:, None]).astype(vectors.dtype)
        counts = members.sum(axis=1, keepdims=True)
        codes = np.where(counts > 0, members @ vectors / counts.clip(1), codes)
    return codes
