"""Notices code that a stage reaches by other means than its name, and docstrings that it reads."""

import ctypes
import dis
import gc
import inspect
import sys
from collections.abc import Callable
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any

from hydrarig.engine.disk import Json
from hydrarig.engine.execution.observe.children.hydrarig_recorder import is_users

Note = Callable[[str], None]
_IMPORTING = {dis.opmap.get(name) for name in ("IMPORT_FROM", "IMPORT_STAR", "CALL_INTRINSIC_1")}
# These copy a docstring, or look at a module, with no effect on a result.
_BYSTANDERS = frozenset(
    """
    functools dataclasses typing enum abc contextlib warnings linecache pickle cloudpickle numba
    torch importlib _frozen_importlib
    """.split()  # noqa: SIM905
)
_PLAIN_ANCESTORS = ("builtins", "typing", "abc", "enum", "collections", "torch", "gymnasium")


class Tripwires:
    def __init__(self, note: Note) -> None:
        self._note = note
        self._effects: dict[str, list[list[int]]] = {}  # by the path of each guarded module
        self._guarded: set[str] = set()

    def guarded(self, name: str, path: str, guard: Json) -> ModuleType:
        """A new module that tells when any of the guard's names is taken from it."""
        self._effects[path] = guard["effects"]
        self._guarded.add(name)
        namespace = vars(ModuleType)["__dict__"].__get__

        def wire(attribute: str) -> property:
            def get(module: ModuleType) -> Any:
                self._trip(f"code:{name}:{attribute}")
                if attribute not in namespace(module):
                    raise AttributeError(attribute)
                return namespace(module)[attribute]

            return property(
                get,
                lambda module, value: namespace(module).__setitem__(attribute, value),
                lambda module: namespace(module).pop(attribute),
            )

        def missing(module: ModuleType, attribute: str) -> Any:
            if attribute in guard["names"] and "__getattr__" in namespace(module):
                return namespace(module)["__getattr__"](attribute)
            if not attribute.startswith("_"):  # an edit may add it
                self._trip(f"code:{name}:{attribute}")
            raise AttributeError(f"module {name!r} has no attribute {attribute!r}")

        def whole(module: ModuleType) -> Json:
            if is_users(sys._getframe(1).f_code.co_filename):
                self._trip(f"code:{name}:*")
            return namespace(module)

        def listing(module: ModuleType) -> Any:
            self._trip(f"code:{name}:*")
            return ModuleType.__dir__(module)

        members: Json = {attribute: wire(attribute) for attribute in guard["names"]}
        members |= {"__getattr__": missing, "__dict__": property(whole), "__dir__": listing}
        members["__reduce__"] = lambda module: (import_module, (name,))
        return type("module", (ModuleType,), {"__doc__": wire("__doc__"), **members})(name)

    def imported(self, module: ModuleType, guard: Json) -> None:
        name = module.__name__
        if type(module).__name__ != "module":  # it has changed its own class, wires and all
            self._note(f"code:{name}:*")
        for attribute, value in list(vars(module).items()):
            if isinstance(value, type) and value.__module__ == name:
                if attribute in guard["names"] and _may_be_registered(value):
                    self._note(f"code:{name}:{attribute}")
                if type(text := vars(value).get("__doc__")) is str:
                    dependency = f"docstrings:{name}:{attribute}"
                    type.__setattr__(value, "__doc__", _Docstring(text, self._trip, dependency))

    def watch_docstrings(self) -> None:
        """Of functions. Their class is built in, so Python would not let us change it."""
        members = gc.get_referents(FunctionType.__dict__)[0]
        original = members["__doc__"]

        def get(function: Any) -> Any:
            if function.__module__ in self._guarded:
                owner = function.__qualname__.partition(".")[0]
                self._trip(f"docstrings:{function.__module__}:{owner}")
            return original.__get__(function)

        members["__doc__"] = property(get, original.__set__, original.__delete__)
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(FunctionType))

    def _trip(self, dependency: str) -> None:
        frame = sys._getframe(2)
        module, code = frame.f_globals.get("__name__") or "", frame.f_code
        if module.partition(".")[0] in _BYSTANDERS or module.startswith("hydrarig.engine."):
            is_asked_for = module.partition(".")[0] in ("pickle", "torch", "numba")
            if not (is_asked_for and dependency.startswith("code:")):
                return
        # An import or a definition in a module of ours is followed once its own name is reached.
        if (effects := self._effects.get(code.co_filename)) is not None:
            if code.co_code[frame.f_lasti] in _IMPORTING:
                return
            is_at_import = not code.co_flags & inspect.CO_OPTIMIZED
            if is_at_import and not any(a <= frame.f_lineno <= b for a, b in effects):
                return
        self._note(dependency)


class _Docstring(str):
    """A class asks a descriptor for its docstring, if it finds one in that place."""

    _trip: Callable[[str], None]
    _dependency: str

    def __new__(cls, text: str, trip: Callable[[str], None], dependency: str) -> "_Docstring":
        docstring = super().__new__(cls, text)
        docstring._trip, docstring._dependency = trip, dependency
        return docstring

    def __get__(self, instance: Any, owner: type | None = None) -> str:
        self._trip(self._dependency)
        return str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def _may_be_registered(cls: type) -> bool:
    """Whether a library may keep it in a list of subclasses."""
    makers = [type(cls), *(base for base in cls.__mro__[1:] if "__init_subclass__" in vars(base))]
    return any(maker.__module__.partition(".")[0] not in _PLAIN_ANCESTORS for maker in makers)
