"""What a policy is given, when it acts and when it learns."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Indices = NDArray[np.intp]
Images = Mapping[str, NDArray[np.uint8]]


class Observation(NamedTuple):
    """Everything that a policy is told, for B episodes at once."""

    state: Floats  # [B, S]; S is 0 for data without states
    past: Floats  # [B, 2, D], the last two actions, oldest first
    scene: Floats  # [B, M], from `Policy.perceive`; M is 0 without a carrier
    seeds: NDArray[np.int64]  # [B]
    images: Images = MappingProxyType({})  # [B, H, W, 3] for each camera
    instruction: Sequence[str] = ()  # B texts, or none

    @property
    def previous(self) -> Floats:
        return self.past[:, -1]

    def generators(self) -> list[np.random.Generator]:
        """One a row, to sample with: an episode then does not depend on the others in its batch."""
        return [np.random.default_rng(seed) for seed in self.seeds]

    def boundary(self, codec: Any) -> dict[str, Any]:
        """The keywords with which the codec encodes, streams and decodes the next chunk."""
        if not hasattr(codec, "velocity"):
            return {"previous": self.previous}
        return {
            "previous": self.previous,
            "velocity": codec.velocity(self.past[:, 0], self.previous),
        }


class Batch(NamedTuple):
    observation: Observation
    actions: Floats  # [B, T, D], the chunk that followed; past an episode's end, its last action
    happened: NDArray[np.bool_]  # [B, T], false past that end
