"""Reads the records that `encoding` wrote, and changes a heap's objects to match, in place."""

from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any

from hydrarig.engine.disk import Json
from hydrarig.engine.execution.resume import containers, memory, opaque
from hydrarig.engine.execution.resume.blobs import Blob
from hydrarig.engine.execution.resume.catalogue import BUILT_IN, Catalogue
from hydrarig.engine.execution.resume.encoding import signature
from hydrarig.engine.execution.resume.heap import Heap, Known
from hydrarig.engine.execution.resume.kind import Items, Kind

_UNMADE = object()


class Decoder:
    def __init__(
        self, records: list[Json], catalogue: Catalogue, blobs: Path, heap: Heap | None = None
    ) -> None:
        self._records, self._catalogue, self._blobs = records, catalogue, blobs
        self._things: list[Any] = [_UNMADE] * len(records)
        self._known: dict[int, Known] = {}
        self._kinds: dict[int, Kind] = {}
        self._filled: set[int] = set()
        self._held: list[Any] = []
        for number, record in enumerate(records):
            if heap and "path" in record:
                known = self._known[number] = heap.follow(record["path"])
                if signature(known) != record["is"] or known.get() is None:
                    raise ValueError(f"{known.name} is not what it was before the loop")
                self._things[number], self._kinds[number] = known.get(), known.kind
                # Refilling one object may drop the last reference to a part of another.
                parts = (*known.items, *known.attributes.values()) if "items" in record else ()
                self._held += [part.get() for part in parts if type(part) is Known]

    def value(self, encoded: Any) -> Any:
        if type(encoded) is not list:
            return encoded
        if self._things[number := encoded[0]] is _UNMADE:
            self._things[number] = self._make(number)
        return self._things[number]

    def fill(self) -> None:
        """Give every object its state."""
        numbers = [n for n, record in enumerate(self._records) if "items" in record]
        for number in numbers:  # a block may need to grow before a view of it is made
            if self._kinds.get(number) in (memory.BLOCK, memory.STORAGE):
                self._fill(number)
        for number in sorted(numbers, key=lambda number: (_turn(self._kind(number)), -number)):
            self._fill(number)

    def _kind(self, number: int) -> Kind:
        if number not in self._kinds:
            record = self._records[number]
            self._kinds[number] = self._catalogue.named(record["kind"], self.value(record["class"]))
        return self._kinds[number]

    def _make(self, number: int) -> Any:
        record = self._records[number]
        if "name" in record:
            module, name = record["name"]
            if not module:
                return BUILT_IN[name]
            return reduce(getattr, filter(None, name.split(".")), import_module(module))
        if place := record.get("bytes") or record.get("block"):
            blob = Blob(self._blobs / place[0], *place[1:])
            return blob.read() if "bytes" in record else blob
        kind, cls = self._kind(number), self.value(record["class"])
        return kind.create(cls, [] if kind.is_container else self._items(number))

    def _items(self, number: int) -> Items:
        items: Items = []
        for item in self._records[number]["items"]:
            if type(item) is dict:
                items += map(_as_it_was, self._known[number].items[slice(*item["same"])])
            else:
                items.append(self.value(item))
        return items

    def _fill(self, number: int) -> None:
        if number in self._filled:
            return
        self._filled.add(number)
        kind, thing, known = self._kind(number), self.value([number]), self._known.get(number)
        attributes = {
            name: _as_it_was(known.attributes[name]) if known and value == {} else self.value(value)
            for name, value in self._records[number]["attributes"].items()
        }
        if (cls := attributes.pop("__class__", type(thing))) is not type(thing):
            object.__setattr__(thing, "__class__", cls)
        if known or kind.is_container or isinstance(kind, opaque.Cursor):
            kind.refill(thing, self._items(number))
        kind.set_attributes(thing, attributes)


def _turn(kind: Kind) -> int:
    """A key's hash may need its attributes, and an iterator's position its list."""
    return isinstance(kind, containers.Mapping | containers.Set) + 2 * (type(kind) is opaque.Cursor)


def _as_it_was(remembered: Any) -> Any:
    return remembered.get() if type(remembered) is Known else remembered
