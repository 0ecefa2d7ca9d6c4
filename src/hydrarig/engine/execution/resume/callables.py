"""Functions, classes and modules. They are code, but can hold state as any object can."""

import sys
import weakref
from functools import partial
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    MethodType,
    MethodWrapperType,
)
from typing import Any

from hydrarig.engine.execution.resume.kind import Attributes, Bare, Constant, Items, Kind


class Function(Kind):
    is_container = False

    def items(self, thing: Any) -> Items:
        module = thing.__globals__.get("__name__")
        defaults = thing.__defaults__, thing.__kwdefaults__
        return [thing.__code__, module, *defaults, *(thing.__closure__ or ())]

    def create(self, cls: Any, items: Items) -> Any:
        scope = vars(sys.modules[items[1]])
        thing = FunctionType(items[0], scope, closure=tuple(items[4:]))
        self.refill(thing, items)
        return thing

    def refill(self, thing: Any, items: Items) -> None:
        thing.__defaults__, thing.__kwdefaults__ = items[2:4]


class Code(Constant):
    """Through its owner, a checkpoint finds the code of a lambda that a step made."""

    def items(self, thing: Any) -> Items:
        return [const for const in thing.co_consts if isinstance(const, CodeType)]


class Cell(Bare):
    is_container = True

    def items(self, thing: Any) -> Items:
        try:
            return [thing.cell_contents]
        except ValueError:
            return []

    def create(self, cls: Any, items: Items) -> Any:
        return CellType()

    def refill(self, thing: Any, items: Items) -> None:
        if items:
            thing.cell_contents = items[0]
        else:
            del thing.cell_contents


class Method(Bare):
    def items(self, thing: Any) -> Items:
        return [thing.__self__, getattr(thing, "__func__", None) or thing.__name__]

    def create(self, cls: Any, items: Items) -> Any:
        owner, function = items
        return getattr(owner, function) if type(function) is str else MethodType(function, owner)


class Partial(Kind):
    is_container = False

    def items(self, thing: Any) -> Items:
        return [thing.func, thing.keywords, *thing.args]

    def create(self, cls: Any, items: Items) -> Any:
        thing: Any = partial.__new__(cls, items[0])
        thing.__setstate__((items[0], tuple(items[2:]), items[1], None))
        return thing


class WeakReference(Bare):
    def items(self, thing: Any) -> Items:
        return [weakref.ref.__call__(thing), thing.__callback__]

    def can_create(self, thing: Any) -> bool:
        return type(thing) is weakref.ref and thing() is not None

    def create(self, cls: Any, items: Items) -> Any:
        return weakref.ref(*items)


class Namespace(Constant):
    """A class or a module of the user's."""

    can_refill = True

    def items(self, thing: Any) -> Items:
        return list(thing.__bases__) if isinstance(thing, type) else []

    def attributes(self, thing: Any) -> Attributes:
        return {
            name: value
            for name, value in vars(thing).items()
            if isinstance(value, FunctionType) or not name.startswith(("__", "_abc_", "@"))
        }

    def set_attributes(self, thing: Any, attributes: Attributes) -> None:
        present = self.attributes(thing)
        for name in present.keys() - attributes.keys():
            delattr(thing, name)
        for name, value in attributes.items():
            if name not in present or present[name] is not value:
                setattr(thing, name, value)


FUNCTION, NAMESPACE = Function(), Namespace()
KINDS: dict[type, Kind] = {
    FunctionType: FUNCTION,
    CodeType: Code(),
    CellType: Cell(),
    **dict.fromkeys((MethodType, BuiltinMethodType, MethodWrapperType), Method()),
    partial: Partial(),
    weakref.ref: WeakReference(),
}
