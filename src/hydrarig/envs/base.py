"""One interface over every suite, with exact save and restore."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hydrarig.frames import Frames, SurveyLayout

Vector = NDArray[np.float32]
RawObservation = ArrayLike | Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class EnvSpec:
    observation_shape: tuple[int]
    action_low: Vector  # [A]
    action_high: Vector  # [A]
    episode_length: int  # the most calls to `step` in one episode
    fps: float  # calls to `step` per simulated second

    @property
    def action_shape(self) -> tuple[int]:
        return (len(self.action_low),)


class Step(NamedTuple):
    observation: Vector
    reward: float
    discount: float  # 0 after termination; 1 otherwise, also at a time limit
    done: bool
    success: bool | None  # whether the goal holds now; None in tasks without one


class Outcome(NamedTuple):
    """What one simulator step gives, before repeats and time limits."""

    observation: RawObservation
    reward: float
    terminated: bool = False
    success: bool | None = None
    truncated: bool = False


class Goals(NamedTuple):
    """Where a goal-conditioned task keeps its goals in the full observation."""

    achieved: NDArray[np.intp]
    desired: NDArray[np.intp]
    reward: Callable[[np.ndarray, np.ndarray], np.ndarray]  # achieved, desired [N, G] -> [N]


def flatten(observation: RawObservation) -> Vector:
    """A fresh float32 vector; mappings go in sorted key order."""
    if isinstance(observation, Mapping):
        return np.concatenate([flatten(observation[key]) for key in sorted(observation)])
    return np.array(observation, dtype=np.float32).ravel()


def entries_of(observation: Mapping[str, Any], key: str) -> NDArray[np.intp]:
    """Where `flatten` puts one key's values."""
    start = sum(len(flatten(value)) for name, value in observation.items() if name < key)
    return start + np.arange(len(flatten(observation[key])))


