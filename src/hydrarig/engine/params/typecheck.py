"""Checks a stage's parameters against the annotations in its source.

Nothing is imported, so a sweep is checked on a login node. An annotation that cannot be read
from source allows any value.
"""

import ast
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from hydrarig.engine.disk import Json, canonical
from hydrarig.engine.errors import SettingError, allowed
from hydrarig.engine.keys.code import CodeIndex
from hydrarig.engine.params.build import OF_THE_ARGUMENTS, OF_THE_CALL, require_member
from hydrarig.engine.params.symbols import Signature, Symbol, Symbols

Place = tuple[str, ...]
_SCALARS: dict[str, tuple[str, tuple[type, ...]]] = {
    "int": ("a whole number", (int,)),
    "float": ("a number", (int, float)),
    "bool": ("true or false", (bool,)),
    "str": ("text", (str,)),
    "pathlib.Path": ("a path", (str,)),
    "None": ("null", (type(None),)),
}
_LISTS = ("list", "tuple", "set", "frozenset", "sequence")
_MAPPINGS = ("dict", "mapping")
_DEEPEST_ALIAS = 12


class SettingsCheck(NamedTuple):
    """Left to a worker: a dataclass that checks its own values, or a class that may be an Enum."""

    place: Place
    target: str
    value: Any

    def call(self) -> Json:
        if isinstance(self.value, dict):
            return {"_target_": self.target, "arguments": self.value}
        function = f"{require_member.__module__}.{require_member.__name__}"
        return {"_target_": function, "arguments": {"kind": self.target, "given": self.value}}


@dataclass(frozen=True)
class _Type:
    description: str
    admits: Callable[[Any], bool]
    inspect: Callable[[Any, Place], None] = lambda value, place: None
    is_factory: bool = False
    is_config: bool = False  # it gets components as they are written


def targets_in(value: Any) -> list[str]:
    """Every `_target_` inside a parameter."""
    if isinstance(value, dict):
        own = [value["_target_"]] if isinstance(value.get("_target_"), str) else []
        return own + targets_in(list(value.values()))
    if isinstance(value, list):
        return [t for item in value if isinstance(item, dict | list) for t in targets_in(item)]
    return []


