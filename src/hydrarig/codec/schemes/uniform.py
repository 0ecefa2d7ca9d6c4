"""Each value is one of 256 equal bins of its column's range, as in RT-1 (Brohan et al., 2022)."""

import numpy as np

from hydrarig.codec.arrays import Floats
from hydrarig.codec.schemes.shared.symbols import BinnedScheme
from hydrarig.codec.settings import FitSettings


class Uniform(BinnedScheme):
    options = ("bins",)

    @staticmethod
    def basis(settings: FitSettings, horizon: int) -> Floats:
        return np.eye(horizon)
