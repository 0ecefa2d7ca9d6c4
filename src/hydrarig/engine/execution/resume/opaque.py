"""Objects that keep their state outside Python. At best, a change in one can be noticed."""

import ctypes
import gc
import itertools
import pickle
import warnings
from operator import length_hint
from types import GeneratorType, SimpleNamespace
from typing import Any

import xxhash

from hydrarig.engine.execution.resume.kind import Bare, Constant, Items, Kind


class Holder(Constant):
    """Has no state of its own, but refers to what may."""

    def items(self, thing: Any) -> Items:
        return [part for part in gc.get_referents(thing) if not isinstance(part, type)]


class Adapter(Holder):
    """`zip`, `map`, and a CSV reader or writer, less the last row that each keeps for reuse."""

    def items(self, thing: Any) -> Items:
        parts = super().items(thing)
        if isinstance(thing, zip):
            return list(parts[0])
        return [part for part in parts if not isinstance(part, list)]


class Generator(Holder):
    def items(self, thing: Any) -> Items:
        if thing.gi_running:  # it drives the loop, whose stack has its variables
            return []
        place = thing.gi_frame and thing.gi_frame.f_lasti
        return [place, *(p for p in super().items(thing) if p is not thing.gi_frame)]


class Cache(Holder):
    """`functools.lru_cache`. Without a limit its entries are a plain dict."""

    def items(self, thing: Any) -> Items:
        if (info := thing.cache_info()).maxsize is None:
            return super().items(thing)
        return [info.misses, thing.__wrapped__]


class Cursor(Bare):
    """An iterator over a list, a tuple, a range or a text."""

    def items(self, thing: Any) -> Items:
        _, (source,), *position = thing.__reduce__()
        return [source, (position and position[0]) or 0, length_hint(thing)]

    def create(self, cls: Any, items: Items) -> Any:
        return iter(items[0])

    def refill(self, thing: Any, items: Items) -> None:
        source, position, left = items
        if not left and not position:
            next(itertools.islice(thing, length_hint(thing), None), None)
        elif isinstance(source, range) and not position:  # since 3.12, the range that is left
            thing.__setstate__(length_hint(thing) - left)
        else:
            thing.__setstate__(position)


class Count(Constant):
    can_refill = True

    def items(self, thing: Any) -> Items:
        return [repr(thing)]

    def refill(self, thing: Any, items: Items) -> None:
        while repr(thing) != items[0]:
            next(thing)


class Enumerate(Constant):
    can_refill = True

    def items(self, thing: Any) -> Items:
        return list(thing.__reduce__()[1])

    def refill(self, thing: Any, items: Items) -> None:
        # Python offers no way to set its count, which is the first field of its C structure.
        count = ctypes.c_ssize_t.from_address(id(thing) + object.__basicsize__)
        if count.value != self.items(thing)[1]:
            raise ValueError("this Python lays out enumerate in an unknown way")
        count.value = items[1]


class Hidden(Constant):
    is_hidden = True


class Sealed(Constant):
    """Judged by a digest of its pickle, which is never kept or loaded."""

    def items(self, thing: Any) -> Items:
        digest = xxhash.xxh3_128()
        sink: Any = SimpleNamespace(write=digest.update)
        with warnings.catch_warnings(action="ignore"):
            pickle.dump(thing, sink, 5, buffer_callback=lambda buffer: digest.update(buffer.raw()))
        return [digest.hexdigest()]


class Inert:
    """Stands in for a progress bar or a logger that a step before the checkpoint made."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self

    def __getattr__(self, name: str) -> Any:
        return self

    __enter__ = __call__

    def __exit__(self, *_: object) -> None: ...


class Bystander(Bare):
    """Loggers, progress bars and locks, whose state is no part of a result."""

    def items(self, thing: Any) -> Items:
        # A bar can be the only way to what it runs over.
        is_bar = type(thing).__module__.startswith("tqdm")
        return [getattr(thing, "iterable", None)] if is_bar else []

    def can_create(self, thing: Any) -> bool:
        return not any(part is not None for part in self.items(thing))

    def create(self, cls: Any, items: Items) -> Any:
        return Inert()


CONSTANT, HIDDEN, SEALED, BYSTANDER = Constant(), Hidden(), Sealed(), Bystander()
HOLDER, ADAPTER, CACHE = Holder(), Adapter(), Cache()
_SOURCES: list[Any] = [[], (), range(0), "", "é", b""]
KINDS: dict[type, Kind] = {
    GeneratorType: Generator(),
    enumerate: Enumerate(),
    itertools.count: Count(),
    **dict.fromkeys((zip, map, filter, itertools.starmap), ADAPTER),
    **dict.fromkeys((type(iter(source)) for source in _SOURCES), Cursor()),
    **dict.fromkeys((property, staticmethod, classmethod, type(vars(object))), HOLDER),
    **dict.fromkeys(map(type, ({}.keys(), {}.values(), {}.items())), HOLDER),
}
