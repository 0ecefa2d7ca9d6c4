"""The objects that exist as a loop begins, each with its state and a path from a variable.

Every attempt builds the same objects before the loop. So a checkpoint needs only what has changed
since, and names the rest by path.
"""

import weakref
from collections import deque
from collections.abc import Iterable
from operator import is_
from typing import Any, NamedTuple

from hydrarig.engine.execution.resume import callables, containers, opaque
from hydrarig.engine.execution.resume.bytecode import globals_named
from hydrarig.engine.execution.resume.catalogue import Catalogue, kind_of_class, vouches
from hydrarig.engine.execution.resume.frames import Root
from hydrarig.engine.execution.resume.kind import Attributes, Items, Kind, is_own_module
from hydrarig.engine.execution.resume.memory import Content

ATOMS = frozenset({type(None), bool, int, float, str, bytes})
Step = int | str  # the position of an item, or the name of an attribute
_CLASS = "__class__"


class Digest(NamedTuple):
    """What is remembered of a block's bytes."""

    text: str
    size: int


class Known:
    """An object as it was. In its state, other objects stand as their own `Known`."""

    __slots__ = ("attributes", "cls", "get", "items", "kind", "owner", "parent", "step", "used")

    def __init__(self, thing: Any, parent: "Known | None", step: Step) -> None:
        self.cls: Any = type(thing)
        self.parent, self.step = parent, step
        # Weakly where Python allows, so that what the loop lets go of is freed or closed.
        self.get: Any = weakref.ref(thing) if self.cls.__weakrefoffset__ else lambda: thing
        self.kind: Kind = opaque.CONSTANT
        self.items: Items = []
        self.attributes: Attributes = {}
        self.used = False  # the loop's code can reach it
        self.owner: Known | None = None  # an object with a state_dict, and the only way to this

    @property
    def path(self) -> list[Step]:
        steps, known = [], self
        while known.parent:
            steps.append(known.step)
            known = known.parent
        return [known.step, *reversed(steps)]

    @property
    def name(self) -> str:
        """As users would write it."""
        parts, known = [], self
        while parent := known.parent:
            if isinstance(known.step, str):
                parts.append(f".{known.step}")
            elif isinstance(parent.kind, containers.Mapping):
                key = parent.items[known.step // 2 * 2]
                parts.append(f"[{key!r}]" if type(key) in ATOMS else "[...]")
            elif isinstance(parent.kind, containers.Sequence):
                parts.append(f"[{known.step}]")
            known = parent
        return str(known.step).rpartition(":")[2] + "".join(reversed(parts[-8:]))


def is_value(thing: Any) -> bool:
    cls: Any = type(thing)
    if cls is tuple:
        return ATOMS.issuperset(map(type, thing)) or all(map(is_value, thing))
    return cls in ATOMS or bool((kind := kind_of_class(cls)) and kind.is_value)


def is_same(now: Any, then: Any) -> bool:
    """Whether an item or attribute is what the heap remembers."""
    if now is then:
        return True
    if type(then) is Known:
        return now is then.get() and now is not None
    if type(then) is Digest:
        return type(now) is Content and now.digest == then.text
    if type(now) is not type(then):
        return False
    if type(now) is tuple:
        return len(now) == len(then) and all(map(is_same, now, then))
    # Equal is not enough: 0.0 equals -0.0.
    return bool(now == then) and (type(now) in (int, str, bytes) or repr(now) == repr(then))


class Heap:
    def __init__(self, catalogue: Catalogue, roots: Iterable[Root], ignored: list[Any]) -> None:
        self.catalogue = catalogue
        self.roots: dict[str, Any] = {}
        self.objects: list[Known] = []
        self.trusted: set[Known] = set()  # saved through their own state_dict
        self._by_id: dict[int, Known] = {}
        # In order of the claim that a path has on an object: used, then only through an object
        # with a state_dict or a set, whose order is by address, then unused.
        self._queues: list[deque[tuple[Known, Any]]] = [deque(), deque(), deque()]
        self._ignored = {id(thing) for thing in ignored}
        for root in sorted(roots, key=lambda root: not root.used):
            self._explore(0 if root.used else 2)
            self._add_root(root)
        self._explore(3)

    def has_address(self, address: int) -> bool:
        return address in self._by_id

    def find(self, thing: Any) -> Known | None:
        known = self._by_id.get(id(thing))
        return known if known and known.get() is thing else None

    def follow(self, path: list[Step]) -> Known:
        known = self.roots[str(path[0])]
        for step in path[1:]:
            known = known.items[step] if isinstance(step, int) else known.attributes[step]
        if type(known) is not Known:
            raise LookupError(path)
        return known

    def state_of(self, known: Known, thing: Any) -> tuple[Items, Attributes]:
        attributes = known.kind.attributes(thing)
        if _CLASS in known.attributes or type(thing) is not known.cls:
            attributes[_CLASS] = type(thing)
        return known.kind.items(thing), attributes

    def has_changed(self, known: Known, items: Items, attributes: Attributes) -> bool:
        if len(items) != len(known.items) or list(attributes) != list(known.attributes):
            return True
        if not all(map(is_, items, known.items)) and not all(map(is_same, items, known.items)):
            return True
        return not all(map(is_same, attributes.values(), known.attributes.values()))

    def _explore(self, queues: int) -> None:
        while queue := next(filter(None, self._queues[:queues]), None):
            known, thing = queue.popleft()
            if known.used == (queue is not self._queues[2]):  # or it moved up, and has been read
                self._read(known, thing)

    def _add_root(self, root: Root) -> None:
        if root.used or root.name not in self.roots:
            self.roots[root.name] = self._remember(root.value, None, root.name, root.used)

    def _remember(self, thing: Any, parent: Known | None, step: Step, used: bool) -> Any:
        if type(thing) is Content:
            return Digest(thing.digest, thing.size)
        if is_value(thing):
            return thing
        if not (known := self.find(thing)):
            known = self._by_id[id(thing)] = Known(thing, parent, step)
            self.objects.append(known)
        elif known.used or not used:
            return known
        if id(thing) in self._ignored:
            return known
        known.kind, known.used = self.catalogue.kind_of(thing), used
        known.owner = parent and parent.owner
        if vouches(known.cls):
            known.owner = known
            if not is_own_module(known.cls.__module__):
                known.kind = opaque.CONSTANT
                self.trusted.update([known] * used)
        is_late = known.owner or isinstance(known.kind, containers.Set)
        self._queues[(1 if is_late else 0) if used else 2].append((known, thing))
        return known

    def _read(self, known: Known, thing: Any) -> None:
        kind, used = known.kind, known.used
        if kind is callables.FUNCTION:
            # A library's closures lead into its internals, and sometimes back to the user's code.
            module = thing.__globals__.get("__name__")
            known.owner = None
            if is_own_module(module):
                for name in sorted(globals_named(thing.__code__) & thing.__globals__.keys()):
                    self._add_root(Root(f"{module}:{name}", thing.__globals__[name], used))
            elif not hasattr(thing, "__wrapped__"):
                used = False
        elif kind is opaque.CACHE and not is_own_module(thing.__module__):
            kind = known.kind = opaque.CONSTANT
        elif kind is callables.NAMESPACE:
            known.owner = None
        try:
            items, attributes = kind.items(thing), kind.attributes(thing)
        except Exception:
            known.kind = opaque.HIDDEN
            return
        if kind is not callables.NAMESPACE and is_own_module(known.cls.__module__):
            attributes[_CLASS] = known.cls
        if ATOMS.issuperset(map(type, items)):
            known.items = items
        else:
            known.items = [
                item if type(item) in ATOMS else self._remember(item, known, position, used)
                for position, item in enumerate(items)
            ]
        for name, value in attributes.items():
            if type(value) not in ATOMS:
                attributes[name] = self._remember(value, known, name, used)
        known.attributes = attributes
