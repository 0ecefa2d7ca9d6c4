"""A linear system that costs nothing to step, for trying out the machinery."""

import numpy as np

from hydrarig.envs.base import Env, Outcome, Vector


class DummyEnv(Env):
    """Keep four decaying numbers near zero, with control over the first two."""

    def __init__(
        self,
        *,
        episode_length: int | None = None,
        action_repeat: int = 1,
        hide: tuple[int | str, ...] = (),
    ) -> None:
        self._state = np.zeros(4)
        super().__init__(
            observation=self._state,
            action_low=(-1, -1),
            action_high=(1, 1),
            time_limit=200,
            fps=20,
            episode_length=episode_length,
            action_repeat=action_repeat,
            hide=hide,
        )

    def _reset(self, seed: int) -> np.ndarray:
        self._state = np.random.default_rng(seed).uniform(-0.1, 0.1, 4)
        return self._state

    def _step(self, action: Vector) -> Outcome:
        self._state *= 0.97
        self._state[:2] += 0.15 * action
        cost = self._state @ self._state / 4 + 0.1 * (action @ action) / 2
        return Outcome(self._state, 1 - float(cost))
