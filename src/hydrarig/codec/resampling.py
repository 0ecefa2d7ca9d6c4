"""Changing a trajectory's rate. The codec never does this by itself, as it voids the tolerance."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hydrarig.codec.arrays import Floats, finite
from hydrarig.codec.profile import Component, Profile
from hydrarig.codec.quantise import rotations

OVERSHOOT = 0.05  # of a column's span


@dataclass(frozen=True)
class Resampled:
    """`actions` [T', D], and each column's error [D] once they are resampled back.

    A rotation's columns share its geodesic error.
    """

    actions: Floats
    max_error: Floats
    rms_error: Floats


def resample(
    actions: ArrayLike, fps: float, target_fps: float, profile: Profile | None = None
) -> Resampled:
    """Positions [T, D] at `fps` as round(T * target_fps / fps) frames, first and last kept.

    Columns follow natural cubic splines, or monotone ones where those would overshoot. The
    profile's rotations follow rotation splines; its order-0 and all two-level columns are held.
    """
    source = finite("actions", actions, ("step", "column"), None).astype(np.float64)
    if not (0 < fps < np.inf and 0 < target_fps < np.inf):
        raise ValueError(f"fps and target_fps must be positive, got {fps} and {target_fps}")
    if not source.size:
        raise ValueError("actions are empty")
    profile = profile or Profile()
    profile.check_width(source.shape[1])
    if any(part.input_order for part in profile.components):
        raise ValueError("resample takes positions, but the profile has an input_order above 0")
    result = _interpolate(source, max(1, round(len(source) * target_fps / fps)), profile)
    back = _interpolate(result, len(source), profile)
    error = np.abs(back - source)
    for part in profile.components:
        if part.rotates:
            turn = _rotation(back, part).inv() * _rotation(source, part)
            error[:, part.columns] = turn.magnitude()[:, None]
    return Resampled(result, error.max(axis=0), np.sqrt(np.square(error).mean(axis=0)))


def _rotation(actions: Floats, part: Component) -> Any:
    return rotations.to_rotation(actions[:, part.columns] * part.scale, part.space)


def _interpolate(actions: Floats, frames: int, profile: Profile) -> Floats:
    from scipy.interpolate import CubicSpline, PchipInterpolator
    from scipy.spatial.transform import RotationSpline

    knots, times = np.arange(len(actions)), np.linspace(0, len(actions) - 1, frames)
    held = actions[np.floor(times + 1e-9).astype(int)]
    if len(actions) in (1, frames):
        return held
    low, high = actions.min(axis=0), actions.max(axis=0)
    result = CubicSpline(knots, actions, bc_type="natural")(times)
    overshoots = np.maximum(result - high, low - result).max(axis=0) > OVERSHOOT * (high - low)
    result = np.where(overshoots, PchipInterpolator(knots, actions)(times), result)
    stepped = ((actions == low) | (actions == high)).all(axis=0) & (len(actions) > 2)
    result = np.where(stepped, held, result)
    for part in profile.components:
        columns = list(part.columns)
        if part.rotates:
            poses = RotationSpline(knots, _rotation(actions, part))(times).as_quat()
            result[:, columns] = rotations.from_quaternions(poses, part.space) / part.scale
        elif part.order == 0:
            result[:, columns] = held[:, columns]
    return result
