"""Reads command-line overrides, and expands sweeps into points."""

import math
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice, product
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import (
    ChoiceSweep,
    Glob,
    Override,
    Quote,
    QuotedString,
    Transformer,
    ValueType,
)
from hydra.errors import HydraException

from hydrarig.engine.errors import UserError, allowed
from hydrarig.launch import ranges
from hydrarig.launch.compose import Composer

_STRUCTURED = re.compile(r"""['"\[{]|.*\$\{|\w+\(.*\)$""")
# In a list, a mapping or a call: a quoted or interpolated item, a key, or a bare item.
_ITEM = re.compile(r"""'[^']*'|"[^"]*"|\$\{.*\}|\w+\(|(?<=[{,])\s*\w+\s*:|([^\[\]{}(),'"]+)""")


@cache
def _parser() -> OverridesParser:
    parser = OverridesParser.create()
    functions = parser.functions.functions
    functions["sort"] = ranges.sorting_by_value(functions["sort"])
    return parser


def parse_overrides(lines: Iterable[str]) -> list[Override]:
    return [_parse(line) for line in lines]


def quote(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _parse(line: str) -> Override:
    if "=" not in line and not line.startswith("~"):
        raise UserError(f"{line} is neither a verb nor an override like key=value; see --help")
    problems = []
    for reading in _readings(line):
        try:
            return _parser().parse_overrides([reading])[0]
        except HydraException as error:
            problems.append(str(error).splitlines())
    reason = problems[-1][0] if len(problems[-1]) < 3 else problems[-1][1]
    key, _, value = line.partition("=")
    form = "['...','...']" if value.startswith("[") else "'...'"
    raise UserError(f'cannot read {line}: {reason}\nFor plain text, write "{key}={form}".')


def _readings(line: str) -> Iterator[str]:
    key, _, value = line.partition("=")
    if key.lstrip("+").startswith("use.") and value != "null" and not _STRUCTURED.match(value):
        # Any stage can be named, and a key such as 0123e4 must not become a number.
        yield f"++{key.lstrip('+')}={','.join(map(quote, value.split(',')))}"
        return
    yield line
    # Paths and names hold characters that Hydra's grammar wants quoted: ~, brackets, accents.
    if _STRUCTURED.match(value):
        yield f"{key}={_ITEM.sub(lambda item: _readable(item[1]) if item[1] else item[0], value)}"
    else:
        yield f"{key}={','.join(map(_readable, value.split(',')))}"


def _readable(item: str) -> str:
    """Quoted only if it has to be, so that a number beside an accent stays a number."""
    try:
        _parser().parse_overrides([f"key={item}"])
    except HydraException:
        return quote(item.strip())
    return item


def unswept(overrides: Iterable[Override]) -> list[Override]:
    return last_of_each(override for override in overrides if not override.is_sweep_override())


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
    elif override.is_range_sweep():
        if ranges.length(sweep) > limit:
            raise too_many(limit)
        values = ranges.values_of(sweep)
        values = random.sample(values, len(values)) if sweep.shuffle else values
    else:
        values = override.sweep_iterator()
    if not (chosen := [with_value(override, value) for value in islice(values, limit + 1)]):
        raise UserError(f"{line} has no values")
    return chosen


def last_of_each(overrides: Iterable[Override]) -> list[Override]:
    """Where two overrides set one key, the later wins, unless it is a mapping, which merges."""
    kept: list[Override] = []
    for override in overrides:
        if not _merges(override):
            kept = [earlier for earlier in kept if _identity(earlier) != _identity(override)]
        kept.append(override)
    return kept


def with_params(params: dict[str, Any] | None, overrides: list[Override]) -> list[Override]:
    """The sweep kept in `hydra.sweeper.params`, less the keys by which the command narrows it."""
    given = set(map(_identity, overrides))
    kept = parse_overrides(f"{key}={value}" for key, value in (params or {}).items())
    return [one for one in kept if _identity(one) not in given] + last_of_each(overrides)


def _identity(override: Override) -> str | None:
    # Of +experiment=a +experiment=b, neither may be dropped silently.
    adds_preset = override.is_add() and override.key_or_group == "experiment"
    return override.input_line if adds_preset else override.get_key_element()


def _merges(override: Override) -> bool:
    value = override.value()
    values = value.list if isinstance(value, ChoiceSweep) else [value]
    return any(isinstance(one, dict) for one in values)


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
