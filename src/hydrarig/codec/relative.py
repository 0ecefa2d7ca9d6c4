"""Whether actions are best stated relative to the one before."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hydrarig.codec.arrays import Flags, Longs

# The most that a position target moves in a step, in its own standard deviations (RMS).
SMOOTH = 0.25
# The furthest that the robot is from its target, in the same measure.
CLOSE = 0.5


def followers(actions: NDArray, states: NDArray) -> Longs:
    """For each column of `actions` [N, D], the column of `states` [N, S] that follows it, or -1.

    Only a position target has one: a torque or a velocity shows in no state, however smooth it is.
    """
    found = np.full(actions.shape[1], -1)
    every = max(1, len(actions) // 20_000)
    for column, values in enumerate(actions[::every].T if states.shape[1] else ()):
        lag = np.square(states[::every] - values[:, None], dtype=np.float64).mean(axis=0)
        if lag.min() < CLOSE**2 * values.var() and len(np.unique(values)) > 2:
            found[column] = lag.argmin()
    return found


def is_relative(episodes: Sequence[NDArray]) -> Flags:
    """For each column of `episodes` [T, D], whether it moves as a position target does: by
    little in a step, and over many values. Switches and saturating commands do neither."""
    actions = np.concatenate(episodes, dtype=np.float64)
    changes = np.concatenate([np.diff(one, axis=0) for one in episodes], dtype=np.float64)
    if not len(changes):
        return np.zeros(actions.shape[1], bool)
    smooth = np.square(changes).mean(axis=0) < SMOOTH**2 * actions.var(axis=0)
    at_limit = ((actions == actions.min(axis=0)) | (actions == actions.max(axis=0))).mean(axis=0)
    return smooth & (at_limit < 0.9)
