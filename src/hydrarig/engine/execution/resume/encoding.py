"""Writes what has changed in a heap as a table of records, in JSON and blobs instead of pickle.

A value is a JSON scalar, or `[n]` for record n. A record is one of:

    {"name": [module, qualname]}              a class, function or module
    {"bytes": place}, {"block": place}        a place is a blob's file, offset and size
    {"path": [...], "is": signature}          an object from before the loop
    {"class": value, "kind": name, "items": [...], "attributes": {...}}     a new object

An object from before the loop has `items` and `attributes` if it changed. There, `{"same": [a, b]}`
stands for its items a to b as they were, and `{}` for an attribute as it was.
"""

import sys
from bisect import bisect_right
from collections import deque
from contextlib import suppress
from functools import reduce
from itertools import groupby
from types import ModuleType
from typing import Any, NamedTuple

from hydrarig.engine.disk import Json
from hydrarig.engine.execution.resume import containers, memory
from hydrarig.engine.execution.resume.blobs import BlobWriter, fingerprint
from hydrarig.engine.execution.resume.catalogue import BUILT_IN, Catalogue, vouches
from hydrarig.engine.execution.resume.heap import ATOMS, Heap, Known, is_same
from hydrarig.engine.execution.resume.kind import Attributes, Items, Kind, Unrestorable

_SCALARS = ATOMS - {bytes}
_LOWEST_ADDRESS = 1 << 32


class Origin(NamedTuple):
    """What is being saved, for saying whose fault a failure is."""

    known: Known | None
    label: str = ""  # a variable's name, or what follows the name of `known`

    def __str__(self) -> str:
        return (self.known.name if self.known else "") + self.label.rpartition(":")[2]


class Blocked(Unrestorable):
    def __init__(self, origin: Origin, problem: str) -> None:
        super().__init__(f"`{origin}` {problem}")
        self.origin = origin


def describe(cls: type) -> str:
    package = cls.__module__.partition(".")[0].lstrip("_")
    return cls.__name__ if package in ("builtins", "hydrarig") else f"{package} {cls.__name__}"


def signature(known: Known) -> str:
    """What must agree between attempts for a path to mean the same object."""
    if vouches(known.cls):  # its load_state_dict is the judge
        return ""
    keys = known.items[::2] if isinstance(known.kind, containers.Mapping) else []
    names = [key for key in keys if type(key) is str and "/" not in key]  # paths may have moved
    length = len(known.items) * isinstance(known.kind, containers.Sequence)
    return f"{known.cls.__qualname__} {length} {fingerprint(ascii(names).encode())[:8]}"


