"""An episodic replay buffer in one flat ring."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hydrarig.envs.base import Goals, Vector

OPEN = np.iinfo(np.int64).max


class Sequences(NamedTuple):
    """B runs of T steps, each within one episode.

    A run that meets its episode's end is padded with its last observation, reward 0 and
    discount 1, which leave an n-step return as it was. `valid` is false on the padding.
    """

    observations: NDArray[np.float32]  # [B, T + 1, S]
    actions: NDArray[np.float32]  # [B, T, A]
    rewards: NDArray[np.float32]  # [B, T]
    discounts: NDArray[np.float32]  # [B, T]
    dones: NDArray[np.bool_]  # [B, T]
    valid: NDArray[np.bool_]  # [B, T]


class Replay:
    """Holds the latest `capacity` steps. Each is equally likely to start a sampled sequence.

    Given `goals`, a share `hindsight` of the sequences has its goal replaced by one that the
    episode went on to achieve (Andrychowicz et al., 2017).
    """

    def __init__(
        self,
        capacity: int,
        observation_size: int,
        action_size: int,
        *,
        seed: int,
        goals: Goals | None = None,
        hindsight: float = 0.0,
    ) -> None:
        if capacity < 1:
            raise ValueError(f"capacity must be at least 1, got {capacity}")
        self._capacity, self._size = capacity, observation_size
        # A row is observation, next observation, action, reward, discount, done.
        self._rows = np.zeros((capacity, 2 * observation_size + action_size + 3), np.float32)
        self._ends = np.zeros(capacity, np.int64)  # the number of each row's episode's last step
        self._added = 0
        self._episode_start = 0
        self._observation: Vector | None = None
        self._rng = np.random.default_rng(seed)
        self._goals, self._hindsight = goals if hindsight else None, hindsight

    def __len__(self) -> int:
        return min(self._added, self._capacity)

    def start(self, observation: Vector) -> None:
        """Begin an episode. The steps of one left unfinished stay, and age like any others."""
        self._close()
        self._observation = np.array(observation, dtype=np.float32)

    def add(
        self, action: Vector, reward: float, discount: float, done: bool, observation: Vector
    ) -> None:
        """Append a step and the observation that it led to."""
        if self._observation is None:
            raise RuntimeError("no episode is open: call start(observation) first")
        slot = self._added % self._capacity
        parts = (self._observation, observation, action, (reward, discount, done))
        np.concatenate(parts, out=self._rows[slot])
        self._ends[slot] = OPEN
        self._added += 1
        self._observation[:] = observation
        if done:
            self._close()

    def _close(self) -> None:
        first = max(self._episode_start, self._added - self._capacity)
        self._ends[np.arange(first, self._added) % self._capacity] = self._added - 1
        self._episode_start, self._observation = self._added, None

    def sample(self, batch: int, length: int) -> Sequences:
        if not self._added:
            raise RuntimeError("the replay buffer is empty")
        starts = self._rng.integers(self._added - len(self), self._added, (batch, 1))
        ends = np.minimum(self._ends[starts % self._capacity], self._added - 1)
        steps = starts + np.arange(length)
        valid = steps <= ends
        rows = self._rows.take(np.minimum(steps, ends) % self._capacity, axis=0)
        size = self._size
        observations = np.concatenate([rows[:, :1, :size], rows[:, :, size : 2 * size]], axis=1)
        rewards = rows[..., -3]
        if self._goals:
            count = round(batch * self._hindsight)
            future = self._rng.integers(starts[:count, 0], ends[:count, 0], endpoint=True)
            self._relabel(self._goals, observations[:count], rewards[:count], future)
        return Sequences(
            observations,
            actions=rows[..., 2 * size : -3],
            rewards=rewards * valid,
            discounts=np.where(valid, rows[..., -2], 1),
            dones=rows[..., -1] > 0,
            valid=valid,
        )

    def _relabel(
        self, goals: Goals, observations: np.ndarray, rewards: np.ndarray, future: np.ndarray
    ) -> None:
        reached = self._rows[future[:, None] % self._capacity, self._size + goals.achieved]
        observations[:, :, goals.desired] = reached[:, None]
        after = observations[:, 1:].reshape(-1, self._size)
        rewards.flat[:] = goals.reward(after[:, goals.achieved], after[:, goals.desired])

    def state_dict(self) -> dict[str, Any]:
        return {
            "rows": self._rows[: len(self)].copy(),
            "ends": self._ends[: len(self)].copy(),
            "added": self._added,
            "episode_start": self._episode_start,
            "observation": None if self._observation is None else self._observation.copy(),
            "rng": self._rng.bit_generator.state,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._added, self._episode_start = state["added"], state["episode_start"]
        self._rows[: len(self)], self._ends[: len(self)] = state["rows"], state["ends"]
        self._observation = None if state["observation"] is None else state["observation"].copy()
        self._rng.bit_generator.state = state["rng"]
