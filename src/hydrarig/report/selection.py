"""Choosing runs by id and by filter, and finding the settings that tell them apart."""

import json
import operator
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

from hydrarig.engine.errors import UserError
from hydrarig.engine.store.runs import Run

_FILTER = re.compile(r"\+*([^=<>!]+)(!=|<=|>=|=|<|>)(.*)", re.DOTALL)
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_OWN_FIELDS = ("id", "status", "created")


def value_of(run: Run, name: str) -> Any:
    """A setting, a metric, `id`, `status` or `created`; None where the run has none."""
    if name in _OWN_FIELDS:
        return run.status if name == "status" else run.record[name]
    return run.settings[name] if name in run.settings else run.metrics.get(name)


def require_known(runs: Sequence[Run], name: str) -> None:
    if (
        runs
        and name not in _OWN_FIELDS
        and not any(name in r.settings or name in r.metrics for r in runs)
    ):
        close = get_close_matches(name, {*runs[-1].settings, *runs[-1].metrics}, n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise UserError(f"no run has a setting or metric called {name}.{hint}")


def select(runs: Sequence[Run], terms: Sequence[str]) -> list[Run]:
    """The runs that match any id prefix among `terms`, and every filter such as `seed=0,1`."""
    prefixes = tuple(term for term in terms if not _FILTER.fullmatch(term))
    for prefix in prefixes:
        if not any(run.name.startswith(prefix) for run in runs):
            raise UserError(f"no run has an id that starts with {prefix}; see hydrarig ls")
    tests = [_test(runs, *match.groups()) for match in map(_FILTER.fullmatch, terms) if match]
    named = [run for run in runs if run.name.startswith(prefixes or "")]
    return [run for run in named if all(test(run) for test in tests)]


def _test(runs: Sequence[Run], name: str, relation: str, text: str) -> Callable[[Run], bool]:
    require_known(runs, name)
    if relation in _ORDERS:
        if not isinstance(bound := _literal(text), int | float):
            raise UserError(f"{name}{relation} needs a number, got {text}")
        holds = _ORDERS[relation]
        return lambda run: isinstance(v := value_of(run, name), int | float) and holds(v, bound)
    words = [text, *text.split(",")]
    wanted = [*words, *map(_literal, words)]
    return lambda run: (value_of(run, name) in wanted) == (relation == "=")


def _literal(text: str) -> Any:
    for parse in (json.loads, float):
        with suppress(ValueError):
            return parse(text)
    return text


def distinguishing(runs: Sequence[Run]) -> list[str]:
    """The settings that differ between runs, less those that only follow from the others.

    Choosing another `env` changes dozens of values; it takes one column to say so.
    """
    if not runs:
        return []
    first = runs[0].settings
    differing: dict[str, None] = {}
    expected = dict(first)
    for run in runs:
        # Most runs differ from the first only in known ways, which one comparison confirms.
        expected.update({name: run.settings.get(name) for name in differing})
        if run.settings != expected:
            names = first | run.settings
            differing |= {name: None for name in names if first.get(name) != run.settings.get(name)}
    lines = dict.fromkeys(line for run in runs for line in run.overrides)
    typed = dict.fromkeys(line.partition("=")[0].lstrip("+~") for line in lines)
    chosen = [name for name in typed if name in differing]
    identities: list[Any] = [repr([run.settings.get(name) for name in chosen]) for run in runs]
    for name in sorted(differing.keys() - chosen, key=lambda name: (name.count("."), name)):
        if (groups := len(set(identities))) == len(runs):
            break
        refined = [(known, repr(run.settings.get(name))) for known, run in zip(identities, runs)]
        if len(set(refined)) > groups:
            chosen.append(name)
            identities = refined
    return chosen
