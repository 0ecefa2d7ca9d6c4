"""The interface through which each sort of object is read, made again, or refilled in place."""

import sys
import sysconfig
from functools import cache
from pathlib import Path
from types import MemberDescriptorType, ModuleType
from typing import Any

Items = list[Any]
Attributes = dict[str, Any]
_LIBRARIES = (
    *(f"{sysconfig.get_path(name)}/" for name in ("stdlib", "platstdlib", "purelib", "platlib")),
    f"{Path(__file__).parents[3]}/",
)
MEND = (
    "Make it anew inside each step, or hold it in an object with state_dict and load_state_dict. "
    "If it does not affect the result, name it in ctx.steps(..., ignore=[...])"
)


class Unrestorable(Exception):
    """State that a checkpoint cannot hold, and how to mend that."""

    def __init__(self, problem: str = "", mend: str = MEND) -> None:
        super().__init__(f"{problem}. {mend}.")
        self.problem, self.mend = problem, mend


class Kind:
    """This one has attributes and nothing else.

    An object's state is its `items`, which only its kind understands, and its `attributes`.
    """

    is_value = False  # its identity means nothing, so it is never looked for or refilled
    is_container = True  # it can be made empty and filled later, so it may be part of a cycle
    is_whole = False  # always saved, since two attempts may well begin differently
    is_hidden = False  # it has state that cannot be seen
    can_refill = True

    def items(self, thing: Any) -> Items:
        return []

    def attributes(self, thing: Any) -> Attributes:
        cls: Any = type(thing)
        found = dict(object.__getattribute__(thing, "__dict__")) if cls.__dictoffset__ else {}
        for name, slot in slots_of(cls).items():
            try:
                found[name] = slot.__get__(thing)
            except AttributeError:
                continue
        return found

    def can_create(self, thing: Any) -> bool:
        return True

    def create(self, cls: Any, items: Items) -> Any:
        """A container gets no items here."""
        return object.__new__(cls)

    def refill(self, thing: Any, items: Items) -> None: ...

    def set_attributes(self, thing: Any, attributes: Attributes) -> None:
        """Past any `__setattr__`, which has had its say already."""
        cls: Any = type(thing)
        slots = slots_of(cls)
        for name in self.attributes(thing).keys() & slots.keys() - attributes.keys():
            slots[name].__delete__(thing)
        for name in slots.keys() & attributes.keys():
            slots[name].__set__(thing, attributes[name])
        if cls.__dictoffset__:
            own = object.__getattribute__(thing, "__dict__")
            own.clear()
            own.update({name: value for name, value in attributes.items() if name not in slots})


class Bare(Kind):
    """Has items and no attributes, and is made from its items."""

    is_container = False

    def attributes(self, thing: Any) -> Attributes:
        return {}

    def set_attributes(self, thing: Any, attributes: Attributes) -> None: ...


class Constant(Bare):
    """Has no state that matters. A checkpoint can refer to one, but not make one."""

    can_refill = False

    def can_create(self, thing: Any) -> bool:
        return False


@cache
def slots_of(cls: Any) -> dict[str, Any]:
    return {
        name: member
        for base in cls.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
    }


def is_own_module(name: str | None) -> bool:
    """Whether it is the user's, rather than a library's or hydrarig's."""
    module = sys.modules.get(name or "")
    # Not isinstance: a cffi library claims to be a module, and has no `__dict__`.
    path = issubclass(type(module), ModuleType) and object.__getattribute__(module, "__dict__").get(
        "__file__"
    )
    return isinstance(path, str) and _is_own_file(path)


def own_modules() -> dict[str, ModuleType]:
    return {name: sys.modules[name] for name in sorted(filter(is_own_module, list(sys.modules)))}


@cache
def _is_own_file(path: str) -> bool:
    return path.startswith("/") and not path.startswith(_LIBRARIES) and "-packages/" not in path
