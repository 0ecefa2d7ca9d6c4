"""What a module's source means to a key: its syntax tree, statement by statement."""

import ast
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

BY_NAME = "?"  # stands for an attribute that getattr takes
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_SCOPES = (*_FUNCTIONS, ast.ClassDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
# Calls and decorators that only make a value. Any other may register something, or change it.
_PURE = frozenset(
    """
    bool bytes dict float frozenset int len list max min object range round set slice sorted str sum
    tuple zip enumerate classmethod staticmethod property abc collections contextlib
    dataclasses datetime decimal enum fractions functools itertools math operator pathlib re struct
    textwrap typing typing_extensions os.path logging.getLogger numba numpy.array numpy.asarray
    numpy.arange numpy.dtype numpy.eye numpy.full numpy.linspace numpy.ones numpy.zeros numpy.log
    numpy.sqrt numpy.float32 torch.tensor torch.no_grad torch.inference_mode torch.enable_grad
    torch.compile torch.jit.script torch.device jax.jit
    """.split()  # noqa: SIM905
)
# Text that these receive is no sign of a file read by C: Python sees to it, or it is written.
_NOT_READING = frozenset(
    "open print exists isfile access save savez savefig to_csv imwrite".split()  # noqa: SIM905
)
_MARKS = {
    **dict.fromkeys(("globals", "eval", "exec", "__globals__", "f_globals"), "module"),
    **dict.fromkeys(("__doc__", "getdoc"), "docstrings"),
    **dict.fromkeys(("getsource", "getsourcelines"), "text"),
    **dict.fromkeys(("__subclasses__", "__init_subclass__"), "subclasses"),
}
_LONGEST_PATH, _SHORT = 300, 24


class Statement(NamedTuple):
    """One at the top of a module. References are dotted names; imported ones start with `=`."""

    # An effect always counts, a definition or an import once its name is reached. A lazy import,
    # under TYPE_CHECKING, never runs.
    role: Literal["effect", "definition", "subclass", "import", "lazy"]
    digest: str
    docstrings: str  # their digest
    lines: list[int]
    names: list[str]  # that it binds
    aliases: list[list[str]]  # of those, each imported one, and what it stands for
    imports: list[str]  # that running it, or calling what it defines, makes
    references: list[str]
    annotations: list[str]  # references that matter only when parameters are built for it
    marks: list[str]  # ways in which it looks at code without naming it
    literals: list[str]  # that could name a file


class Summary(NamedTuple):
    digest: str
    imports: list[str]  # dotted names, relative ones with their leading dots
    statements: list[Statement]
    is_opaque: bool = False  # compiled, or not valid Python


def summarise_source(text: str, path: str) -> Summary:
    tree = ast.parse(text, path)
    imports = {name for node in ast.walk(tree) for name in _imports(node)}
    known = {alias: name for node in ast.walk(tree) for alias, name in _aliases(node)}
    known |= {n.name: "" for n in tree.body if isinstance(n, (*_FUNCTIONS, ast.ClassDef))}
    statements = list(_statements(tree.body, known, lazy=False))
    return Summary(_digest(_outline(tree)), sorted(imports), statements)


def _statements(body: list[ast.stmt], known: dict[str, str], lazy: bool) -> Iterator[Statement]:
    for position, node in enumerate(body):
        lines = [node.lineno, node.end_lineno or node.lineno]
        test = ast.unparse(node.test) if isinstance(node, ast.If) else ""
        if isinstance(node, ast.Import | ast.ImportFrom):
            for (alias, name), imported in zip(_aliases(node), _imports(node)):
                role: Any = (
                    "effect" if name.startswith("__future__.") else "lazy" if lazy else "import"
                )
                bound = [alias], [[alias, name]], [imported]
                yield Statement(
                    role, _digest([alias, name])[:_SHORT], "", lines, *bound, [], [], [], []
                )
        elif isinstance(node, ast.If) and test.endswith("TYPE_CHECKING"):
            imports = [line for line in node.body if isinstance(line, ast.Import | ast.ImportFrom)]
            yield from _statements(list(imports), known, lazy=True)
            yield from _statements(node.orelse, known, lazy)
        elif isinstance(node, ast.If) and test == "__name__ == '__main__'":
            yield _statement(node, known)._replace(role="definition", names=["__main__"])
            yield from _statements(node.orelse, known, lazy)
        elif not _is_prose(node):
            yield _statement(node, known)
        elif not position:
            digest = _digest(ast.unparse(node))
            yield Statement("definition", digest, "", lines, ["__doc__"], [], [], [], [], [], [])


def _statement(node: ast.stmt, known: dict[str, str]) -> Statement:
    finder = _References()
    finder.visit(node)
    nodes, outer = list(ast.walk(node)), list(_in_scope(node))
    words = {getattr(part, key, None) for part in nodes for key in ("id", "attr", "name")}
    marks = {_MARKS[word] for word in words if word in _MARKS}
    if any(
        isinstance(p, ast.keyword) and p.arg == "metaclass" and "ABC" not in ast.unparse(p)
        for p in nodes
    ):
        marks.add("subclasses")
    if isinstance(node, _FUNCTIONS) and node.args.kwarg:
        marks.add("keywords")
    if "sys.modules" in " ".join(finder.references) and "__name__" in words:
        marks.add("module")
    registers = (
        isinstance(node, ast.ClassDef) and "subclasses" in marks and "__subclasses__" not in words
    )
    is_definition = _only_defines(node, known) and not registers
    role: Any = "subclass" if getattr(node, "bases", None) else "definition"
    aliases = [list(pair) for part in outer for pair in _aliases(part)]
    names = {name for part in outer for name in _bound(part)}
    if not is_definition:
        finder.references |= finder.annotations
    docstrings = [ast.unparse(part) for part in nodes if _is_prose(part)]
    return Statement(
        role=role if is_definition else "effect",
        digest=_digest(_outline(node))[:_SHORT],
        docstrings=_digest(docstrings)[:_SHORT] if docstrings else "",
        lines=[min(getattr(p, "lineno", node.lineno) for p in nodes), node.end_lineno or 0],
        names=sorted(names),
        aliases=aliases,
        imports=sorted({name for part in nodes for name in _imports(part)}),
        references=sorted(finder.references),
        annotations=sorted(finder.annotations),
        marks=sorted(marks),
        literals=sorted(_literals(nodes)),
    )


class _References(ast.NodeVisitor):
    """The global names that a statement uses, each with the attributes taken of it."""

    def __init__(self) -> None:
        self.references: set[str] = set()
        self.annotations: set[str] = set()
        self._found = self.references
        self._locals: set[str] = set()
        self._imported: list[tuple[str, str]] = []

    def visit_Name(self, node: ast.expr) -> None:
        parts: list[str] = []
        while isinstance(node, ast.Attribute):
            parts.insert(0, node.attr)
            node = node.value
        if not isinstance(node, ast.Name):
            self.visit(node)
        elif parts or not isinstance(node.ctx, ast.Store):
            if node.id not in self._locals:
                self._found.add(".".join([node.id, *parts]))
            meanings = (name for alias, name in self._imported if alias == node.id)
            self._found.update(".".join([f"={name}", *parts]) for name in meanings)

    visit_Attribute = visit_Name

    def visit_Call(self, node: ast.Call) -> None:
        if getattr(node.func, "id", "") in ("getattr", "hasattr") and node.args:
            for part in (ast.Attribute(node.args[0], BY_NAME, ast.Load()), *node.args[1:]):
                self.visit(part)
        else:
            self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        self._annotation(node.annotation, self.annotations if self._locals else self.references)
        for part in filter(None, (node.target, node.value)):
            self.visit(part)

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        self._imported += [pair for part in ast.walk(node) for pair in _aliases(part)]
        self.generic_visit(node)

    def visit_FunctionDef(self, node: Any) -> None:
        arguments = [part for part in ast.iter_child_nodes(node.args) if isinstance(part, ast.arg)]
        for part in (
            *getattr(node, "decorator_list", ()),
            *node.args.defaults,
            *node.args.kw_defaults,
        ):
            if part:
                self.visit(part)
        # A component is built from the annotations of its `__init__`.
        is_built = getattr(node, "name", "") == "__init__"
        for hint in (*(part.annotation for part in arguments), getattr(node, "returns", None)):
            self._annotation(hint, self.references if is_built else self.annotations)
        body = node.body if isinstance(node.body, list) else [node.body]
        inside = [part for line in body for part in _in_scope(line)]
        shared = {name for part in inside if isinstance(part, ast.Global) for name in part.names}
        own = {part.arg for part in arguments} | {name for part in inside for name in _bound(part)}
        outer, self._locals = self._locals, (self._locals | own | {""}) - shared
        pairs = [pair for part in inside for pair in _aliases(part)]
        self._imported += pairs
        self.references.update(f"={name}" for alias, name in pairs if alias in shared)
        for line in body:
            self.visit(line)
        self._locals = outer

    visit_AsyncFunctionDef = visit_Lambda = visit_FunctionDef

    def _annotation(self, node: ast.expr | None, found: set[str]) -> None:
        outer, self._found = self._found, found
        if node:
            self.visit(node)
            for part in ast.walk(node):
                if isinstance(part, ast.Constant) and isinstance(part.value, str):
                    with suppress(SyntaxError, ValueError):
                        self.visit(ast.parse(part.value, mode="eval"))
        self._found = outer


def _in_scope(node: ast.AST) -> Iterator[ast.AST]:
    """The node and its parts, less those in a scope of their own."""
    yield node
    if not isinstance(node, _SCOPES + _COMPREHENSIONS):
        for part in ast.iter_child_nodes(node):
            yield from _in_scope(part)


def _bound(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
        return [node.id]
    if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
        return [node.name]
    return [alias for alias, _ in _aliases(node)]


def _only_defines(node: ast.stmt, known: dict[str, str]) -> bool:
    """Whether running it does nothing but give names their values."""
    if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
        if not all(_is_pure(getattr(d, "func", d), known) for d in node.decorator_list):
            return False
        parts: list[Any] = list(node.decorator_list)
        if isinstance(node, ast.ClassDef):
            if not all(_only_defines(line, known) for line in node.body):
                return False
            parts += node.bases
        else:
            parts += filter(None, node.args.defaults + node.args.kw_defaults)
    elif isinstance(node, ast.Assign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        if any(isinstance(p, ast.Attribute | ast.Subscript) for t in targets for p in ast.walk(t)):
            return False
        if any(getattr(target, "id", "") == "__path__" for target in targets):
            return False
        parts = [node.value] if node.value else []
    else:
        return isinstance(node, ast.Pass) or isinstance(getattr(node, "value", 0), ast.Constant)
    return all(_is_pure(call.func, known) for part in parts for call in _calls(part))


def _calls(node: ast.AST) -> Iterator[ast.Call]:
    """Those that evaluating it may make. A lambda waits, unless it is handed to a call."""
    if isinstance(node, ast.Call):
        yield from (part for part in ast.walk(node) if isinstance(part, ast.Call))
    else:
        for part in ast.iter_child_nodes(node.args if isinstance(node, ast.Lambda) else node):
            yield from _calls(part)


def _is_pure(function: ast.expr, known: dict[str, str]) -> bool:
    if isinstance(function, ast.Attribute) and isinstance(function.value, ast.Constant):
        return True  # as in "a b".split()
    first, *rest = ast.unparse(function).split(".")
    parts = [*known.get(first, first).split("."), *rest]
    if parts[-1] in ("setter", "deleter", "resolve", "expanduser"):
        return "(" not in first or known.get(first.partition("(")[0], "").startswith("pathlib")
    return any(
        ".".join(parts[:n]) in _PURE for n in range(1, len(parts) + 1)
    ) and "(" not in "".join(parts)


def _literals(nodes: list[ast.AST]) -> set[str]:
    spared = {part.value for part in nodes if isinstance(part, ast.Expr)}
    for call in (part for part in nodes if isinstance(part, ast.Call)):
        if getattr(call.func, "attr", getattr(call.func, "id", "")) in _NOT_READING:
            spared.update(call.args)
    constants = (
        part.value for part in nodes if isinstance(part, ast.Constant) and part not in spared
    )
    return {
        text
        for text in constants
        if isinstance(text, str) and len(text) < _LONGEST_PATH and text.isprintable()
        if "." in text or "/" in text
    }


def _imports(node: ast.AST) -> list[str]:
    if isinstance(node, ast.ImportFrom):
        # Each name may be a submodule; those that are not resolve to their parent.
        return [imported_name(node, alias) for alias in node.names]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def _aliases(node: ast.AST) -> list[tuple[str, str]]:
    """The names that an import binds, each with the dotted name of its value."""
    if isinstance(node, ast.ImportFrom):
        return [(alias.asname or alias.name, imported_name(node, alias)) for alias in node.names]
    if isinstance(node, ast.Import):
        tops = (alias.name.partition(".")[0] for alias in node.names)
        return [(a.asname, a.name) if a.asname else (top, top) for a, top in zip(node.names, tops)]
    return []


def _digest(outline: Any) -> str:
    return hashlib.sha256(ascii(outline).encode()).hexdigest()


def imported_name(node: ast.ImportFrom, alias: ast.alias) -> str:
    return "." * node.level + (f"{node.module}." if node.module else "") + alias.name


def absolute(name: str, package: str) -> str:
    """Resolve the leading dots of an import made from within `package`."""
    bare = name.lstrip(".")
    if bare == name:
        return name
    parts = package.split(".")
    kept = parts[: max(0, len(parts) + 1 - (len(name) - len(bare)))]
    return ".".join(filter(None, [*kept, bare]))


def _outline(node: Any) -> Any:
    """The tree as nested lists, alike on every supported Python, which `ast.dump` is not."""
    if isinstance(node, list):
        return [_outline(item) for item in node if not _is_prose(item)]
    if isinstance(node, ast.Constant):
        return [node.value]
    if isinstance(node, ast.JoinedStr):
        return ["f", *(_outline(part) for part in node.values if getattr(part, "value", 0) != "")]
    if isinstance(node, ast.AST):
        fields = ((name, _outline(value)) for name, value in ast.iter_fields(node))
        return [type(node).__name__, *(field for field in fields if field[1] not in (None, []))]
    return node


def _is_prose(node: Any) -> bool:
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return isinstance(node.value.value, str)
    return False
