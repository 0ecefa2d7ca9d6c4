"""Episodes as one table of steps, from which chunks of actions are cut."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hydrarig.carrier.deploy import SceneVolume
from hydrarig.codec import ActionCodec
from hydrarig.frames import Frames
from hydrarig.packs.episodes import Episode

Floats = NDArray[np.floating]
Indices = NDArray[np.intp]
Sight = Callable[[Iterable[Frames]], Iterator[SceneVolume]]


class Situation(NamedTuple):
    """Everything that a policy is told, for B episodes at once."""

    state: Floats  # [B, S]; S is 0 for data without states
    past: Floats  # [B, 2, D], the last two actions, oldest first
    percept: Floats  # [B, M], from `Policy.perceive`; M is 0 without a carrier

    @property
    def previous(self) -> Floats:
        return self.past[:, -1]

    def boundary(self, codec: ActionCodec) -> dict[str, Any]:
        """The keywords with which the codec encodes, streams and decodes the next chunk."""
        return {
            "previous": self.previous,
            "velocity": codec.velocity(self.past[:, 0], self.previous),
        }


class Demonstrations:
    """N steps of E episodes. Scenes are built on request, and not kept."""

    def __init__(self, episodes: Sequence[Episode], horizon: int, sight: Sight | None) -> None:
        self.horizon, self._sight = horizon, sight
        self._episodes = [episode for episode in episodes if episode.actions is not None]
        if not self._episodes:
            raise ValueError("the data holds no episode with actions")
        self.ids = [episode.id for episode in self._episodes]
        actions = [np.asarray(episode.actions) for episode in self._episodes]
        lengths = np.array([len(rows) for rows in actions])
        self.actions = np.concatenate(actions)  # [N, D]
        self.states = self._states()  # [N, S]
        self.owner = np.repeat(np.arange(len(lengths)), lengths)  # [N]
        self.last = lengths.cumsum() - 1  # [E]
        self.first = self.last - lengths + 1
        self._before = np.array(
            [e.info.get("previous", rows[0]) for e, rows in zip(self._episodes, actions)],
            dtype=self.actions.dtype,
        )

    def __len__(self) -> int:
        return len(self.actions)

    @cached_property
    def column_weights(self) -> Floats:
        """Weights [D] that average errors over the columns that vary, in standard deviations."""
        varies = np.ptp(self.actions, axis=0) > 0
        spread = np.where(varies, self.actions.std(axis=0, dtype=np.float64), np.inf)
        return 1 / spread / max(varies.sum(), 1)

    def _states(self) -> Floats:
        states = [episode.states for episode in self._episodes if episode.states is not None]
        if not states:
            return np.empty((len(self), 0), np.float32)
        if len(states) < len(self._episodes):
            bare = next(episode.id for episode in self._episodes if episode.states is None)
            raise ValueError(f"episode {bare} has no states, though other episodes do")
        return np.concatenate(states)

    def scene(self, index: int) -> SceneVolume:
        return next(self.scenes([index]))

    def scenes(self, indices: Iterable[int]) -> Iterator[SceneVolume]:
        assert self._sight is not None
        return self._sight(map(self._survey, indices))

    def _survey(self, index: int) -> Frames:
        episode = self._episodes[index]
        if (frames := episode.frames) is None:
            raise ValueError(f"episode {episode.id} has no camera frames: use carrier=none")
        return frames

    def situation(self, steps: Indices, percept: Floats) -> Situation:
        owner, back = self.owner[steps], steps[:, None] - (2, 1)
        begun = (back >= self.first[owner, None])[..., None]
        past = np.where(begun, self.actions[back.clip(0)], self._before[owner, None])
        return Situation(self.states[steps], past, percept)

    def chunks(self, steps: Indices) -> tuple[Floats, NDArray[np.bool_]]:
        """Actions [B, T, D] from each step on, and which of the T happened: the last one is held
        past an episode's end."""
        ahead, last = steps[:, None] + np.arange(self.horizon), self.last[self.owner[steps], None]
        return self.actions[np.minimum(ahead, last)], ahead <= last
