"""Python's containers."""

import array
import ctypes
from collections import OrderedDict, defaultdict, deque
from itertools import chain, compress
from typing import Any

from hydrarig.engine.execution.resume.kind import Items, Kind


class Sequence(Kind):
    def __init__(self, base: Any) -> None:
        self._base = base

    def items(self, thing: Any) -> Items:
        return list(self._base.__iter__(thing))

    def create(self, cls: Any, items: Items) -> Any:
        return self._base.__new__(cls)

    def refill(self, thing: Any, items: Items) -> None:
        self._base.__init__(thing, items)


class Deque(Sequence):
    def items(self, thing: Any) -> Items:
        return [thing.maxlen, *super().items(thing)]

    def refill(self, thing: Any, items: Items) -> None:
        deque.__init__(thing, items[1:], items[0])


class Mapping(Sequence):
    """Keys and values alternate."""

    def items(self, thing: Any) -> Items:
        return list(chain.from_iterable(self._base.items(thing)))

    def refill(self, thing: Any, items: Items) -> None:
        self._base.clear(thing)
        for key, value in zip(items[::2], items[1::2]):
            self._base.__setitem__(thing, key, value)


class DefaultDict(Mapping):
    def items(self, thing: Any) -> Items:
        return ["default_factory", thing.default_factory, *super().items(thing)]

    def refill(self, thing: Any, items: Items) -> None:
        thing.default_factory = items[1]
        super().refill(thing, items[2:])


class Immutable(Sequence):
    """Tuples, and subclasses of numbers and text."""

    is_container = False

    def items(self, thing: Any) -> Items:
        return super().items(thing) if self._base is tuple else [*self._base.__getnewargs__(thing)]

    def create(self, cls: Any, items: Items) -> Any:
        if hasattr(cls, "n_sequence_fields"):  # as torch.max returns
            return cls(items)
        return self._base.__new__(cls, items if self._base is tuple else items[0])

    def refill(self, thing: Any, items: Items) -> None: ...


class Buffer(Kind):
    is_container = False

    def items(self, thing: Any) -> Items:
        return [bytes(thing), *([thing.typecode] if isinstance(thing, array.array) else [])]

    def create(self, cls: Any, items: Items) -> Any:
        return cls(*reversed(items))

    def refill(self, thing: Any, items: Items) -> None:
        thing[:] = self.create(type(thing), items)


class _Entry(ctypes.Structure):
    _fields_ = (("key", ctypes.c_void_p), ("hash", ctypes.c_ssize_t))


class _SetObject(ctypes.Structure):
    """CPython's PySetObject, after its header."""

    _fields_ = (
        *((name, ctypes.c_ssize_t) for name in ("fill", "used", "mask")),
        ("table", ctypes.c_void_p),
        *((name, ctypes.c_ssize_t) for name in ("hash", "finger")),
        ("small", _Entry * 8),
        ("weak_references", ctypes.c_void_p),
    )


_HAS_KNOWN_LAYOUT = set.__basicsize__ == object.__basicsize__ + ctypes.sizeof(_SetObject)
_calloc = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)(
    ("PyMem_Calloc", ctypes.pythonapi)
)
_free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_Free", ctypes.pythonapi))


class Set(Sequence):
    """A set's order follows from its history, and a result may follow from that order.

    So its hash table is saved too: the cursor of `pop`, and the hash in each slot, where -1 marks
    a removed member. Python offers no way to read or set either.
    """

    def __init__(self, base: Any) -> None:
        super().__init__(base)
        self.is_container = base is set
        self.can_refill = _HAS_KNOWN_LAYOUT

    def items(self, thing: Any) -> Items:
        if not _HAS_KNOWN_LAYOUT:
            return super().items(thing)
        header, table = _table(thing)
        words = array.array("q", bytes(table))
        taken = bytes(map(bool, words[::2]))
        return [header.finger, taken, words[1::2].tobytes(), *super().items(thing)]

    def can_create(self, thing: Any) -> bool:
        return _HAS_KNOWN_LAYOUT

    def create(self, cls: Any, items: Items) -> Any:
        if self.is_container:
            return set.__new__(cls)
        thing = frozenset.__new__(cls, items[3:])
        _arrange(thing, items)
        return thing

    def refill(self, thing: Any, items: Items) -> None:
        if self.is_container:
            set.__init__(thing, items[3:])
            _arrange(thing, items)


def _table(thing: Any) -> tuple[Any, Any]:
    header = _SetObject.from_address(id(thing) + object.__basicsize__)
    return header, (_Entry * (header.mask + 1)).from_address(header.table)


def _arrange(thing: Any, items: Items) -> None:
    finger, taken, hashes, members = items[0], items[1], array.array("q", items[2]), items[3:]
    slots = [slot for slot, used in enumerate(taken) if used and hashes[slot] != -1]
    if len(slots) != len(thing) or [hashes[slot] for slot in slots] != list(map(hash, members)):
        return  # hashed by address, so no two runs agree on its order
    removed = ctypes.c_void_p.in_dll(ctypes.pythonapi, "_PySet_Dummy").value
    arranged = (_Entry * len(taken))()
    for slot in compress(range(len(taken)), taken):
        arranged[slot] = _Entry(removed, hashes[slot])
    for slot, member in zip(slots, members):
        arranged[slot].key = id(member)  # the set holds a reference to each already
    header, _ = _table(thing)
    small = ctypes.addressof(header.small)
    table = small if len(taken) == 8 else _calloc(len(taken), ctypes.sizeof(_Entry))
    ctypes.memmove(table, arranged, ctypes.sizeof(arranged))
    if header.table != small:
        _free(header.table)
    header.table, header.mask = table, len(taken) - 1
    header.fill, header.finger = sum(taken), finger


KINDS: dict[type, Kind] = {
    list: Sequence(list),
    deque: Deque(deque),
    dict: Mapping(dict),
    OrderedDict: Mapping(OrderedDict),
    defaultdict: DefaultDict(dict),
    **{base: Immutable(base) for base in (tuple, int, float, str, bytes)},
    **{base: Set(base) for base in (set, frozenset)},
    **{base: Buffer() for base in (bytearray, array.array)},
}
