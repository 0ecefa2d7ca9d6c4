"""Meta-World's push as a user would add it: an `Env` with an expert, and no policy settings."""

import warnings

import numpy as np
from metaworld.envs import SawyerPushEnvV3
from metaworld.policies import SawyerPushV3Policy

from hydrarig.envs.base import Env, Outcome


class Push(Env):
    """An episode has 200 steps, and ends once the puck is at the goal."""

    def __init__(self):
        self.sim, self.script = SawyerPushEnvV3(), SawyerPushV3Policy()
        # What Meta-World's own goal-observable envs set: a visible goal, drawn anew at each reset.
        self.sim._partially_observable = self.sim._freeze_rand_vec = False
        self.sim._set_task_called = self.sim.seeded_rand_vec = True
        self.sim.__dict__.pop("sawyer_observation_space", None)
        ones = np.ones(4)
        super().__init__(
            observation=self._reset(0), action_low=-ones, action_high=ones, time_limit=200, fps=80
        )

    def _reset(self, seed):
        self.sim.seed(seed)
        return self.sim.reset()[0]

    def _step(self, action):
        observation, reward, _, _, info = self.sim.step(action)
        return Outcome(observation, reward, bool(info["success"]), bool(info["success"]))

    def expert(self):
        with warnings.catch_warnings(action="ignore"):  # that its gains saturate
            return self.script.get_action(self.full_observation.astype(float))
