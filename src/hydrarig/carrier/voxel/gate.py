"""The CPU kernels of `GatedWriter.fuse`, for when no gradient is wanted.

Two passes over the voxels take the place of some twenty tensor operations.
"""

import numpy as np
from numba import njit

from hydrarig.carrier.geometry import Floats
from hydrarig.carrier.voxel.evidence import DISTANCE, SURFACE, WEIGHT

f32 = np.float32
HIDDEN = 8


@njit(cache=True, error_model="numpy", fastmath={"contract"})
def logits(
    values: Floats, weight: Floats, evidence: Floats, hidden: Floats, out: Floats, direct: Floats
) -> Floats:
    """How much to forget of each voxel, [V], before the sigmoid."""
    result = np.empty_like(weight)
    for v in range(len(weight)):
        colour = f32(0)
        for c in range(2, WEIGHT):
            colour += abs(evidence[c, v] - values[c, v])
        inputs = (
            abs(evidence[DISTANCE, v] - values[DISTANCE, v]),
            colour,
            abs(evidence[SURFACE, v] - values[SURFACE, v]),
            evidence[DISTANCE, v],
            values[DISTANCE, v],
            evidence[WEIGHT, v],
            weight[v] / (f32(0.5) + weight[v]),
            f32(1),
        )
        total = _dot(direct, 0, inputs)
        for unit in range(HIDDEN):
            total += out[unit] * max(_dot(hidden, unit, inputs), f32(0))
        result[v] = total
    return result


@njit(inline="always")
def _dot(m: Floats, r: int, x: tuple[f32, ...]) -> f32:
    near = m[r, 0] * x[0] + m[r, 1] * x[1] + m[r, 2] * x[2] + m[r, 3] * x[3]
    return near + m[r, 4] * x[4] + m[r, 5] * x[5] + m[r, 6] * x[6] + m[r, 7] * x[7]


@njit(cache=True, error_model="numpy")
def blend(
    values: Floats, weight: Floats, evidence: Floats, forget: Floats
) -> tuple[Floats, Floats]:
    """The new values [5, V] and weight [V]."""
    blended, total, share = np.empty_like(values), np.empty_like(weight), np.empty_like(weight)
    for v in range(len(weight)):
        total[v] = weight[v] + evidence[WEIGHT, v] * (f32(1) - weight[v] * forget[v])
        share[v] = evidence[WEIGHT, v] / (total[v] + f32(1e-6))
    for c in range(WEIGHT):
        for v in range(len(weight)):
            blended[c, v] = values[c, v] + share[v] * (evidence[c, v] - values[c, v])
    return blended, total
