"""A trained carrier, frozen, as a policy or a user runs it."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hydrarig.carrier import saved
from hydrarig.carrier.base import Carrier, SceneStream
from hydrarig.carrier.schedule import WriteMode
from hydrarig.frames import Frames


class SceneVolume(NamedTuple):
    features: Tensor  # [C, Z, Y, X]
    points: Tensor  # [Z, Y, X, 3], voxel centres in world coordinates


class Deployed:
    def __init__(self, carrier: Carrier, card: saved.Card) -> None:
        self.carrier, self.card = carrier.requires_grad_(False).eval(), card
        self.bounds = None if card.bounds is None else np.array(card.bounds, np.float32)
        self.trajectory = [WriteMode(name) for name in card.trajectory]

    def scene(self, frames: Frames) -> SceneVolume:
        """Feed a survey's warm-up and stream under the trained schedule; queries are not read."""
        return next(self.scenes([frames]))

    def scenes(self, surveys: Iterable[Frames]) -> Iterator[SceneVolume]:
        """`scene` of each survey, faster for being computed several at a time."""
        states = map(self._observe, surveys)
        while batch := list(islice(states, self.carrier.scenes_at_once)):
            for features, box in self.carrier.features(batch):
                yield SceneVolume(features, torch.from_numpy(box.world_centres()).to(features))

    def _observe(self, frames: Frames) -> Any:
        observed = self.card.warmup + len(self.trajectory)
        if len(frames) < observed:
            raise ValueError(f"the carrier observes {observed} frames, but got {len(frames)}")
        return SceneStream(self.carrier, frames[:observed], self.bounds, self.trajectory).state

    def stream(self, warmup: Frames) -> SceneStream:
        """Start on a scene whose frames will arrive one by one."""
        return SceneStream(self.carrier, warmup, self.bounds)


def load(
    factory: Callable[[], Carrier], folder: Path | str, device: str = "cpu"
) -> Deployed | None:
    """The carrier that a stage left in `folder`, or None if its data had no frames."""
    if (Path(folder) / saved.NO_FRAMES).exists():
        return None
    with torch.random.fork_rng(devices=[]):
        carrier = factory()
    card = saved.restore(carrier, Path(folder))
    return Deployed(carrier.to(device), card)
