"""Episodes as one table of steps, from which chunks of actions are cut."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from hydrarig.carrier.deploy import SceneVolume
from hydrarig.frames import Frames
from hydrarig.packs.episodes import Episode
from hydrarig.policy.observation import Batch, Floats, Indices, Observation

if TYPE_CHECKING:
    from hydrarig.policy.spec import Spec

Sight = Callable[[Iterable[Frames]], Iterator[SceneVolume]]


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
        self.images = self._images()  # [N, H, W, 3] for each camera
        self.instructions = [str(episode.info.get("task") or "") for episode in self._episodes]
        self.percepts: Floats = np.empty((len(actions), 0))  # [E, M], once a policy has read them
        self.has_scenes = sight is not None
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
    def spread(self) -> Floats:
        """The standard deviation [D] of each action column."""
        return self.actions.std(axis=0, dtype=np.float64)

    @cached_property
    def column_weights(self) -> Floats:
        """Weights [D] that average errors over the columns that vary, in standard deviations."""
        varies = np.ptp(self.actions, axis=0) > 0
        return 1 / np.where(varies, self.spread, np.inf) / max(varies.sum(), 1)

    def _states(self) -> Floats:
        states = [episode.states for episode in self._episodes if episode.states is not None]
        if not states:
            return np.empty((len(self), 0), np.float32)
        if len(states) < len(self._episodes):
            bare = next(episode.id for episode in self._episodes if episode.states is None)
            raise ValueError(f"episode {bare} has no states, though other episodes do")
        return np.concatenate(states)

    def _images(self) -> dict[str, NDArray[np.uint8]]:
        images: dict[str, NDArray[np.uint8]] = {}
        start = 0
        for episode in self._episodes:
            videos = episode.videos or {}
            if not start:
                images = {
                    n: np.empty((len(self), *v.shape[1:]), np.uint8) for n, v in videos.items()
                }
            if videos.keys() != images.keys():
                raise ValueError(f"episode {episode.id} has other cameras than {self.ids[0]}")
            stop = start + len(np.asarray(episode.actions))
            for name, video in videos.items():
                images[name][start:stop] = video
            start = stop
        return images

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

    def observation(self, steps: Indices, scene: Floats) -> Observation:
        owner, back = self.owner[steps], steps[:, None] - (2, 1)
        begun = (back >= self.first[owner, None])[..., None]
        past = np.where(begun, self.actions[back.clip(0)], self._before[owner, None])
        images = {name: video[steps] for name, video in self.images.items()}
        texts = [self.instructions[index] for index in owner.tolist()]
        return Observation(self.states[steps], past, scene, steps, images, texts)

    def batch(self, steps: Indices) -> Batch:
        observation = self.observation(steps, self.percepts[self.owner[steps]])
        return Batch(observation, *self.chunks(steps))

    def jittered(self, batch: Batch, spec: "Spec", share: float, rng: np.random.Generator) -> Batch:
        """The robot and its last targets knocked aside by `share` of each column's deviation, and
        the chunk leading back. Demonstrations alone show no recovery from a small error."""
        columns = np.flatnonzero(np.greater_equal(spec.followers, 0) & spec.relative)
        if not (share and len(columns)):
            return batch
        observation, actions, happened = batch
        knock = np.zeros((len(actions), 1, spec.width), np.float32)
        knock[:, 0, columns] = rng.normal(
            0, share * self.spread[columns], knock[:, 0, columns].shape
        )
        state = observation.state.copy()
        state[:, np.take(spec.followers, columns)] += knock[:, 0, columns]
        fading = (1 - np.arange(1, self.horizon + 1) / max(1, self.horizon / 4)).clip(0)
        observation = observation._replace(state=state, past=observation.past + knock)
        return Batch(observation, actions + knock * fading[:, None], happened)

    def chunks(self, steps: Indices) -> tuple[Floats, NDArray[np.bool_]]:
        """Actions [B, T, D] from each step on, and which of the T happened: the last one is held
        past an episode's end."""
        ahead, last = steps[:, None] + np.arange(self.horizon), self.last[self.owner[steps], None]
        return self.actions[np.minimum(ahead, last)], ahead <= last
