"""Which statements of the source a stage can reach, going by the names that they use.

What it reaches in other ways, as through `getattr`, is noticed while it runs.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

from hydrarig.engine.disk import Json, digest_of
from hydrarig.engine.keys.syntax import BY_NAME, Statement, Summary, absolute

EVERYTHING = "*"


class Source(NamedTuple):
    """A first-party or user module as it was when first read."""

    path: str | None  # None for a namespace package
    text: str | None  # None for a compiled extension
    folders: list[str] | None  # where its submodules lie; None if it is no package


class Index(Protocol):
    def source(self, module: str) -> Source | None: ...

    def summary(self, source: Source) -> Summary: ...


class Module:
    def __init__(self, name: str, source: Source, summary: Summary) -> None:
        self.name, self.source, self.summary = name, source, summary
        self.package = name if source.folders else name.rpartition(".")[0]
        self.reached: set[int] = set()  # positions among its statements
        self.by_name: dict[str, list[int]] = defaultdict(list)
        for position, statement in enumerate(summary.statements):
            for bound in statement.names:
                self.by_name[bound].append(position)

    def counted(self) -> list[Statement]:
        return [self.summary.statements[position] for position in sorted(self.reached)]


class Reach:
    """A root is a dotted name, or `module:name`, where the name may be empty or `*`."""

    def __init__(self, index: Index, roots: Iterable[str], skips: Callable[[str], bool]) -> None:
        self._index, self._skips = index, skips
        self.modules: dict[str, Module] = {}  # that get imported
        self.outside: set[str] = set()  # top-level modules that are no source of ours
        self.takes_any_keyword = False  # a root does, so it sees their order
        self._missing: set[str] = set()
        self._order: list[str] = []  # of the modules whose import has effects
        self._marks: set[str] = set()
        self._seen: set[tuple[str, tuple[str, ...], bool, bool]] = set()
        self._pending: list[tuple[Module, Statement, bool]] = []
        for root in sorted(roots):
            module, colon, name = root.partition(":")
            if not colon:
                self._follow(root, typed=True)
            elif (found := self._import(module)) and found.name == module and name:
                self._resolve(found, () if name == EVERYTHING else (name,), typed=True)
        while self._pending:
            self._visit(*self._pending.pop())
            if not self._pending and "subclasses" in self._marks:
                for found in list(self.modules.values()):
                    self._take_all(found, "subclass")

    def digests(self) -> dict[str, str]:
        """Of what counts in each module."""
        digests = {}
        for name, module in sorted(self.modules.items()):
            parts = [statement.digest for statement in module.counted()]
            if parts and "docstrings" in self._marks:
                parts += [statement.docstrings for statement in module.counted()]
            if parts and "text" in self._marks:
                parts.append(module.source.text or "")
            if module.summary.is_opaque:
                parts.append(module.summary.digest)
            if any(parts):
                digests[name] = digest_of(parts)
        for name in sorted(self._missing):
            digests[name] = "absent"
        if len(self._order) > 1:
            digests["(the order of imports)"] = digest_of(self._order)
        return digests

    def guards(self) -> Json:
        """For each module, the names that were not reached, and the lines that have effects."""
        return {name: guard_of(module) for name, module in sorted(self.modules.items())}

    def literals(self) -> dict[str, list[str]]:
        found = {
            name: sorted({text for statement in module.counted() for text in statement.literals})
            for name, module in sorted(self.modules.items())
        }
        return {name: texts for name, texts in found.items() if texts}

    def _import(self, dotted: str) -> Module | None:
        """Run the import of each package on the way. Returns the last module of ours."""
        found, parts = None, dotted.split(".")
        for depth in range(1, len(parts) + 1):
            name = ".".join(parts[:depth])
            if self._skips(name):
                if name != "hydrarig":
                    return None
            elif name in self.modules:
                found = self.modules[name]
            elif source := self._index.source(name):
                found = self._run(Module(name, source, self._index.summary(source)))
            else:
                if depth == 1:
                    self.outside.add(name)
                elif found and not {parts[depth - 1], EVERYTHING} & {*found.by_name}:
                    self._missing.update([name] * (parts[depth - 1] != EVERYTHING))
                break
        return found

    def _run(self, module: Module) -> Module:
        self.modules[module.name] = module
        for position, statement in enumerate(module.summary.statements):
            if statement.role in ("import", "effect"):
                for name in statement.imports:
                    self._import(absolute(name, module.package))
            if statement.role == "effect":
                self._take(module, position, False)
        if any(
            statement.role == "effect" and statement.references for statement in module.counted()
        ):
            self._order.append(module.name)
        return module

    def _follow(self, dotted: str, rest: tuple[str, ...] = (), *, typed: bool = False) -> None:
        """Reach what an import names, and the attributes `rest` of that."""
        if not (module := self._import(dotted)):
            return
        parent, _, leaf = dotted.rpartition(".")
        package = self.modules.get(parent) if module.name == dotted else None
        bindings = (
            (package.summary.statements[p] for p in package.by_name.get(leaf, ()))
            if package
            else ()
        )
        # `from lab import train` means the function, if the package binds that name to one.
        if package and any([leaf, dotted] not in _aliases(package, s) for s in bindings):
            self._resolve(package, (leaf, *rest), typed=typed)
        self._resolve(
            module, (*dotted.split(".")[module.name.count(".") + 1 :], *rest), typed=typed
        )

    def _resolve(
        self, module: Module, parts: tuple[str, ...], *, typed: bool = False, inside: bool = False
    ) -> None:
        """Reach an attribute of a module or, from `inside`, one of its globals."""
        if (module.name, parts, typed, inside) in self._seen or len(parts) > 32:
            return
        self._seen.add((module.name, parts, typed, inside))
        if parts == (BY_NAME,):  # which name it takes is noticed at run time
            return
        if not parts:  # the module itself is passed around
            for name in list(module.by_name):
                if name != "__main__":
                    self._resolve(module, (name,), inside=True)
            return
        name, rest = parts[0], parts[1:]
        statements, is_bound = module.summary.statements, False
        for position in module.by_name.get(name, []) + module.by_name.get(EVERYTHING, []):
            statement = statements[position]
            if inside and statement.role == "lazy":
                continue
            is_bound |= statement.role != "lazy" and name in statement.names
            self._take(module, position, typed)
            for alias, meaning in _aliases(module, statement):
                if alias == EVERYTHING:
                    self._star(meaning.removesuffix(".*"), parts, typed)
                elif alias == name:
                    self._follow(meaning, rest, typed=typed)
        if not is_bound and (inner := self.modules.get(f"{module.name}.{name}")):
            self._resolve(inner, rest, typed=typed)
        elif not is_bound and not inside and self._index.source(f"{module.name}.{name}"):
            self._follow(f"{module.name}.{name}", rest, typed=typed)
        elif not is_bound and not inside:
            self._resolve(module, ("__getattr__",), inside=True)

    def _star(self, dotted: str, parts: tuple[str, ...], typed: bool) -> None:
        if (module := self._import(dotted)) and module.name == dotted:
            self._resolve(module, ("__all__",), inside=True)
            self._resolve(module, () if parts == (EVERYTHING,) else parts, typed=typed, inside=True)

    def _take(self, module: Module, position: int, typed: bool) -> None:
        if typed or position not in module.reached:
            module.reached.add(position)
            self._pending.append((module, module.summary.statements[position], typed))

    def _take_all(self, module: Module, role: str) -> None:
        for position, statement in enumerate(module.summary.statements):
            if statement.role == role:
                self._take(module, position, False)

    def _visit(self, module: Module, statement: Statement, typed: bool) -> None:
        self._marks.update(statement.marks)
        self.takes_any_keyword |= typed and "keywords" in statement.marks
        if "module" in statement.marks:
            self._resolve(module, ())
        for name in statement.imports:
            self._import(absolute(name, module.package))
        for reference in statement.references + statement.annotations * typed:
            if reference.startswith("="):
                self._imported(absolute(reference[1:], module.package))
            else:
                self._resolve(module, tuple(reference.split(".")), inside=True)

    def _imported(self, dotted: str) -> None:
        """As `_follow`, for a name that ends in attributes, which are not missing modules."""
        parts = dotted.split(".")
        depth = 1
        while depth < len(parts) and self._index.source(".".join(parts[: depth + 1])):
            depth += 1
        self._follow(".".join(parts[:depth]), tuple(parts[depth:]))


def _aliases(module: Module, statement: Statement) -> list[list[str]]:
    return [[alias, absolute(meaning, module.package)] for alias, meaning in statement.aliases]


def guard_of(module: Module) -> Json:
    statements = module.summary.statements
    unreached = (
        name
        for name, positions in module.by_name.items()
        if not module.reached.issuperset(positions) and name.isidentifier()
    )
    return {
        "names": sorted(set(unreached) - {"__main__", "__all__", "__getattr__", "__dir__"}),
        "effects": [statement.lines for statement in statements if statement.role == "effect"],
    }
