"""Reads command-line overrides, and expands sweeps into points."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, product
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import (
    Glob,
    Override,
    Quote,
    QuotedString,
    Transformer,
    ValueType,
)
from hydra.errors import HydraException

from hydrarig.engine.errors import UserError, allowed
from hydrarig.launch.compose import Composer

_STRUCTURED = re.compile(r"""['"\[{]|.*\$\{|\w+\(.*\)$""")


def parse_overrides(lines: Iterable[str]) -> list[Override]:
    parser = OverridesParser.create()
    return [_parse(parser, line) for line in lines]


def quote(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _parse(parser: OverridesParser, line: str) -> Override:
    key, equals, value = line.partition("=")
    quoted = ",".join(map(quote, value.split(",")))
    readings = [line]
    if key.lstrip("+").startswith("use.") and value != "null" and not _STRUCTURED.match(value):
        # Any stage can be named, and a key such as 0123e4 must not become a number.
        readings = [f"++{key.lstrip('+')}={quoted}"]
    elif not equals and not line.startswith("~"):
        raise UserError(f"{line} is neither a verb nor an override like key=value; see --help")
    elif not _STRUCTURED.match(value):
        # Paths hold characters that Hydra's grammar wants quoted, such as ~, brackets and accents.
        readings.append(f"{key}={quoted}")
    for reading in readings:
        try:
            return parser.parse_overrides([reading])[0]
        except HydraException as error:
            problem = str(error).splitlines()
    reason = problem[0] if len(problem) < 3 else problem[1]
    raise UserError(f"cannot read {line}: {reason}\nFor plain text, write \"{key}='...'\".")


def with_value(override: Override, value: Any) -> Override:
    line = f"{override.get_key_element()}={Transformer.str(value)}"
    return replace(override, value_type=ValueType.ELEMENT, _value=value, input_line=line)


def alternatives(composer: Composer, override: Override, limit: int) -> list[Override]:
    """One override for each value of a sweep, up to one more than `limit`."""
    if not override.is_sweep_override():
        return [override]
    line = override.input_line
    sweep: Any = override.value()
    if override.is_hydra_override():
        raise UserError(f"{line}: Hydra's own settings cannot be swept")
    if override.is_interval_sweep():
        raise UserError(f"{line} is continuous: use range(...), or add hydra/sweeper=optuna")
    values: Iterable[Any]
    if isinstance(sweep, Glob):
        values = sweep.filter(composer.options(override.key_or_group))
    elif override.is_range_sweep() and (
        not sweep.step or (sweep.stop - sweep.start) / sweep.step > limit
    ):
        raise too_many(limit)
    else:
        values = override.sweep_iterator()
    if not (chosen := [with_value(override, value) for value in islice(values, limit + 1)]):
        raise UserError(f"{line} has no values")
    return chosen


def last_of_each(overrides: Iterable[Override]) -> list[Override]:
    """Where two overrides set one key, the later wins, so that a command can narrow a preset."""
    kept: dict[str | None, Override] = {}
    for override in overrides:
        # Several presets can be added at once, as +experiment=a +experiment=b.
        adds_preset = override.is_add() and override.key_or_group == "experiment"
        identity = override.input_line if adds_preset else override.get_key_element()
        kept.pop(identity, None)
        kept[identity] = override
    return list(kept.values())


def expand(
    composer: Composer, overrides: Sequence[Override], zipped: Sequence[Any], limit: int
) -> Iterator[list[Override]]:
    """The grid, last override fastest. Keys listed together in `zipped` advance together."""
    axes = [[[one] for one in alternatives(composer, o, limit)] for o in overrides]
    position = {override.key_or_group: place for place, override in enumerate(overrides)}
    groups = [zipped] if zipped and all(isinstance(key, str) for key in zipped) else zipped
    for group in groups:
        for key in group:
            if key not in position:
                problem = "is not swept, or is zipped twice"
                raise UserError(
                    f"hydra.sweeper.zip has {key}, which {problem}. {allowed(key, position)}"
                )
        places = sorted(position.pop(key) for key in dict.fromkeys(group))
        lengths = {overrides[place].key_or_group: len(axes[place]) for place in places}
        if len(set(lengths.values())) > 1:
            counts = ", ".join(f"{key} has {length}" for key, length in lengths.items())
            raise UserError(f"zipped sweeps must be equally long, but {counts}")
        joined = [[one for (one,) in row] for row in zip(*(axes[place] for place in places))]
        for place in places:
            axes[place] = joined if place == places[0] else [[]]
    if math.prod(map(len, axes)) > limit:
        raise too_many(limit)
    return ([one for part in row for one in part] for row in product(*axes))


def too_many(limit: int) -> UserError:
    return UserError(f"the grid has more than {limit} points, the limit hydra.sweeper.max_points")
