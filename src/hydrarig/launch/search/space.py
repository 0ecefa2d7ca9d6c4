"""A search space, read from overrides in Hydra's sweep syntax."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep

from hydrarig.engine.disk import Json
from hydrarig.engine.errors import UserError
from hydrarig.launch.compose import Composer
from hydrarig.launch.overrides import alternatives, with_value

_MOST_CHOICES = 100_000
# Off the middle, so that a real interval's example is no whole number.
_EXAMPLE_SHARE = 0.382


@dataclass(frozen=True)
class Interval:
    override: Override
    low: float
    high: float
    log: bool
    whole: bool

    def describe(self) -> Json:
        return {"low": self.low, "high": self.high, "log": self.log, "whole": self.whole}

    def examples(self) -> list[Any]:
        inside = self.low + (self.high - self.low) * _EXAMPLE_SHARE
        return [round(inside) if self.whole else inside]

    def at(self, value: Any) -> Override:
        return with_value(self.override, value)


@dataclass(frozen=True)
class Choice:
    """Its values are positions among the options."""

    options: list[Override]
    ordered: bool  # neighbours are alike, as in a range

    def describe(self) -> Json:
        return {"options": [option.input_line for option in self.options], "ordered": self.ordered}

    def examples(self) -> list[Any]:
        return [len(self.options) // 2] if self.ordered else list(range(len(self.options)))

    def at(self, value: Any) -> Override:
        return self.options[value]


class Space:
    def __init__(self, composer: Composer, overrides: Sequence[Override]) -> None:
        self.overrides = overrides
        self.dimensions = {
            override.get_key_element(): _dimension(composer, override)
            for override in overrides
            if override.is_sweep_override()
        }
        keys = [override.get_key_element() for override in overrides]
        for key in self.dimensions:
            if keys.count(key) > 1:
                raise UserError(f"{key} is searched, so it can be given only once")

    def describe(self) -> Json:
        return {key: dimension.describe() for key, dimension in self.dimensions.items()}

    def at(self, values: Json) -> list[Override]:
        """All the overrides of one point."""
        chosen = {key: self.dimensions[key].at(value) for key, value in values.items()}
        return [chosen.get(override.get_key_element(), override) for override in self.overrides]

    def examples(self) -> Iterator[Json]:
        """One point, and then others that together take every unordered choice."""
        first = {key: dimension.examples()[0] for key, dimension in self.dimensions.items()}
        yield first
        for key, dimension in self.dimensions.items():
            yield from (first | {key: value} for value in dimension.examples()[1:])


def _dimension(composer: Composer, override: Override) -> Interval | Choice:
    line, sweep = override.input_line, override.value()
    tags: set[str] = getattr(sweep, "tags", set())
    if not isinstance(sweep, IntervalSweep) or override.is_hydra_override():
        if tags:
            raise UserError(
                f"{line}: only an interval takes a tag, as tag(log,int(interval(1,64)))"
            )
        if len(options := alternatives(composer, override, _MOST_CHOICES)) > _MOST_CHOICES:
            raise UserError(f"{line} has more than {_MOST_CHOICES} values; use an interval")
        if isinstance(sweep, RangeSweep) and not sweep.shuffle:
            return Choice(options, ordered=True)
        return Choice(sorted(options, key=lambda option: str(option.input_line)), ordered=False)
    if tags - {"log"}:
        raise UserError(f"{line}: the only tag is log")
    low, high = sweep.start, sweep.end
    assert low is not None and high is not None
    if not (math.isfinite(high - low) and low <= high):
        raise UserError(f"{line}: an interval needs finite ends, the lower one first")
    if tags and low <= 0:
        raise UserError(f"{line}: a log interval must lie above 0")
    return Interval(override, low, high, bool(tags), isinstance(low, int))
