"""An env of your own, with the expert that demonstrates in it."""

import numpy as np

from hydrarig.envs.base import Env, Outcome


class Dock(Env):
    """Drive a point to a dock. The state is both places, and an action is a velocity."""

    def __init__(self):
        super().__init__(
            observation=np.zeros(4), action_low=[-1, -1], action_high=[1, 1], time_limit=30, fps=10
        )

    def _reset(self, seed):
        self.place, self.dock = np.random.default_rng(seed).uniform(-1, 1, (2, 2))
        return np.r_[self.place, self.dock]

    def _step(self, action):
        self.place = self.place + 0.15 * action
        distance = np.linalg.norm(self.dock - self.place)
        return Outcome(np.r_[self.place, self.dock], -distance, success=distance < 0.1)

    def expert(self):
        return 2 * (self.dock - self.place)
