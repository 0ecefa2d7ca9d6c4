"""The facts and timings of a fit."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from hydrarig.codec.arrays import Ints

COUNTED_FRAMES = 1 << 18


class FitLog:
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
        rates = {"tokens_per_action_before": before, "tokens_per_action_after": after}
        ratio = before / after if after else 1.0
        self.stages.append({"name": name, "merges": merges, **rates, "ratio": ratio})

    def count_frames(self, cells: Ints) -> None:
        """Note a 64-bit hash of each of the first frames in `cells` [B, T, C]."""
        frames = cells.reshape(-1, cells.shape[2])[: COUNTED_FRAMES - self._counted]
        weights = np.random.default_rng(0).integers(1 << 62, size=cells.shape[2])
        self._frames.append(frames @ weights)
        self._counted += len(frames)

    def frame_counts(self) -> dict[str, int]:
        distinct = 1 + int(np.count_nonzero(np.diff(np.sort(np.concatenate(self._frames)))))
        return {"counted_frames": self._counted, "distinct_frames": distinct}
