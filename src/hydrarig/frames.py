"""Posed RGB-D frames: what simulators render, packs store and carriers read."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hydrarig import ranges


@dataclass(frozen=True)
class Frames:
    """F frames of one scene, in time order.

    Cameras are pinholes with x right, y down and z forward; pixel centres have integer
    coordinates. Lengths are metres.
    """

    rgb: NDArray[np.uint8]  # [F, H, W, 3]
    depth: NDArray[np.float32]  # [F, H, W], distance along the ray; 0 where invalid
    lens: NDArray[np.float32]  # [F, 3, 3], intrinsics
    pose: NDArray[np.float32]  # [F, 4, 4], camera to world
    ids: NDArray[np.int64]  # [F], rising

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, span: slice) -> "Frames":
        return Frames(
            self.rgb[span], self.depth[span], self.lens[span], self.pose[span], self.ids[span]
        )


@dataclass(frozen=True, kw_only=True)
class SurveyLayout:
    """How a survey's frames divide: warm-up, then stream, then queries that only score."""

    warmup: int = 4
    stream: int = 8
    queries: int = 4

    def __post_init__(self) -> None:
        ranges.at_least(self, 1, "warmup", "queries")
        ranges.at_least(self, 0, "stream")

    @property
    def observed(self) -> int:
        return self.warmup + self.stream

    @property
    def total(self) -> int:
        return self.observed + self.queries
