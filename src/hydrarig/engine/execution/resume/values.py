"""Immutable values: how each is taken apart, and put together again."""

import datetime as dates
import logging
import re
import struct
from ast import literal_eval
from collections.abc import Callable
from decimal import Decimal
from enum import Enum
from pathlib import PosixPath, PurePosixPath
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from hydrarig.engine.execution.resume.kind import Bare, Items, Kind
from hydrarig.engine.execution.resume.memory import torch


class Value(Bare):
    is_value = True

    def __init__(self, parts: Callable[[Any], Any], make: Callable[..., Any] | None = None) -> None:
        """`make` takes the class and the parts. By default the class is called with them."""
        self._parts, self._make = parts, make

    def items(self, thing: Any) -> Items:
        return list(self._parts(thing))

    def create(self, cls: Any, items: Items) -> Any:
        return self._make(cls, *items) if self._make else cls(*items)


class Error(Kind):
    is_container = False

    def items(self, thing: Any) -> Items:
        return list(thing.__reduce__()[1] if isinstance(thing, OSError) else thing.args)

    def create(self, cls: Any, items: Items) -> Any:
        thing = cls.__new__(cls, *items)
        # A built-in class sets its own fields here, such as `errno`.
        next(base for base in cls.__mro__ if base.__module__ == "builtins").__init__(thing, *items)
        return thing

    def refill(self, thing: Any, items: Items) -> None:
        thing.args = tuple(items)


ERROR = Error()
_TEXT = Value(lambda value: [str(value)])
_REDUCED = Value(lambda value: value.__reduce__()[1])
DTYPE = Value(
    lambda dtype: [repr(np.lib.format.dtype_to_descr(dtype))],
    lambda _, descr: np.lib.format.descr_to_dtype(literal_eval(descr)),
)
SCALAR = Value(
    lambda scalar: [scalar.dtype, scalar.tobytes()],
    lambda cls, dtype, raw: np.frombuffer(raw, dtype)[0] if raw else cls(),
)
MEMBER = Value(
    lambda member: [member.name, member.value], lambda cls, n, v: cls.__members__.get(n) or cls(v)
)
KINDS: dict[type, Kind] = {
    complex: Value(lambda value: [value.real, value.imag]),
    **dict.fromkeys((range, slice), Value(lambda value: [value.start, value.stop, value.step])),
    **dict.fromkeys((Decimal, PosixPath, PurePosixPath, ZoneInfo), _TEXT),
    **dict.fromkeys((dates.date, dates.datetime, dates.time), _REDUCED),
    **dict.fromkeys((dates.timedelta, dates.timezone), _REDUCED),
    re.Pattern: Value(lambda value: [value.pattern, value.flags], lambda _, *a: re.compile(*a)),
    struct.Struct: Value(lambda value: [value.format]),
    logging.Logger: Value(lambda value: [value.name], lambda _, name: logging.getLogger(name)),
    type(...): Value(lambda value: []),
}
BY_NAME: dict[str, Kind] = {
    "torch.device": _TEXT,
    "torch.Size": Value(lambda size: [tuple(size)]),
    **dict.fromkeys(
        ("torch.dtype", "torch.layout", "torch.memory_format"),
        Value(lambda value: [str(value)], lambda _, name: getattr(torch(), name.partition(".")[2])),
    ),
}


def by_ancestor(cls: type) -> Kind | None:
    for ancestor, kind in (
        (Enum, MEMBER),
        (np.dtype, DTYPE),
        (np.generic, SCALAR),
        (BaseException, ERROR),
    ):
        if issubclass(cls, ancestor):
            return kind
    return None
