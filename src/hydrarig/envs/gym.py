"""Any Gymnasium env with continuous actions."""

import difflib
import importlib
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium import spaces

from hydrarig.envs.base import Goals, Outcome, RawObservation, Vector, entries_of
from hydrarig.envs.mujoco_camera import MujocoCameraEnv

FALLBACK_FPS = 30


class GymEnv(MujocoCameraEnv):
    """`task` is a registered id, "module:id" to import its registration first, or a factory."""

    def __init__(
        self,
        *,
        task: str | Callable[..., gymnasium.Env],
        env_kwargs: dict[str, Any] | None = None,
        episode_length: int | None = None,
        action_repeat: int = 1,
        hide: tuple[int | str, ...] = (),
    ) -> None:
        if isinstance(task, str):
            self._env, time_limit = _make(task, env_kwargs or {})
        else:
            self._env = task(**env_kwargs or {})
            time_limit = self._env.spec.max_episode_steps if self._env.spec else None
        self._core: Any = self._env.unwrapped
        actions = self._env.action_space
        if not isinstance(actions, spaces.Box) or not np.issubdtype(actions.dtype, np.floating):
            raise ValueError(
                f"{self._core} has the action space {actions}, which is discrete or mixed; "
                "only continuous actions (a Box of floats) are supported"
            )
        self._action_shape = actions.shape
        observation = self._reset(0)
        step_seconds = getattr(self._core, "dt", None)
        fps = 1 / step_seconds if step_seconds else self._env.metadata.get("render_fps")
        super().__init__(
            observation=observation,
            action_low=actions.low,
            action_high=actions.high,
            time_limit=time_limit,
            fps=fps or FALLBACK_FPS,
            episode_length=episode_length,
            action_repeat=action_repeat,
            hide=hide,
        )
        if (
            isinstance(observation, Mapping)
            and isinstance(observation.get("achieved_goal"), np.ndarray)
            and hasattr(self._core, "compute_reward")
        ):
            self.goals = Goals(
                achieved=entries_of(observation, "achieved_goal"),
                desired=entries_of(observation, "desired_goal"),
                reward=lambda *goals: action_repeat * self._core.compute_reward(*goals, {}),
            )
        self._fit_bounds()

    def physics(self) -> tuple[mujoco.MjModel, mujoco.MjData] | None:
        model = getattr(self._core, "model", None)
        return (model, self._core.data) if isinstance(model, mujoco.MjModel) else None

    def _reset(self, seed: int) -> RawObservation:
        return _named(self._env.reset(seed=seed)[0])

    def _step(self, action: Vector) -> Outcome:
        observation, reward, terminated, truncated, info = self._env.step(
            action.reshape(self._action_shape)
        )
        success = info.get("is_success", info.get("success"))
        success = None if success is None else bool(success)
        return Outcome(
            _named(observation), float(reward), bool(terminated), success, bool(truncated)
        )


def _named(observation: Any) -> RawObservation:
    """A Tuple space's parts, which may differ in shape, under keys that keep their order."""
    if isinstance(observation, tuple):
        return {f"{index:04d}": _named(part) for index, part in enumerate(observation)}
    return observation


def _make(task: str, env_kwargs: dict[str, Any]) -> tuple[gymnasium.Env, int | None]:
    """The env without its time limit, and that limit."""
    module, _, name = task.rpartition(":")
    if module:
        importlib.import_module(module)
    if name not in gymnasium.registry:
        nearest = difflib.get_close_matches(name, list(gymnasium.registry), n=10, cutoff=0)
        raise ValueError(
            f"task {name!r} is not one of Gymnasium's {len(gymnasium.registry)} known ids; "
            f"the nearest are {', '.join(nearest)}"
        )
    options = {"disable_env_checker": True, **env_kwargs}
    limit = options.pop("max_episode_steps", gymnasium.spec(name).max_episode_steps)
    return gymnasium.make(name, max_episode_steps=-1, **options), limit
