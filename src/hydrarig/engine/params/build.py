"""Turns a stage's plain parameters into the objects that its annotations ask for."""

import dataclasses
import inspect
import re
import sys
from collections import abc
from contextlib import suppress
from enum import Enum
from functools import partial
from importlib import import_module
from itertools import chain
from pathlib import Path
from types import SimpleNamespace, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from hydrarig.engine.disk import Json
from hydrarig.engine.errors import UserError

OF_THE_CALL = ("_target_", "_args_", "_partial_")
OF_THE_ARGUMENTS: dict[str, list[Any]] = {
    "_recursive_": [True, False],
    "_convert_": ["none", "partial", "object", "all"],
}
_CONFIG_HINT = re.compile(r"\b(Dict|List)Config\b")


def locate(dotted: str) -> Any:
    """Import what `package.module.name` names."""
    path, *rest = dotted.split(".")
    found = import_module(path)
    for name in rest:
        path = f"{path}.{name}"
        found = getattr(found, name) if hasattr(found, name) else import_module(path)
    return found


def seed_of(params: Json) -> int:
    """The shallowest parameter named `seed`, or 0: the config's own seed is not in the key."""
    level: list[Any] = [params]
    while level:
        mappings = [value for value in level if isinstance(value, dict)]
        for mapping in mappings:
            if isinstance(seed := mapping.get("seed"), int):
                return seed
        lists = (value for value in level if isinstance(value, list))
        level = [*(v for mapping in mappings for v in mapping.values()), *chain(*lists)]
    return 0


def arguments_for(function: Any, params: Json) -> Json:
    """`params` may hold Hydra's `_recursive_` and `_convert_`."""
    hints, recursive = _annotations(function), params.get("_recursive_", True)
    # Containers are plain unless asked for, or meant for `hydra.utils.instantiate` later on.
    as_config = params.get("_convert_", "all" if recursive else "none") == "none"
    return {
        name: _convert(value, hints.get(name), recursive, as_config)
        for name, value in params.items()
        if name not in OF_THE_ARGUMENTS
    }


def build(config: Json, *, factory: bool = False) -> Any:
    """Instantiate a `_target_` mapping, or return the function that would."""
    if factory:
        locate(config["_target_"])  # now, in case importing it draws random numbers
        # The components inside are made afresh at each call, so that two results share no state.
        return lambda *positional, **given: _prepared(config)(*positional, **given)
    return _prepared(config) if config.get("_partial_") else _prepared(config)()


def _prepared(config: Json) -> Any:
    target = locate(config["_target_"])
    rules = {name: config[name] for name in OF_THE_ARGUMENTS if name in config}
    numbered = {str(place): value for place, value in enumerate(config.get("_args_", []))}
    positional = arguments_for(None, rules | numbered)
    named = {name: value for name, value in config.items() if name not in OF_THE_CALL}
    return partial(target, *positional.values(), **arguments_for(target, named))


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
        if isinstance(hint, str) and _CONFIG_HINT.search(hint):
            hints[name] = locate("omegaconf.Container")
        with suppress(NameError, TypeError, AttributeError, SyntaxError):
            hints |= get_type_hints(SimpleNamespace(__annotations__={name: hint}), scope)
    return hints


def require_member(kind: str, given: Any) -> None:
    """Raise UserError if `kind` names an Enum that has no such member."""
    with suppress(ImportError, AttributeError):  # the stage will meet that, or never need it
        _convert(given, locate(kind))


def _convert(value: Any, hint: Any, recursive: bool = True, as_config: bool = False) -> Any:
    options = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    kinds = {get_origin(option) or option: get_args(option) for option in reversed(options)}
    if not isinstance(value, dict | list):
        return _scalar(value, kinds)
    if any(getattr(kind, "__module__", "").startswith("omegaconf.") for kind in kinds):
        return _config(value)
    as_config = as_config and kinds.keys() <= {None, Any, type(None)}
    if as_config and not recursive:
        return _config(value)
    if isinstance(value, list):
        kind: Any = next(
            (k for k in (list, abc.Sequence, tuple, set, frozenset) if k in kinds), list
        )
        items = [item for item in kinds.get(kind, ()) if item is not ...] or [None]
        converted = [_convert(v, items[i % len(items)], recursive) for i, v in enumerate(value)]
        if as_config:
            return _config(converted)
        return converted if kind is abc.Sequence else kind(converted)
    if "_target_" in value and recursive:
        return build(value, factory=abc.Callable in kinds and value.get("_partial_", True))
    records: list[Any] = [kind for kind in reversed(kinds) if dataclasses.is_dataclass(kind)]
    if records and "_target_" not in value:
        fitting = (r for r in records if value.keys() <= inspect.signature(r).parameters.keys())
        record = next(fitting, records[0])
        return record(**arguments_for(record, {"_recursive_": recursive} | value))
    key, item = kinds.get(dict) or kinds.get(abc.Mapping) or (None, None)
    recursive = recursive and value.get("_recursive_", True)
    mapping = {int(k) if key is int else k: _convert(v, item, recursive) for k, v in value.items()}
    return _config(mapping) if as_config else mapping


def _scalar(value: Any, kinds: dict[Any, Any]) -> Any:
    if type(value) is int and float in kinds and int not in kinds:
        return float(value)
    if isinstance(value, str) and Path in kinds and str not in kinds:
        return Path(value).expanduser()
    enums = [kind for kind in reversed(kinds) if inspect.isclass(kind) and issubclass(kind, Enum)]
    if value is None or not enums:
        return value
    for kind in enums:
        for name, member in kind.__members__.items():
            if value in (name, member.value, f"{kind.__name__}.{name}"):
                return member
    if type(value) in kinds or value in kinds.get(Literal, ()):
        return value
    names = ", ".join(name for kind in enums for name in kind.__members__)
    raise UserError(f"{value!r} must be one of {names}")


def _config(value: Any) -> Any:
    from omegaconf import OmegaConf

    def literal(item: Any) -> Any:
        """All is resolved by now, so what looks like an interpolation is text."""
        if isinstance(item, dict):
            return {name: literal(inner) for name, inner in item.items()}
        if isinstance(item, list):
            return list(map(literal, item))
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", item) if isinstance(item, str) else item

    return OmegaConf.create(literal(value), flags={"allow_objects": True})
