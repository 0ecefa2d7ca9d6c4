"""The values of `range(...)`. Hydra's may include the end, and change when they are sorted."""

import math
from collections.abc import Callable
from fractions import Fraction
from itertools import islice
from typing import Any

from hydra.core.override_parser.types import ChoiceSweep, RangeSweep

_MOST_SORTED = 1_000_000


def length(sweep: RangeSweep) -> float:
    """Counted in the decimals as written, since 0.1 + 3 * 0.1 falls short of 0.4 in binary."""
    numbers: list[Any] = [sweep.start, sweep.stop, sweep.step]
    if not (sweep.step and all(map(math.isfinite, numbers))):
        return math.inf
    start, stop, step = (Fraction(str(number)) for number in numbers)
    return max(0, math.ceil((stop - start) / step))


def values_of(sweep: RangeSweep) -> list[Any]:
    return list(islice(sweep.range(), int(length(sweep))))


def sorting_by_value(sort: Callable[..., Any]) -> Callable[..., Any]:
    """Hydra's function `sort`, given a range's values in place of its ends."""

    def listed(argument: Any) -> Any:
        if not isinstance(argument, RangeSweep):
            return argument
        if length(argument) > _MOST_SORTED:
            raise ValueError(f"the range has more than {_MOST_SORTED} values")
        return ChoiceSweep(tags=argument.tags, list=values_of(argument))

    return lambda *args, **named: sort(
        *map(listed, args), **{name: listed(value) for name, value in named.items()}
    )
