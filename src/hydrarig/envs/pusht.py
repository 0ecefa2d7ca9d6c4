"""Push-T (Florence et al., 2021; Chi et al., 2023): push a T-shaped block onto its outline."""

import numpy as np
from gym_pusht.envs import PushTEnv
from numpy.typing import NDArray
from PIL import Image

from hydrarig.envs.base import Env, Outcome, RawObservation, Vector

KEYPOINTS = "environment_state_agent_pos"


class PushT(Env):
    """The state is the pusher's place, then the block's eight corners; an action is the pusher's
    target. All are in pixels of a 512 x 512 table."""

    def __init__(
        self,
        *,
        episode_length: int | None = None,
        action_repeat: int = 1,
        hide: tuple[int | str, ...] = (),
    ) -> None:
        self._env = PushTEnv(obs_type=KEYPOINTS)
        super().__init__(
            observation=self._reset(0),
            action_low=self._env.action_space.low,
            action_high=self._env.action_space.high,
            time_limit=300,
            fps=self._env.control_hz,
            episode_length=episode_length,
            action_repeat=action_repeat,
            hide=hide,
        )

    def _reset(self, seed: int) -> RawObservation:
        return self._env.reset(seed=seed)[0]

    def _step(self, action: Vector) -> Outcome:
        observation, reward, solved, *_ = self._env.step(action.astype(np.float64))
        return Outcome(observation, float(reward), bool(solved), bool(solved))

    def previous_action(self) -> Vector:
        return self.clip(self.full_observation[:2])

    def images(self) -> dict[str, NDArray[np.uint8]]:
        # The public `render` marks the last action, which the demonstrations' images lack.
        self._env.obs_type = "pixels"
        pixels = self._env.get_obs()
        self._env.obs_type = KEYPOINTS
        return {"pixels": pixels}

    def picture(self, size: int) -> NDArray[np.uint8]:
        return np.asarray(Image.fromarray(self.images()["pixels"]).resize((size, size)))
