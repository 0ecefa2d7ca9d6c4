"""Play whole episodes with a demonstrator, and score them."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hydrarig.envs.base import Env, Vector

# A controller reads what it needs from the env, hidden entries included.
Controller = Callable[[Env], Vector]


class Trajectory(NamedTuple):
    states: NDArray[np.float32]  # [T, S], before each action
    actions: NDArray[np.float32]  # [T, A]
    rewards: NDArray[np.float32]  # [T]
    success: bool | None  # at the last step


def play(
    env: Env,
    controller: Controller,
    *,
    disturbances: NDArray[np.floating] | None = None,
    max_steps: int | None = None,
) -> Trajectory:
    """Run a freshly reset env to the end of its episode, or for `max_steps`.

    `disturbances` [T, A] are added to what is executed but not to what is returned, so that the
    record shows how to recover from errors without teaching them (DART; Laskey et al., 2017).
    """
    states, actions, rewards, success = [], [], [], None
    while not env.done and env.elapsed != max_steps:
        action = env.clip(controller(env))
        states.append(env.observation)
        actions.append(action)
        step = env.step(action if disturbances is None else action + disturbances[env.elapsed])
        rewards.append(step.reward)
        success = step.success
    return Trajectory(np.array(states), np.array(actions), np.array(rewards, np.float32), success)


def score(env: Env, controller: Controller, seeds: Iterable[int]) -> dict[str, float]:
    """The mean `return`, and in tasks with a goal the share of episodes ending in `success`."""
    returns, successes = [], []
    for seed in seeds:
        env.reset(seed)
        trajectory = play(env, controller)
        returns.append(trajectory.rewards.sum(dtype=np.float64))
        if trajectory.success is not None:
            successes.append(trajectory.success)
    scores = {"return": float(np.mean(returns))}
    if successes:
        scores["success"] = sum(successes) / len(returns)
    return scores


def scripted(env: Env) -> Vector:
    return env.expert()


def uniform(rng: np.random.Generator) -> Controller:
    """The random policy."""
    return lambda env: rng.uniform(env.spec.action_low, env.spec.action_high).astype(np.float32)