class Env(ABC):
    """A continuous-control task whose episodes depend only on their seed and actions.

    A suite implements `_reset` and `_step`. This class flattens observations, checks, clips and
    repeats actions, enforces the time limit, and restores an episode by replaying it.
    """

    goals: Goals | None = None

    def __init__(
        self,
        *,
        observation: RawObservation,
        action_low: ArrayLike,
        action_high: ArrayLike,
        time_limit: int | None,
        fps: float,
        episode_length: int | None = None,
        action_repeat: int = 1,
        hide: tuple[int | str, ...] = (),
    ) -> None:
        """`observation` is any example of one; `time_limit` and `fps` count simulator steps.

        `episode_length` counts calls to `step` and replaces the time limit. `hide` lists the
        observation's keys, or indices into the flat vector, that a policy may not see.
        """
        if action_repeat < 1:
            raise ValueError(f"action_repeat must be at least 1, got {action_repeat}")
        if episode_length is not None:
            if episode_length < 1:
                raise ValueError(f"episode_length must be at least 1, got {episode_length}")
            time_limit = episode_length * action_repeat
        if time_limit is None:
            raise ValueError("episode_length is required: this task has no time limit of its own")
        low, high = flatten(action_low), flatten(action_high)
        if not np.isfinite([low, high]).all():
            raise ValueError(f"action bounds must be finite, got {low} to {high}")
        self.visible = _visible_entries(observation, hide)
        self._time_limit = time_limit
        self._action_repeat = action_repeat
        self.spec = EnvSpec(
            observation_shape=(len(self.visible),),
            action_low=low,
            action_high=high,
            episode_length=math.ceil(time_limit / action_repeat),
            fps=fps / action_repeat,
        )
        self.seed: int | None = None
        # With the hidden entries: for demonstrators, never for the policy under test.
        self.full_observation = flatten(observation)
        self._actions: list[Vector] = []
        self._done = True

    @abstractmethod
    def _reset(self, seed: int) -> RawObservation:
        """Start the episode of this seed, whatever came before, without touching global RNGs."""

    @abstractmethod
    def _step(self, action: Vector) -> Outcome:
        """Advance one simulator step; `action` is finite and within bounds."""

    @property
    def observation(self) -> Vector:
        return self.full_observation[self.visible]

    @property
    def elapsed(self) -> int:
        """Calls to `step` since the reset."""
        return len(self._actions)

    @property
    def done(self) -> bool:
        """Whether `reset` must come before the next `step`."""
        return self._done

    def reset(self, seed: int) -> Vector:
        self.seed = int(seed)
        self._actions = []
        self._done = False
        self.full_observation = flatten(self._reset(self.seed))
        return self.observation

    def step(self, action: ArrayLike) -> Step:
        if self._done:
            raise RuntimeError("no episode is running: call reset(seed) first")
        action = self.clip(action)
        remaining = self._time_limit - self.elapsed * self._action_repeat
        self._actions.append(action)
        reward = 0.0
        for _ in range(min(self._action_repeat, remaining)):
            outcome = self._step(action.copy())
            reward += float(outcome.reward)
            if outcome.terminated or outcome.truncated:
                break
        self._done = outcome.terminated or outcome.truncated or remaining <= self._action_repeat
        self.full_observation = flatten(outcome.observation)
        discount = 0.0 if outcome.terminated else 1.0
        return Step(self.observation, reward, discount, self._done, outcome.success)

    def clip(self, action: ArrayLike) -> Vector:
        """The action as `step` would apply it."""
        action = np.asarray(action, dtype=np.float32)
        if action.shape != self.spec.action_shape:
            raise ValueError(f"action must have shape {self.spec.action_shape}, got {action.shape}")
        if not np.isfinite(action).all():
            raise ValueError(f"action {action} holds NaN or infinity: has the policy diverged?")
        return np.minimum(np.maximum(action, self.spec.action_low), self.spec.action_high)

    def previous_action(self) -> Vector:
        """The action that holds still at reset, which stands before the episode's first."""
        return self.clip(np.zeros(self.spec.action_shape))

    def expert(self) -> Vector:
        """The scripted demonstrator's action in the present state."""
        raise NotImplementedError(
            "this task has no scripted expert: learn one, by adding `/demonstrator: learned` to "
            "the defaults of its env file or `+demonstrator=learned` to the command"
        )

    @property
    def bounds(self) -> NDArray[np.float32] | None:
        """The world box that holds the scene, [low xyz, high xyz]; None if there is no camera."""
        return None

    def survey(self, layout: SurveyLayout, image_size: int) -> Frames | None:
        """Posed frames of the scene right after `reset`, leaving the episode as it was."""
        return None

    def picture(self, size: int) -> NDArray[np.uint8] | None:
        """The present state as [size, size, 3], for people; None if the task cannot be drawn."""
        return None

    def images(self) -> dict[str, NDArray[np.uint8]]:
        """What each of the robot's cameras sees now, [H, W, 3], for policies trained on images."""
        return {}

    def instruction(self) -> str | None:
        """This episode's task in words, for policies that learn several."""
        return None

    def describe(self) -> dict[str, Any]:
        """Facts about this episode's scene, for reports; never an input to a policy."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        """The seed and the actions since: simulators keep more state than their snapshots hold."""
        actions = np.array(self._actions, dtype=np.float32).reshape(-1, *self.spec.action_shape)
        return {"seed": self.seed, "actions": actions, "digest": self._digest()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state["seed"] is None:
            self.seed, self._actions, self._done = None, [], True
            return
        self.reset(state["seed"])
        for action in state["actions"]:
            if not self._done:
                self.step(action)
        if self._digest() != state["digest"]:
            raise RuntimeError(
                f"replaying episode {self.seed} of {type(self).__name__} gave another observation: "
                "an episode must depend only on its seed and actions"
            )

    def _digest(self) -> str:
        return hashlib.sha256(self.full_observation.tobytes()).hexdigest()


def _visible_entries(observation: RawObservation, hide: tuple[int | str, ...]) -> NDArray[np.intp]:
    size = len(flatten(observation))
    keys = sorted(observation) if isinstance(observation, Mapping) else []
    visible = np.ones(size, dtype=bool)
    for entry in hide:
        if isinstance(observation, Mapping) and entry in keys:
            visible[entries_of(observation, str(entry))] = False
        elif isinstance(entry, int) and 0 <= entry < size:
            visible[entry] = False
        else:
            allowed = f"indices below {size}" + (f" or keys among {keys}" if keys else "")
            raise ValueError(f"hide takes {allowed}, got {entry!r}")
    return np.flatnonzero(visible)
