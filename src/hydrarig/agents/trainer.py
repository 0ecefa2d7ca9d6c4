"""Off-policy learning, one env step at a time."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hydrarig import ranges
from hydrarig.agents.base import Agent
from hydrarig.agents.replay import Replay
from hydrarig.envs import play
from hydrarig.envs.base import Env
from hydrarig.envs.seeds import EPISODES, episode_seed


@dataclass(frozen=True, kw_only=True)
class AgentSettings:
    steps: int
    random_steps: int = 500
    max_steps: int | None = None
    updates_per_step: int = 1
    capacity: int = 1_000_000
    hindsight: float = 0.8
    evaluate_every: int = 2000
    evaluation_episodes: int = 10

    def __post_init__(self) -> None:
        ranges.at_least(self, 1, *(n for n in vars(self) if n not in ("random_steps", "hindsight")))
        ranges.at_least(self, 0, "random_steps")
        ranges.between(self, 0, 1, "hindsight")


class Trainer:
    def __init__(self, env: Env, agent: Agent, settings: AgentSettings, seed: int) -> None:
        self.env, self.agent, self._settings, self._seed = env, agent, settings, seed
        self.replay = Replay(
            min(settings.capacity, settings.steps),
            len(env.full_observation),
            *env.spec.action_shape,
            seed=seed,
            goals=env.goals,
            hindsight=settings.hindsight,
        )
        self._rng = np.random.default_rng([seed, 1])
        self._steps, self._episodes, self._return = 0, 0, 0.0

    def step(self) -> dict[str, float] | None:
        """Act once and learn. Returns the episode's log if that ended it."""
        env, settings = self.env, self._settings
        if env.done or env.elapsed == settings.max_steps:
            env.reset(episode_seed("agent", self._episodes % EPISODES, self._seed))
            self.replay.start(env.full_observation)
            self._episodes, self._return = self._episodes + 1, 0.0
        learning = self._steps >= settings.random_steps
        if learning:
            action = env.clip(self.agent.act(env.full_observation, explore=True))
        else:
            action = play.uniform(self._rng)(env)
        _, reward, discount, done, success = env.step(action)
        done = done or env.elapsed == settings.max_steps
        self.replay.add(action, reward, discount, done, env.full_observation)
        self._steps += 1
        self._return += reward
        report: Mapping[str, Any] = {}
        for _ in range(settings.updates_per_step * learning):
            report = self.agent.update(self.replay)
        if not done:
            return None
        log = {"episode_return": self._return, "episode_length": env.elapsed}
        if success is not None:
            log["episode_success"] = float(success)
        return log | {name: float(value) for name, value in report.items()}

    def state_dict(self) -> dict[str, Any]:
        return {
            "env": self.env.state_dict(),
            "agent": self.agent.state_dict(),
            "replay": self.replay.state_dict(),
            "rng": self._rng.bit_generator.state,
            "progress": [self._steps, self._episodes, self._return],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.env.load_state_dict(state["env"])
        self.agent.load_state_dict(state["agent"])
        self.replay.load_state_dict(state["replay"])
        self._rng.bit_generator.state = state["rng"]
        self._steps, self._episodes, self._return = state["progress"]
