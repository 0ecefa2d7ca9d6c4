"""Scores on held-out recordings, for data that has no simulator."""

from collections.abc import Sequence

import numpy as np
import torch

from hydrarig.policy.base import CodecPolicy, Policy
from hydrarig.policy.demonstrations import Demonstrations
from hydrarig.policy.observation import Indices
from hydrarig.policy.rollout import Result


def chunk_starts(data: Demonstrations, most: int) -> Indices:
    """Where chunks that do not overlap start, thinned evenly to `most`."""
    starts = np.flatnonzero((np.arange(len(data)) - data.first[data.owner]) % data.horizon == 0)
    return starts[np.linspace(0, len(starts) - 1, min(most, len(starts))).round().astype(int)]


def score_chunks(policy: Policy, data: Demonstrations, steps: Indices) -> list[Result]:
    """Errors are mean absolute, in standard deviations of each action column that varies."""
    episodes, which = np.unique(data.owner[steps], return_inverse=True)
    observation = data.observation(steps, policy.read_scenes(data, episodes.tolist())[which])
    chunks, happened = data.chunks(steps)
    with torch.no_grad():
        guess = np.asarray(policy.predict(observation))
    columns = {"steps": happened.sum(axis=1)}
    if isinstance(policy, CodecPolicy):
        rows = policy.codec.encode(chunks, **observation.boundary(policy.codec))
        columns["tokens"] = np.array([len(row) for row in rows])
        columns["nll"] = policy.surprise(observation, rows)
    for name, actions in (("error", guess), ("hold_error", observation.previous[:, None])):
        columns[name] = (abs(actions - chunks) @ data.column_weights).mean(axis=1, where=happened)
    return [
        {
            "episode": data.ids[data.owner[step]],
            "start": int(step - data.first[data.owner[step]]),
            **{name: values[row].item() for name, values in columns.items()},
        }
        for row, step in enumerate(steps)
    ]


def summarise(results: Sequence[Result], horizon: int) -> dict[str, float]:
    def mean(name: str, weights: list[int] | None = None) -> float:
        return float(np.average([result[name] for result in results], weights=weights))

    steps = [result["steps"] for result in results]
    errors = {"action_error": mean("error", steps), "hold_error": mean("hold_error", steps)}
    return errors | ({"nll_per_action": mean("nll") / horizon} if "nll" in results[0] else {})
