"""The binned control points of a least-squares B-spline, as in BEAST (Zhou et al., 2025)."""

from functools import cache

import numpy as np
from scipy.interpolate import BSpline

from hydrarig.codec.arrays import Floats
from hydrarig.codec.schemes.shared.symbols import BinnedScheme
from hydrarig.codec.settings import FitSettings

DEGREE = 3


class Bspline(BinnedScheme):
    options = ("bins", "control_points")

    @staticmethod
    def basis(settings: FitSettings, horizon: int) -> Floats:
        points = settings.control_points or max(DEGREE + 1, settings.horizon // 3)
        return _clamped_basis(horizon, min(points, horizon))


@cache
def _clamped_basis(frames: int, points: int) -> Floats:
    degree = min(DEGREE, points - 1)
    knots = np.pad(np.linspace(0, 1, points - degree + 1), degree, mode="edge")
    return BSpline.design_matrix(np.linspace(0, 1, frames), knots, degree).toarray()
