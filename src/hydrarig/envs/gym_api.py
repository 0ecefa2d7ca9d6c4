"""The other direction: hydrarig's own tasks as Gymnasium envs."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from hydrarig.envs.base import Env, Vector
from hydrarig.envs.tabletop.pick import Pick
from hydrarig.envs.tabletop.reach import Reach

PICTURE_SIZE = 256


class AsGymnasium(gymnasium.Env):
    def __init__(self, env: Env, render_mode: str | None = None) -> None:
        self.task = env
        self.render_mode = render_mode
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": round(env.spec.fps)}
        self.observation_space = spaces.Box(-np.inf, np.inf, env.spec.observation_shape)
        self.action_space = spaces.Box(env.spec.action_low, env.spec.action_high)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Vector, dict[str, Any]]:
        super().reset(seed=seed)
        return self.task.reset(int(self.np_random.integers(2**32)) if seed is None else seed), {}

    def step(self, action: Vector) -> tuple[Vector, float, bool, bool, dict[str, Any]]:
        step = self.task.step(action)
        terminated = step.discount == 0
        info = {} if step.success is None else {"is_success": step.success}
        return step.observation, step.reward, terminated, step.done and not terminated, info

    def render(self) -> Any:
        return self.task.picture(PICTURE_SIZE) if self.render_mode else None


def reach(render_mode: str | None = None, **options: Any) -> AsGymnasium:
    return AsGymnasium(Reach(**options), render_mode)


def pick(render_mode: str | None = None, **options: Any) -> AsGymnasium:
    return AsGymnasium(Pick(**options), render_mode)
