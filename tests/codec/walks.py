from functools import cache

import numpy as np

from hydrarig.codec import ActionCodec

SCHEMES = ["bins", "bpe", "set_bpe", "unified_set_bpe", "sparse_set_bpe", "search"]
TOLERANCE = np.array([0.01, 0.02, 0.05, 0.1, 0.01])


def walks(seed, count=6, length=40):
    """Episodes [count, length, 5]: smooth, rough, white noise, two-level and constant."""
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(5, count, length))
    columns = [
        0.01 * noise[0].cumsum(1).cumsum(1),
        0.03 * noise[1].cumsum(1),
        0.08 * noise[2],
        np.where(noise[3].cumsum(1) > 0, 0.9, 0.3),
        np.full((count, length), 7.0),
    ]
    return np.stack(columns, axis=-1).astype(np.float32)


@cache
def fitted(scheme):
    options = {"horizon": 6, "vocab_size": 300, "fit_actions": 2000}
    return ActionCodec.fit(walks(0), scheme=scheme, tolerance=TOLERANCE, **options)


def held_out(count=12, horizon=6):
    episodes = walks(1, count, horizon + 10)
    return episodes[:, 10:], episodes[:, 9]
