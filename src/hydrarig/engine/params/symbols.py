"""Looks up functions, classes and type aliases in source, without importing it."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from hydrarig.engine.errors import UserError
from hydrarig.engine.keys.code import CodeIndex, is_engine, package_of
from hydrarig.engine.keys.syntax import absolute, imported_name

_LONGEST_CHAIN = 20  # of re-exports; modules may import each other in a circle
_NEUTRAL_BASES = ("object", "abc.ABC", "typing.Protocol", "typing.Generic")


@dataclass(frozen=True)
class Symbol:
    """A definition, or the value assigned to a name, in a module whose source is known."""

    module: str
    node: ast.AST


@dataclass(frozen=True)
class Parameter:
    annotation: Symbol | None
    required: bool


@dataclass(frozen=True)
class Signature:
    parameters: dict[str, Parameter]
    open: bool = False  # it may take other names too
    dataclass: bool = False
    validates: bool = False  # a frozen dataclass with a __post_init__, so cheap to try


class Symbols:
    def __init__(self, index: CodeIndex) -> None:
        self._index = index
        self.find = cache(self._find)
        self.signature = cache(self._signature)
        self._namespace = cache(self._read_namespace)

    def _find(self, dotted: str, hops: int = 0) -> Symbol | str | None:
        """The definition; the name, where source cannot tell; None if it does not exist."""
        parts = dotted.split(".")
        depth = 0
        while depth < len(parts) - 1 and self._index.source(".".join(parts[: depth + 1])):
            depth += 1
        module = ".".join(parts[:depth])
        if not depth or is_engine(module) or hops > _LONGEST_CHAIN:
            return dotted
        names = self._namespace(module)
        found, rest = names.get(parts[depth]), parts[depth + 1 :]
        if isinstance(found, str):
            return self.find(".".join([found, *rest]), hops + 1) or dotted
        if found is None:
            return dotted if "*" in names or self._index.source(dotted) else None
        return dotted if rest else Symbol(module, found)

    def resolve(self, module: str, node: ast.AST) -> Symbol | str:
        """What a plain or dotted name means inside `module`."""
        written = ast.unparse(node)
        if written.partition(".")[0] not in self._namespace(module):
            return written
        return self.find(f"{module}.{written}") or written

    def _read_namespace(self, module: str) -> dict[str, ast.AST | str]:
        source = self._index.source(module)
        if source is None or source.text is None:
            return {"*": ""}
        try:
            tree = ast.parse(source.text, source.path or module)
        except SyntaxError as error:
            raise UserError(f"{error.filename}, line {error.lineno}: {error.msg}") from error
        names: dict[str, ast.AST | str] = {}
        for name, meaning in _bindings(tree.body, package_of(module, source)):
            # Which of two bindings holds is known only at run time.
            names[name] = meaning if names.get(name, meaning) == meaning else ast.Constant(...)
        # A module can make names at run time as well.
        if "__getattr__" in names or "globals()" in source.text:
            names["*"] = ""
        return names

    def _signature(self, symbol: Symbol) -> Signature | None:
        node = symbol.node
        if isinstance(node, ast.FunctionDef):
            # A decorator may change what a function takes.
            return None if node.decorator_list else _of_function(symbol.module, node, skip=0)
        if not isinstance(node, ast.ClassDef):
            return None
        methods = {item.name: item for item in node.body if isinstance(item, ast.FunctionDef)}
        if "__init__" in methods:
            return _of_function(symbol.module, methods["__init__"], skip=1)
        bases = [
            self.resolve(
                symbol.module, getattr(b, "value", b) if isinstance(b, ast.Subscript) else b
            )
            for b in node.bases
        ]
        inherited = [
            self.signature(base) if isinstance(base, Symbol) and base != symbol else None
            for base in bases
            if base not in _NEUTRAL_BASES
        ]
        decorators = " ".join(map(ast.unparse, node.decorator_list))
        if "dataclass" not in decorators:
            return inherited[0] if inherited and not decorators else None
        parents = [parent for parent in reversed(inherited) if parent and parent.dataclass]
        parameters = {name: p for parent in parents for name, p in parent.parameters.items()}
        parameters.update(_fields(symbol.module, node))
        checks = "__post_init__" in methods or any(parent.validates for parent in parents)
        return Signature(
            parameters,
            open=None in inherited,
            dataclass=True,
            validates=checks and "frozen=True" in decorators,
        )


def _bindings(body: list[ast.stmt], package: str) -> Iterator[tuple[str, ast.AST | str]]:
    for node in body:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield node.name, node
            case ast.Import():
                for alias in node.names:
                    top = alias.name.partition(".")[0]
                    yield alias.asname or top, alias.name if alias.asname else top
            case ast.ImportFrom():
                for alias in node.names:
                    yield alias.asname or alias.name, absolute(imported_name(node, alias), package)
            case ast.Assign(targets=[ast.Name(name)], value=value):
                yield name, value
            case ast.AnnAssign(target=ast.Name(name), value=ast.expr() as value):
                yield name, value
            case ast.If() | ast.Try() | ast.With():
                handlers = [line for one in getattr(node, "handlers", []) for line in one.body]
                yield from _bindings(node.body + handlers + getattr(node, "orelse", []), package)
            case _:
                for part in ast.walk(node):
                    if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                        yield part.id, ast.Constant(...)


def _of_function(module: str, node: ast.FunctionDef, skip: int) -> Signature:
    positional = node.args.posonlyargs + node.args.args
    first_optional = len(positional) - len(node.args.defaults)
    required = [place < first_optional for place in range(len(positional))]
    required += [default is None for default in node.args.kw_defaults]
    parameters = {
        argument.arg: Parameter(
            Symbol(module, hint) if (hint := argument.annotation) else None, needed
        )
        for argument, needed in list(zip(positional + node.args.kwonlyargs, required))[skip:]
    }
    return Signature(parameters, open=node.args.kwarg is not None)


def _fields(module: str, node: ast.ClassDef) -> Iterator[tuple[str, Parameter]]:
    for item in node.body:
        if not (isinstance(item, ast.AnnAssign) and isinstance(item.target, ast.Name)):
            continue
        kind, default = ast.unparse(item.annotation), item.value and ast.unparse(item.value)
        if "ClassVar" in kind or "KW_ONLY" in kind or "init=False" in (default or ""):
            continue
        is_bare_field = bool(default and "field(" in default and "default" not in default)
        required = default is None or is_bare_field
        yield item.target.id, Parameter(Symbol(module, item.annotation), required)
