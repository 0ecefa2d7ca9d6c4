"""A trained policy with its codec and carrier, acting one step at a time."""

import numpy as np
from numpy.typing import ArrayLike

from hydrarig.frames import Frames
from hydrarig.policy.base import Policy
from hydrarig.policy.demonstrations import Floats, Sight, Situation


class Controller:
    """Plans a chunk, executes its first `execute` actions, and plans again.

    It drives one episode, given vectors, or B episodes in lockstep, given [B, ...] arrays and
    a list of surveys.
    """

    def __init__(self, policy: Policy, sight: Sight | None, execute: int) -> None:
        self.policy, self._sight = policy, sight
        self.execute = min(execute, policy.codec.horizon)
        self.tokens: list[int] = []  # how many spell each episode's present chunk
        self._past: Floats | None = None

    @property
    def needs_survey(self) -> bool:
        return self._sight is not None

    def _perceive(self, surveys: list[Frames | None]) -> Floats:
        if self._sight is None:
            return np.empty((len(surveys), 0), np.float32)
        if len(given := [frames for frames in surveys if frames is not None]) < len(surveys):
            raise ValueError("this policy was trained with a carrier, so it needs a survey")
        return np.array([self.policy.perceive(scene) for scene in self._sight(given)])

    def reset(
        self, previous: ArrayLike, survey: Frames | list[Frames | None] | None = None
    ) -> None:
        """Start an episode. `previous` is the action that holds the robot where it is."""
        previous = _rows("previous", previous, self.policy.codec.width)
        surveys = survey if isinstance(survey, list) else [survey] * len(previous)
        if len(surveys) != len(previous):
            raise ValueError(f"got {len(surveys)} surveys for {len(previous)} episodes")
        self._percept = self._perceive(surveys)
        self._past = np.stack([previous, previous], axis=1)
        self._queue: list[Floats] = []

    def act(self, state: ArrayLike) -> Floats:
        """The next action. Pass an empty state to a policy that was trained without states."""
        if self._past is None:
            raise RuntimeError("no episode is running: call reset(previous, survey) first")
        states = _rows("state", state, self.policy.sizes.state)
        if len(states) != len(self._past):
            raise ValueError(f"got {len(states)} states for {len(self._past)} episodes")
        if not self._queue:
            situation = Situation(states, self._past, self._percept)
            rows = self.policy.tokens(situation)
            self.tokens = [len(row) for row in rows]
            chunks = self.policy.codec.decode(rows, **situation.boundary(self.policy.codec))
            self._queue = list(chunks.swapaxes(0, 1)[: self.execute])
        actions = self._queue.pop(0)
        self._past = np.stack([self._past[:, 1], actions], axis=1)
        return actions if np.ndim(state) == 2 else actions[0]


def _rows(name: str, values: ArrayLike, width: int) -> Floats:
    rows = np.array(values, dtype=np.float64, ndmin=2)
    if rows.shape[1:] != (width,):
        raise ValueError(f"{name} must have {width} entries, got shape {np.shape(values)}")
    if not np.isfinite(rows).all():
        raise ValueError(f"{name} holds NaN or infinity")
    return rows