class Encoder:
    def __init__(self, catalogue: Catalogue, blobs: BlobWriter, heap: Heap | None = None) -> None:
        """Without a heap, everything is new, and decoding gives a deep copy."""
        self.records: list[Json] = []
        self._catalogue, self._blobs, self._heap = catalogue, blobs, heap
        self._numbers: dict[int, tuple[int, Any]] = {}  # holds each object, so ids stay its own
        self._pending: deque[tuple[Json, Any, Origin]] = deque()
        self._storages: list[tuple[Json, Any, Origin]] = []
        self._arrays: list[Any] = []

    def value(self, thing: Any, origin: Origin) -> Any:
        if type(thing) in _SCALARS:
            return thing
        if id(thing) not in self._numbers:
            self._numbers[id(thing)] = len(self.records), thing
            self.records.append(record := {})
            if self._heap and (known := self._heap.find(thing)):
                record.update({"path": known.path, "is": signature(known)})
            else:
                self._pending.append((record, thing, origin))
        return [self._numbers[id(thing)][0]]

    def change(
        self, known: Known, thing: Any, state: tuple[Items, Attributes], whole: bool
    ) -> None:
        origin = Origin(known)
        if not known.kind.can_refill:
            raise Blocked(origin, f"is a {describe(type(thing))} that changes in the loop")
        items, attributes = state
        self._require_no_addresses(known.kind, items, origin)
        record = self.records[self.value(thing, origin)[0]]
        unchanged = [] if whole else list(map(is_same, items, known.items))
        record["items"], start = [], 0
        for same, run in groupby(unchanged + [False] * (len(items) - len(unchanged))):
            stop = start + len(list(run))
            record["items"] += (
                [{"same": [start, stop]}] if same else self._values(items[start:stop], origin)
            )
            start = stop
        record["attributes"] = {
            name: {}
            if name in known.attributes and is_same(value, known.attributes[name])
            else self.value(value, Origin(known, f".{name}"))
            for name, value in attributes.items()
        }

    def finish(self) -> list[Json]:
        while self._pending or self._storages:
            while self._pending:
                self._write(*self._pending.popleft())
            self._write_storages()
        return self.records

    def _values(self, items: Items, origin: Origin) -> Items:
        if _SCALARS.issuperset(map(type, items)):
            return items
        return [self.value(item, origin) for item in items]

    def _write(self, record: Json, thing: Any, origin: Origin) -> None:
        if type(thing) is bytes:
            record["bytes"] = self._blobs.add(thing, fingerprint(thing))
        elif type(thing) is memory.Content:
            record["block"] = self._blobs.add(thing.bytes(), thing.digest)
        elif name := _name_of(thing):
            record["name"] = name
        else:
            kind = self._catalogue.kind_of(thing)
            if not kind.can_create(thing):
                raise Blocked(origin, f"holds a {describe(type(thing))} that the loop made")
            record.update({"class": self.value(type(thing), origin), "kind": type(kind).__name__})
            if kind is memory.STORAGE and thing.device.type == "cpu" and not thing.resizable():
                self._storages.append((record, thing, origin))
                return
            if kind is memory.BLOCK:
                self._arrays.append(thing)
            self._require_no_addresses(kind, items := kind.items(thing), origin)
            record["items"] = self._values(items, origin)
            attributes = kind.attributes(thing).items()
            record["attributes"] = {name: self.value(value, origin) for name, value in attributes}

    def _write_storages(self) -> None:
        """`torch.from_numpy` leaves no trace of its array but the address."""
        if not self._storages:
            return
        older = (
            (k.get() for k in self._heap.objects if k.kind is memory.BLOCK) if self._heap else ()
        )
        arrays = [a for a in (*self._arrays, *older) if a is not None and a.flags.owndata]
        arrays.sort(key=memory.address_of)
        starts = list(map(memory.address_of, arrays))
        for record, storage, origin in self._storages:
            items, index = (
                memory.STORAGE.items(storage),
                bisect_right(starts, storage.data_ptr()) - 1,
            )
            if index >= 0 and (offset := storage.data_ptr() - starts[index]) < arrays[index].nbytes:
                items[2:] = [offset, arrays[index]]
            record.update(items=self._values(items, origin), attributes={})
        self._storages = []

    def _require_no_addresses(self, kind: Kind, items: Items, origin: Origin) -> None:
        if self._heap and isinstance(kind, containers.Mapping | containers.Set):
            for key in items[:: 2 if isinstance(kind, containers.Mapping) else 1]:
                if type(key) is int and key > _LOWEST_ADDRESS and self._heap.has_address(key):
                    raise Blocked(origin, "is keyed by id(), which no other process shares")


def _name_of(thing: Any) -> list[str] | None:
    if isinstance(thing, ModuleType):
        return [thing.__name__, ""] if sys.modules.get(thing.__name__) is thing else None
    if isinstance(thing, type) and BUILT_IN.get(thing.__qualname__) is thing:
        return ["", thing.__qualname__]
    if callable(thing):
        with suppress(AttributeError, KeyError, TypeError):
            module = getattr(thing, "__module__", None) or type(thing).__module__
            for name in filter(None, [getattr(thing, "__qualname__", None), thing.__name__]):
                with suppress(AttributeError):
                    if reduce(getattr, name.split("."), sys.modules[module]) is thing:
                        return [module, name]
    return None
