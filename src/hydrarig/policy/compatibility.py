"""Whether imported demonstrations mean by their columns what an env means.

Columns rarely have names on both sides, so behaviour is compared. The demonstrations' opening
actions are played in the env, and a Gaussian is fitted to the (state, action, change of state) that
result. Data in another order or other units breaks the ties between those: a hand no longer moves
towards its target, or a block's corners no longer make a block.
"""

import numpy as np

from hydrarig.envs.base import Env
from hydrarig.envs.seeds import STREAMS, episode_seed
from hydrarig.policy.demonstrations import Demonstrations
from hydrarig.policy.observation import Floats

EPISODES, STEPS = 128, 6
SLACK = 1e-3  # of each column's variance: no tie is trusted more closely
LIMIT = 8.0  # the data may fit this many times worse than the env's own steps do
OUTSIDE = 0.2  # the share of a column's actions that may lie clearly beyond the env's limits
REMEDY = "Reorder them with data.states and data.actions, or set policy.check_columns=false"


def require_widths(data: Demonstrations, env: Env) -> None:
    widths = data.actions.shape[1], data.states.shape[1]
    if widths[0] != env.spec.action_shape[0]:
        raise ValueError(
            f"the data has {widths[0]} action columns, but the env takes "
            f"{env.spec.action_shape[0]}: choose them with data.actions"
        )
    if widths[1] not in (0, len(env.visible), len(env.full_observation)):
        raise ValueError(
            f"the data has {widths[1]} state columns, but the env gives {len(env.visible)}: "
            "choose them with data.states, or withhold the env's others with env.hide"
        )


def require_same_columns(data: Demonstrations, env: Env) -> None:
    low, high = env.spec.action_low, env.spec.action_high
    outside = (abs(data.actions - (low + high) / 2) > 0.6 * (high - low)).mean(axis=0)
    if outside.max() > OUTSIDE:
        column = outside.argmax()
        raise ValueError(
            f"action column {column} of the data spans {data.actions[:, column].min():g} to "
            f"{data.actions[:, column].max():g}, but the env takes {low[column]:g} to "
            f"{high[column]:g}: are its order and units the env's? {REMEDY}"
        )
    episodes = [np.arange(a, min(a + STEPS, b)) for a, b in zip(data.first, data.last) if a < b]
    if not (episodes and data.states.shape[1]):
        return
    steps = np.concatenate(episodes[:EPISODES])
    states, actions = data.states, data.actions.clip(low, high)
    recorded = np.hstack([states[steps], actions[steps], states[steps + 1] - states[steps]])
    openings = [actions[episodes[index % len(episodes)]] for index in range(EPISODES)]
    played = [_replay(env, index, one, states.shape[1]) for index, one in enumerate(openings)]
    fitted, control = (np.concatenate(played[half::2]) for half in (0, 1))

    scale = np.concatenate([fitted, recorded]).std(axis=0)
    scale = np.where(scale > 1e-6 * (1 + abs(fitted.mean(axis=0))), scale, np.inf)
    precision = np.linalg.inv(np.cov((fitted / scale).T) + SLACK * np.eye(len(scale)))

    def misfit(rows: Floats) -> Floats:
        """Each column's part in the squared Mahalanobis distance, [N, 2 S + D]."""
        centred = (rows - fitted.mean(axis=0)) / scale
        return centred * (centred @ precision)

    parts = misfit(recorded)
    if np.median(parts.sum(axis=1)) > LIMIT * max(np.median(misfit(control).sum(axis=1)), 1):
        names = [f"state {index}" for index in range(states.shape[1])]
        names += [f"action {index}" for index in range(actions.shape[1])] + names
        worst = list(dict.fromkeys(names[at] for at in np.argsort(-parts.mean(axis=0))))
        raise ValueError(
            "the data's columns do not behave as the env's do when it plays the same actions, "
            f"least of all {', '.join(worst[:4])}: are their order and units the env's? {REMEDY}"
        )


def _replay(env: Env, index: int, actions: Floats, width: int) -> Floats:
    env.reset(episode_seed("record", index, STREAMS - 1))
    entries = slice(None) if width == len(env.full_observation) else env.visible
    rows = []
    for action in actions:
        if not env.done:
            before = env.full_observation[entries]
            env.step(action)
            rows.append(np.r_[before, action, env.full_observation[entries] - before])
    return np.array(rows, np.float64)
