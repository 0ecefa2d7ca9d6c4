"""What a fit saw and did."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from hydrarig.codec.axes import Ints
from hydrarig.codec.corpus import Corpus
from hydrarig.codec.quantiser import Quantiser
from hydrarig.codec.settings import FitSettings
from hydrarig.codec.vocabulary import Vocabulary

COUNTED_FRAMES = 1 << 18


def corpus_counts(corpus: Corpus) -> dict[str, Any]:
    return {
        "trajectories": len(corpus.episodes),
        "actions": corpus.frames,
        "active_values": sum(actions.size for actions, _, _ in corpus.episodes),
        "trajectories_by_width": dict(Counter(str(len(used)) for _, _, used in corpus.episodes)),
    }


class Journal:
    """Collects facts during a fit. Timings are kept apart, as all the rest is repeatable."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self.stages: list[dict[str, Any]] = []
        self.tokens_per_action = 0.0
        self._frames: list[np.ndarray] = []
        self._counted = 0

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - started

    def stage(self, name: str, merges: int, before: float, after: float) -> None:
        self.stages.append(
            {
                "name": name,
                "merges": merges,
                "tokens_per_action_before": before,
                "tokens_per_action_after": after,
                "ratio": before / after if after else 1.0,
            }
        )

    def count_frames(self, cells: Ints) -> None:
        """Note a 64-bit hash of each of the first frames in `cells` [B, T, C]."""
        frames = cells.reshape(-1, cells.shape[2])[: COUNTED_FRAMES - self._counted]
        self._frames.append(
            frames @ np.random.default_rng(0).integers(1 << 62, size=cells.shape[2])
        )
        self._counted += len(frames)

    def report(
        self, corpus: Corpus, quantiser: Quantiser, vocabulary: Vocabulary, settings: FitSettings
    ) -> dict[str, Any]:
        axes = quantiser.axes
        hashes = np.sort(np.concatenate(self._frames))
        return {
            **corpus_counts(corpus),
            "scheme": settings.scheme,
            "lookahead": settings.reach,
            "boundary": corpus.columns.profile.boundary,
            "orders": {part.name: axes.order[at].tolist() for part, _, at in corpus.columns.parts},
            "bins": (axes.high - axes.low + 1).tolist(),
            "atoms": int(np.count_nonzero(vocabulary.sizes == 1)),
            "cell_dtype": "int32",
            "counted_frames": self._counted,
            "distinct_frames": 1 + int(np.count_nonzero(np.diff(hashes))),
            "vocab_size": len(vocabulary),
            "train_tokens_per_action": self.tokens_per_action,
            "stages": self.stages,
        }
