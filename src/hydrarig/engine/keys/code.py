"""The code behind a stage, found by following imports in source, without running any of it."""

import hashlib
import sys
import sysconfig
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from importlib.util import decode_source
from pathlib import Path

from hydrarig.engine.disk import Json, digest_of, read_cache, write_cache
from hydrarig.engine.errors import EXTRA_OF_MODULE, UserError
from hydrarig.engine.keys.digests import file_digest
from hydrarig.engine.keys.libraries import providers
from hydrarig.engine.keys.reach import Reach, Source
from hydrarig.engine.keys.syntax import Statement, Summary, absolute, summarise_source

_ENGINE_PACKAGES = ("cli", "engine", "launch", "report")
_CACHED_SUMMARIES = 600
ABSENT = "absent"


@dataclass(frozen=True)
class Code:
    """Everything that a set of targets imports, and what of it they can reach."""

    modules: dict[str, str]  # syntax digests
    imports: dict[str, dict[str, str]]  # by top-level module, the versions that provide it
    sources: dict[str, Source]  # by module, or as `file:<path>` if a stage loaded it by path
    absent: frozenset[str]  # imported somewhere, but not installed
    # `modules` and `libraries`, which are in the key; and for the worker, `guards` and the like.
    reach: Json = field(default_factory=dict)

    @property
    def reached(self) -> dict[str, str]:
        return self.reach["modules"]

    @property
    def libraries(self) -> dict[str, str]:
        return self.reach["libraries"]

    @cached_property
    def fingerprint(self) -> str:
        return digest_of([self.reached, self.libraries])

    @property
    def lacks_extra(self) -> bool:
        return not self.absent.isdisjoint(EXTRA_OF_MODULE)

    @cached_property
    def snapshot(self) -> Json:
        """What a worker needs to run this code later, whatever happens to the files."""
        parts = {"modules": self.modules, "imports": self.imports, "sources": self.sources}
        return parts | ({"reach": self.reach} if self.reach else {})

    @cached_property
    def snapshot_digest(self) -> str:
        return digest_of(self.snapshot)

    @classmethod
    def from_snapshot(cls, record: Json) -> "Code":
        sources = {name: Source(*fields) for name, fields in record["sources"].items()}
        reach = record.get("reach", {})
        return cls(record["modules"], record["imports"], sources, frozenset(), reach)


def is_engine(module: str) -> bool:
    parts = module.split(".")
    return parts[0] == "hydrarig" and (len(parts) == 1 or parts[1] in _ENGINE_PACKAGES)


def is_among(name: str, untracked: Iterable[str]) -> bool:
    """Whether a module, a library or a variable is one of these, or lies within one."""
    dotted = f"{name.replace('-', '_')}."
    return any(dotted.startswith(f"{entry.replace('-', '_')}.") for entry in untracked)


def make_importable(folder: Path) -> None:
    """Put `folder` ahead of installed packages, but not of the standard library."""
    site = sysconfig.get_path("purelib")
    if str(folder) not in sys.path:
        sys.path.insert(sys.path.index(site) if site in sys.path else len(sys.path), str(folder))


