"""A codec of your own: `fit`, `encode` and `decode`, and a way to store it."""

import numpy as np


class Nearest:
    """A chunk is one id: that of the nearest among some demonstrated chunks."""

    def __init__(self, chunks):
        self.chunks = chunks
        self.vocab_size, self.horizon, _ = chunks.shape

    def encode(self, chunks, previous):
        distances = np.square(chunks[:, None] - self.chunks).sum(axis=(2, 3))
        return distances.argmin(axis=1)[:, None].tolist()

    def decode(self, rows, previous):
        if any(len(row) != 1 for row in rows):
            raise ValueError("a row must hold one id")
        return self.chunks[np.ravel(rows)]

    def save(self, folder):
        folder.mkdir()
        np.save(folder / "chunks.npy", self.chunks)


def fit(episodes, horizon, vocab_size, **others):
    windows = [one[at : at + horizon] for one in episodes for at in range(len(one) - horizon + 1)]
    return Nearest(np.random.default_rng(0).permutation(windows)[:vocab_size])


def load(folder):
    return Nearest(np.load(folder / "chunks.npy"))
