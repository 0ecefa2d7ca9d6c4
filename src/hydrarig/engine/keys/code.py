"""The code behind a stage, found by following imports in source, without running any of it."""

import hashlib
import sys
import sysconfig
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import decode_source, find_spec
from pathlib import Path
from typing import NamedTuple

from hydrarig.engine.disk import Json, digest_of, read_cache, write_cache
from hydrarig.engine.errors import EXTRA_OF_MODULE, UserError
from hydrarig.engine.keys.libraries import providers
from hydrarig.engine.keys.syntax import Summary, absolute, summarise_source

_ENGINE_PACKAGES = ("cli", "engine", "launch", "report")
_CACHED_SUMMARIES = 2000
ABSENT = "absent"


class Source(NamedTuple):
    """A first-party or user module as it was when first read."""

    path: str | None  # None for a namespace package
    text: str | None  # None for a compiled extension
    folders: list[str] | None  # where its submodules lie; None if it is no package


@dataclass(frozen=True)
class Code:
    """Everything that a set of targets imports."""

    modules: dict[str, str]  # syntax digests
    imports: dict[str, dict[str, str]]  # by top-level module, the versions that provide it
    sources: dict[str, Source]  # by module, or as `file:<path>` if a stage loaded it by path
    absent: frozenset[str]  # imported somewhere, but not installed

    @cached_property
    def libraries(self) -> dict[str, str]:
        return dict(sorted(item for found in self.imports.values() for item in found.items()))

    @cached_property
    def fingerprint(self) -> str:
        return digest_of(self.modules)

    @property
    def lacks_extra(self) -> bool:
        return not self.absent.isdisjoint(EXTRA_OF_MODULE)

    @cached_property
    def snapshot(self) -> Json:
        """What a worker needs to run this code later, whatever happens to the files."""
        return {"modules": self.modules, "imports": self.imports, "sources": self.sources}

    @cached_property
    def snapshot_digest(self) -> str:
        return digest_of(self.snapshot)

    @classmethod
    def from_snapshot(cls, record: Json) -> "Code":
        sources = {name: Source(*fields) for name, fields in record["sources"].items()}
        return cls(record["modules"], record["imports"], sources, frozenset())


def is_engine(module: str) -> bool:
    parts = module.split(".")
    return parts[0] == "hydrarig" and (len(parts) == 1 or parts[1] in _ENGINE_PACKAGES)


def make_importable(folder: Path) -> None:
    """Put `folder` ahead of installed packages, but not of the standard library."""
    site = sysconfig.get_path("purelib")
    if str(folder) not in sys.path:
        sys.path.insert(sys.path.index(site) if site in sys.path else len(sys.path), str(folder))


class CodeIndex:
    """Reads each module once, so one launch sees one version of the source."""

    def __init__(self, cache: Path | None = None, frozen: dict[str, Source] | None = None) -> None:
        self._cache = cache and cache / "syntax.json"
        self._unsaved = False
        self._sources: dict[str, Source | None] = dict(frozen or {})
        self._libraries: dict[str, dict[str, str]] = {}
        self._closures: dict[frozenset[str], Code] = {}

    @cached_property
    def _summaries(self) -> Json:
        return read_cache(self._cache) if self._cache else {}

    def save(self) -> None:
        if self._cache and self._unsaved:
            write_cache(self._cache, dict(list(self._summaries.items())[-_CACHED_SUMMARIES:]))
            self._unsaved = False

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
            return Summary(hashlib.sha256(Path(source.path or "").read_bytes()).hexdigest(), [])
        raw = hashlib.sha256(source.text.encode()).hexdigest()
        if raw not in self._summaries:
            self._unsaved = True
            try:
                self._summaries[raw] = summarise_source(source.text, source.path or "")
            except SyntaxError:
                # It may never be imported; if it is, the stage fails with Python's own message.
                self._summaries[raw] = Summary(raw, [])
        return Summary(*self._summaries[raw])

    def closure(self, targets: Iterable[str]) -> Code:
        roots = frozenset(targets)
        if roots not in self._closures:
            self._closures[roots] = self._follow(roots)
        return self._closures[roots]

    def current(self, dependency: str) -> str:
        """Today's fingerprint of a `module:`, `file:` or `library:` that a stage loaded."""
        kind, _, name = dependency.partition(":")
        if kind == "library":
            return " ".join(map("==".join, self.library(name).items())) or ABSENT
        return self.summary(source).digest if (source := self.loaded(dependency)) else ABSENT

    def loaded(self, dependency: str) -> Source | None:
        """Today's source of a `module:` or `file:`."""
        kind, _, name = dependency.partition(":")
        if kind == "file":
            return read_source(Path(name)) if Path(name).is_file() else None
        return self.source(name) if kind == "module" else None

    def _follow(self, roots: frozenset[str]) -> Code:
        sources: dict[str, Source] = {}
        modules: dict[str, str] = {}
        tops: set[str] = set()
        pending = list(roots)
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

    def _find_top_level(self, module: str) -> Source | None:
        if module in sys.stdlib_module_names or module == "__main__" or not module.isidentifier():
            return None
        try:
            spec = find_spec(module)
        except ValueError:  # imported already, by something that left it no spec
            spec = None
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