class CodeIndex:
    """Reads each module once, so one launch sees one version of the source."""

    def __init__(
        self,
        cache: Path | None = None,
        frozen: dict[str, Source] | None = None,
        path: list[str] | None = None,
    ) -> None:
        self._cache = cache and cache / "statements-1.json"
        self._unsaved = False
        self._sources: dict[str, Source | None] = dict(frozen or {})
        self._libraries: dict[str, dict[str, str]] = {}
        self._closures: dict[tuple[frozenset[str], tuple[str, ...]], Code] = {}
        self._used: dict[str, Summary] = {}
        self._path = list(path or sys.path)

    @cached_property
    def _summaries(self) -> Json:
        return read_cache(self._cache) if self._cache else {}

    def save(self) -> None:
        if self._cache and self._unsaved:
            idle = [item for item in self._summaries.items() if item[0] not in self._used]
            write_cache(self._cache, dict(idle[-_CACHED_SUMMARIES:]) | self._used)
            self._unsaved = False

    def adopt(self, module: str, source: Source) -> None:
        """For a script, which no import leads to."""
        self._sources[module] = source

    def source(self, module: str) -> Source | None:
        """The module, if it is first-party or a user's."""
        if module not in self._sources:
            parent, _, leaf = module.rpartition(".")
            if not parent:
                self._sources[module] = self._find_top_level(module)
            elif (package := self.source(parent)) and package.folders:
                self._sources[module] = _find_in(package.folders, leaf)
            else:
                self._sources[module] = None
        return self._sources[module]

    def library(self, module: str) -> dict[str, str]:
        """The versions of the distributions that provide a top-level module."""
        self.source(module)
        return self._libraries.get(module, {})

    def exists(self, module: str) -> bool:
        return bool(
            module in sys.stdlib_module_names or self.source(module) or self.library(module)
        )

    def summary(self, source: Source) -> Summary:
        if source.text is None:
            return Summary(file_digest(source.path or ""), [], [], True)
        raw = hashlib.sha256(source.text.encode()).hexdigest()
        if raw in self._summaries and raw not in self._used:
            digest, imports, statements, is_opaque = self._summaries[raw]
            self._used[raw] = Summary(
                digest, imports, [Statement(*s) for s in statements], is_opaque
            )
        elif raw not in self._used:
            self._unsaved = True
            try:
                self._used[raw] = summarise_source(source.text, source.path or "")
            except SyntaxError:
                # It may never be imported; if it is, the stage fails with Python's own message.
                self._used[raw] = Summary(raw, [], [], True)
        return self._used[raw]

    def closure(self, targets: Iterable[str], untracked: Iterable[str] = ()) -> Code:
        asked = frozenset(targets), tuple(untracked)
        if asked not in self._closures:
            self._closures[asked] = self._narrowed(self.imported_by(asked[0]), *asked)
        return self._closures[asked]

    def loaded(self, dependency: str) -> Source | None:
        """Today's source of a `module:` or `file:`."""
        kind, _, name = dependency.partition(":")
        if kind == "file":
            return read_source(Path(name)) if Path(name).is_file() else None
        return self.source(name) if kind == "module" else None

    def imported_by(self, roots: Iterable[str]) -> Code:
        """As `closure`, without working out what of it they reach."""
        sources: dict[str, Source] = {}
        modules: dict[str, str] = {}
        tops: set[str] = set()
        pending = [root.partition(":")[0] for root in roots]
        while pending:
            parts = pending.pop().split(".")
            tops.add(parts[0])
            for depth in range(1, len(parts) + 1):
                module = ".".join(parts[:depth])
                if module in sources or is_engine(module):
                    continue
                if not (source := self.source(module)):
                    break
                summary = self.summary(source)
                sources[module], modules[module] = source, summary.digest
                pending += [absolute(name, package_of(module, source)) for name in summary.imports]
        return Code(
            modules=dict(sorted(modules.items())),
            imports={top: self.library(top) for top in sorted(tops) if self.library(top)},
            sources=sources,
            absent=frozenset(top for top in tops if not self.exists(top)),
        )

    def _narrowed(self, code: Code, roots: frozenset[str], untracked: tuple[str, ...]) -> Code:
        reach = Reach(self, roots, lambda name: is_engine(name) or is_among(name, untracked))
        missing = {top: ABSENT for top in sorted(reach.outside) if not self.exists(top)}
        libraries = sorted(item for top in reach.outside for item in self.library(top).items())
        found = {
            "modules": reach.digests() | missing,
            "libraries": {name: v for name, v in libraries if not is_among(name, untracked)},
            "guards": reach.guards(),
            "literals": reach.literals(),
            "takes_any_keyword": reach.takes_any_keyword,
        }
        return replace(code, reach=found)

    def _spec_of(self, module: str) -> ModuleSpec | None:
        """As a launch finds it, whatever a running stage has since done to `sys.path`."""
        if sys.modules.get(module, module) is None:  # Python's way to forbid an import
            return None
        present, sys.path = sys.path, self._path
        try:
            specs = (finder.find_spec(module, None) for finder in sys.meta_path)
            return next(filter(None, specs), None)
        finally:
            sys.path = present

    def _find_top_level(self, module: str) -> Source | None:
        if module in sys.stdlib_module_names or module == "__main__" or not module.isidentifier():
            return None
        spec = self._spec_of(module)
        if spec is None:
            return None
        folders = list(spec.submodule_search_locations or []) or None
        origin = spec.origin if spec.has_location else None
        if module != "hydrarig":
            for place in folders or filter(None, [origin]):
                self._libraries.setdefault(module, {}).update(providers(module, Path(place).parent))
            if self._libraries.get(module):
                return None
        if origin is None:
            return Source(None, "", folders) if folders else None
        return read_source(Path(origin), folders)


def package_of(module: str, source: Source) -> str:
    return module if source.folders else module.rpartition(".")[0]


def read_source(path: Path, folders: list[str] | None = None) -> Source:
    try:
        text = decode_source(path.read_bytes()) if path.suffix == ".py" else None
    except (OSError, SyntaxError, UnicodeDecodeError) as error:
        raise UserError(f"cannot read the module {path}: {error}") from error
    return Source(str(path.absolute()), text, folders)


def _find_in(folders: list[str], name: str) -> Source | None:
    portions = []
    for folder in map(Path, folders):
        if (folder / name / "__init__.py").is_file():
            return read_source(folder / name / "__init__.py", [str(folder / name)])
        for suffix in (*EXTENSION_SUFFIXES, ".py"):
            if (folder / f"{name}{suffix}").is_file():
                return read_source(folder / f"{name}{suffix}")
        if name and (folder / name).is_dir():
            portions.append(str(folder / name))
    return Source(None, "", portions) if portions else None