class TypeChecker:
    def __init__(self, index: CodeIndex) -> None:
        self._index, self._symbols = index, Symbols(index)
        self._type = cache(self._read_type)
        self._anything = _Type("anything", lambda value: True, self._inspect_untyped)
        self._tried: set[str] = set()
        self._checks: list[SettingsCheck] = []

    def check_stage(self, name: str, target: str, params: Json) -> list[SettingsCheck]:
        """Raise SettingError at the first wrong parameter; return the checks not yet returned."""
        place = ("stages", name)
        self._checks = []
        symbol = self._locate(target, place)
        if symbol and (signature := self._symbols.signature(symbol)):
            after_context = dict(list(signature.parameters.items())[1:])
            self._check_call(Signature(after_context, signature.open), params, (*place, "params"))
        else:
            self._inspect_untyped(params, (*place, "params"))
        return self._checks

    def _locate(self, target: Any, place: Place) -> Symbol | None:
        place = (*place, "_target_")
        if not isinstance(target, str) or "." not in target:
            raise SettingError(place, f"must be a dotted name like my_lab.train, got {target!r}")
        if not self._index.exists(top := target.partition(".")[0]):
            raise SettingError(place, f"names {target}, but no module {top} is importable")
        if (found := self._symbols.find(target)) is None:
            raise SettingError(place, f"names {target}, which does not exist")
        return found if isinstance(found, Symbol) else None

    def _check_call(
        self, signature: Signature, arguments: Json, place: Place, *, partial: bool = False
    ) -> None:
        for name, value in arguments.items():
            if name in OF_THE_ARGUMENTS:
                self._check(_choice(OF_THE_ARGUMENTS[name]), value, (*place, name))
                continue
            parameter = signature.parameters.get(name)
            if parameter is None and not signature.open:
                options = allowed(name, signature.parameters)
                raise SettingError((*place, name), f"is not a known setting. {options}")
            annotation = parameter and parameter.annotation
            if arguments.get("_recursive_", True) or not targets_in(value):
                expected = self._type(annotation) if annotation else self._anything
                self._check(expected, value, (*place, name))
        for name, parameter in signature.parameters.items():
            if parameter.required and name not in arguments and not partial:
                raise SettingError((*place, name), "is required, but not set")

    def _check(self, expected: _Type, value: Any, place: Place) -> None:
        if isinstance(value, dict) and "_target_" in value and not expected.is_config:
            self._check_component(value, place, expected.is_factory)
        elif expected.admits(value):
            expected.inspect(value, place)
        else:
            raise SettingError(place, f"must be {expected.description}, got {canonical(value)}")

    def _check_component(self, value: Json, place: Place, is_factory: bool) -> None:
        partial = bool(value.get("_partial_", is_factory) or value.get("_args_"))
        arguments = {k: v for k, v in value.items() if k not in OF_THE_CALL}
        symbol = self._locate(value["_target_"], place)
        if symbol and (signature := self._symbols.signature(symbol)):
            self._check_object(symbol, signature, arguments, place, partial=partial)
        else:
            self._inspect_untyped(arguments, place)

    def _check_object(
        self, symbol: Symbol, signature: Signature, value: Json, place: Place, partial: bool = False
    ) -> None:
        self._check_call(signature, value, place, partial=partial)
        complete = all(name in value for name, p in signature.parameters.items() if p.required)
        if signature.validates and complete and not targets_in(value):
            assert isinstance(symbol.node, ast.ClassDef)
            self._defer(SettingsCheck(place, f"{symbol.module}.{symbol.node.name}", value))

    def _defer(self, check: SettingsCheck) -> None:
        if (identity := canonical(check[1:])) not in self._tried:
            self._tried.add(identity)
            self._checks.append(check)

    def _inspect_untyped(self, value: Any, place: Place) -> None:
        if isinstance(value, dict | list):
            self._inspect_items([self._anything], value, place)

    def _inspect_items(self, types: list[_Type], value: Json | list[Any], place: Place) -> None:
        if isinstance(value, dict) and not value.get("_recursive_", True):
            return
        items = value.items() if isinstance(value, dict) else enumerate(value)
        for position, (key, item) in enumerate(items):
            self._check(types[position % len(types)], item, (*place, str(key)))

    def _read_type(self, annotation: Symbol, depth: int = 0) -> _Type:
        module, node = annotation.module, annotation.node

        def inner(part: ast.AST) -> _Type:
            return self._type(Symbol(module, part), depth + 1)

        if depth > _DEEPEST_ALIAS:
            return self._anything
        match node:
            case ast.Constant(value=None):
                return _scalar("None")
            case ast.Constant(value=str(text)):
                try:
                    return inner(ast.parse(text, mode="eval").body)
                except SyntaxError:
                    return self._anything
            case ast.BinOp(op=ast.BitOr()):
                return _union([inner(node.left), inner(node.right)])
            case ast.ClassDef():
                return self._class_type(annotation)
            case ast.Name() | ast.Attribute():
                found = self._symbols.resolve(module, node)
                if isinstance(found, Symbol):
                    return self._type(found, depth + 1)
                return _scalar(found) if found in _SCALARS else self._generic(found, [], inner)
            case ast.Subscript():
                origin = self._symbols.resolve(module, node.value)
                parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
                if isinstance(origin, str):
                    return self._generic(origin, parts, inner)
        return self._anything

    def _generic(
        self, origin: str, parts: list[ast.expr], inner: Callable[[ast.AST], _Type]
    ) -> _Type:
        package, _, name = origin.lower().rpartition(".")
        if package.startswith("omegaconf"):
            return _Type("a mapping or a list", lambda v: type(v) in (dict, list), is_config=True)
        if package not in ("", "typing", "collections.abc"):
            return self._opaque(origin)
        if name == "callable":
            return _Type("a component", lambda value: False, is_factory=True)
        if name == "literal" and all(isinstance(part, ast.Constant) for part in parts):
            return _choice([ast.literal_eval(part) for part in parts])
        if name in ("union", "optional") and parts:
            return _union([*map(inner, parts), *[_scalar("None")] * (name == "optional")])
        if name == "annotated":
            return inner(parts[0])
        if name not in _LISTS + _MAPPINGS:
            return self._anything
        fixed = name == "tuple" and bool(parts) and ast.unparse(parts[-1]) != "..."
        chosen = parts[1:] if name in _MAPPINGS else parts if fixed else parts[:1]
        items = [inner(part) for part in chosen] or [self._anything]

        def inspect(value: Any, place: Place) -> None:
            self._inspect_items(items, value, place)

        if name in _MAPPINGS:
            return _Type("a mapping", lambda value: isinstance(value, dict), inspect)
        if fixed:
            size = len(items)
            return _Type(f"a list of {size}", lambda v: type(v) is list and len(v) == size, inspect)
        return _Type("a list", lambda value: isinstance(value, list), inspect)

    def _class_type(self, symbol: Symbol) -> _Type:
        signature = self._symbols.signature(symbol)
        if not (signature and signature.dataclass):
            return self._opaque(f"{symbol.module}.{getattr(symbol.node, 'name', '')}")
        return _Type(
            "a mapping",
            lambda value: isinstance(value, dict),
            lambda value, place: self._check_object(symbol, signature, value, place),
        )

    def _opaque(self, kind: str) -> _Type:
        """Only importing the class tells whether it is an Enum."""

        def inspect(value: Any, place: Place) -> None:
            if isinstance(value, str | int | float):
                self._defer(SettingsCheck(place, kind, value))
            self._inspect_untyped(value, place)

        if kind.partition(".")[0] in sys.stdlib_module_names:
            return self._anything
        return _Type("anything", lambda value: True, inspect)


def _scalar(name: str) -> _Type:
    description, kinds = _SCALARS[name]
    return _Type(description, lambda value: type(value) in kinds)


def _choice(options: list[Any]) -> _Type:
    return _Type(
        "one of " + ", ".join(o if isinstance(o, str) else canonical(o) for o in options),
        lambda value: any(value == o and type(value) is type(o) for o in options),
    )


def _union(members: list[_Type]) -> _Type:
    def inspect(value: Any, place: Place) -> None:
        errors = []
        if isinstance(value, str | int | float) and sum(m.admits(value) for m in members) > 1:
            return None  # an Enum among them has no say
        for member in members:
            if member.admits(value):
                try:
                    return member.inspect(value, place)
                except SettingError as error:
                    errors.append(error)
        raise errors[0]

    return _Type(
        " or ".join(dict.fromkeys(member.description for member in members)),
        lambda value: any(member.admits(value) for member in members),
        inspect,
        any(member.is_factory for member in members),
        any(member.is_config for member in members),
    )
