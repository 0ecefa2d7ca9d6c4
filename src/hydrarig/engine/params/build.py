"""Turns a stage's plain parameters into the objects that its annotations ask for."""

import dataclasses
import inspect
import sys
from collections import abc
from contextlib import suppress
from enum import Enum
from functools import partial
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from hydrarig.engine.disk import Json
from hydrarig.engine.errors import UserError


def locate(dotted: str) -> Any:
    """Import what `package.module.name` names."""
    path, *rest = dotted.split(".")
    found = import_module(path)
    for name in rest:
        path = f"{path}.{name}"
        found = getattr(found, name) if hasattr(found, name) else import_module(path)
    return found


def arguments_for(function: Any, params: Json) -> Json:
    hints = _annotations(function)
    return {name: _convert(value, hints.get(name)) for name, value in params.items()}


def build(config: Json, *, factory: bool = False) -> Any:
    """Instantiate a `_target_` mapping, or return the function that would."""
    if factory:
        locate(config["_target_"])  # now, in case importing it draws random numbers
        # The components inside are made afresh at each call, so that two results share no state.
        return lambda *positional, **given: _prepared(config)(*positional, **given)
    return _prepared(config) if config.get("_partial_") else _prepared(config)()


def _prepared(config: Json) -> Any:
    arguments = dict(config)
    target = locate(arguments.pop("_target_"))
    positional = _convert(arguments.pop("_args_", []), None)
    # Containers are always plain here, which is what Hydra's `_convert_` is used to ask for.
    for name in ("_partial_", "_convert_"):
        arguments.pop(name, None)
    if arguments.pop("_recursive_", True):
        arguments = arguments_for(target, arguments)
    return partial(target, *positional, **arguments)


def _annotations(function: Any) -> Json:
    owner = function
    if dataclasses.is_dataclass(function):
        with suppress(NameError):
            return get_type_hints(function)
    if inspect.isclass(function):
        owner = function.__init__
    scope = getattr(inspect.unwrap(owner), "__globals__", None)
    if scope is None:
        scope = getattr(sys.modules.get(getattr(owner, "__module__", "")), "__dict__", {})
    hints: Json = {}
    # One at a time, because some may name types imported only for type checkers.
    for name, hint in getattr(owner, "__annotations__", {}).items():
        with suppress(NameError, TypeError, AttributeError, SyntaxError):
            hints |= get_type_hints(SimpleNamespace(__annotations__={name: hint}), scope)
    return hints


def _convert(value: Any, hint: Any) -> Any:
    options = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    kinds = {get_origin(option) or option: get_args(option) for option in reversed(options)}
    if isinstance(value, dict):
        if "_target_" in value:
            return build(value, factory=abc.Callable in kinds)
        records: list[Any] = [kind for kind in reversed(kinds) if dataclasses.is_dataclass(kind)]
        if records:
            fitting = (r for r in records if value.keys() <= inspect.signature(r).parameters.keys())
            record = next(fitting, records[0])
            return record(**arguments_for(record, value))
        key, item = kinds.get(dict) or kinds.get(abc.Mapping) or (None, None)
        return {int(k) if key is int else k: _convert(v, item) for k, v in value.items()}
    if isinstance(value, list):
        kind: Any = next(
            (k for k in (list, abc.Sequence, tuple, set, frozenset) if k in kinds), list
        )
        items = [item for item in kinds.get(kind, ()) if item is not ...] or [None]
        converted = [_convert(v, items[i % len(items)]) for i, v in enumerate(value)]
        return converted if kind is abc.Sequence else kind(converted)
    if type(value) is int and float in kinds and int not in kinds:
        return float(value)
    if isinstance(value, str) and Path in kinds and str not in kinds:
        return Path(value).expanduser()
    for kind in kinds:
        if inspect.isclass(kind) and issubclass(kind, Enum) and value is not None:
            for member in kind:
                if value in (member.name, member.value):
                    return member
            raise UserError(f"{value!r} must be one of {', '.join(kind.__members__)}")
    return value
