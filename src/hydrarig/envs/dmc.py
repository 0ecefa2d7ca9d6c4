"""The DeepMind Control Suite (Tassa et al., 2018)."""

import math
import os
from typing import Any

import mujoco

from hydrarig.envs.base import Outcome, RawObservation, Vector
from hydrarig.envs.mujoco_camera import MujocoCameraEnv


class DmcEnv(MujocoCameraEnv):
    """Any dm_control domain and task; `env_kwargs` go to the task's constructor."""

    def __init__(
        self,
        *,
        domain: str,
        task: str,
        env_kwargs: dict[str, Any] | None = None,
        episode_length: int | None = None,
        action_repeat: int = 1,
        hide: tuple[int | str, ...] = (),
    ) -> None:
        # dm_control looks for a GL library as it is imported, unless told not to.
        os.environ.setdefault("MUJOCO_GL", "off")
        from dm_control import suite

        if (domain, task) not in suite.ALL_TASKS:
            if tasks := suite.TASKS_BY_DOMAIN.get(domain):
                raise ValueError(f"task must be one of {', '.join(tasks)}, got {task!r}")
            domains = ", ".join(sorted(suite.TASKS_BY_DOMAIN))
            raise ValueError(f"domain must be one of {domains}, got {domain!r}")
        # The lqr domain draws its model at random, so construction needs a seed too.
        self._env = suite.load(domain, task, {"random": 0, **(env_kwargs or {})})
        # quadruped/escape asks for a GL context at every reset, to upload its terrain.
        self._env.physics._make_rendering_contexts = lambda: None
        limit, self._env._step_limit = self._env._step_limit, math.inf
        actions = self._env.action_spec()
        super().__init__(
            observation=self._reset(0),
            action_low=actions.minimum,
            action_high=actions.maximum,
            time_limit=math.ceil(limit) if math.isfinite(limit) else None,
            fps=1 / self._env.control_timestep(),
            episode_length=episode_length,
            action_repeat=action_repeat,
            hide=hide,
        )
        self._fit_bounds()

    def physics(self) -> tuple[mujoco.MjModel, mujoco.MjData]:
        return self._env.physics.model.ptr, self._env.physics.data.ptr

    def _reset(self, seed: int) -> RawObservation:
        self._env.task.random.seed(seed)
        return self._env.reset().observation

    def _step(self, action: Vector) -> Outcome:
        step = self._env.step(action)
        return Outcome(step.observation, step.reward, step.discount == 0, truncated=step.last())
