"""Range checks for settings. Each message starts with the field's name, so that a launch can name
the config key. A field may hold one number, several, or None, which passes."""

import math
from collections.abc import Callable, Iterable

import numpy as np


def at_least(settings: object, least: float, *names: str) -> None:
    _require(settings, names, lambda number: number >= least, f"at least {least}")


def positive(settings: object, *names: str) -> None:
    _require(settings, names, lambda number: 0 < number < math.inf, "positive")


def between(settings: object, least: float, most: float, *names: str) -> None:
    _require(settings, names, lambda n: least <= n <= most, f"between {least} and {most}")


def _require(
    settings: object, names: Iterable[str], holds: Callable[[float], bool], wanted: str
) -> None:
    for name in names:
        value = getattr(settings, name)
        if value is not None and not all(map(holds, np.ravel(value).tolist())):
            raise ValueError(f"{name} must be {wanted}, got {value}")
