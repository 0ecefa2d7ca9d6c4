"""Makes a worker run the source as it was at launch, and notes any other code that it loads."""

import importlib
import linecache
import os
import sys
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import resolve_name, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from hydrarig.engine.disk import Json, digest_of
from hydrarig.engine.errors import UserError
from hydrarig.engine.execution.observe.children.hydrarig_recorder import asker, is_users
from hydrarig.engine.execution.observe.observer import Observer
from hydrarig.engine.execution.observe.tripwires import Tripwires
from hydrarig.engine.execution.replay import replay_files
from hydrarig.engine.keys.code import Code, CodeIndex, is_engine, read_source
from hydrarig.engine.keys.reach import Source


@cache
def compiled(text: str, path: str) -> CodeType:
    return compile(text, path, "exec", dont_inherit=True)


class _TextLoader(SourceFileLoader):
    """Never uses a .pyc, which misses an edit that keeps the size within the same second."""

    def __init__(
        self, name: str, path: str, text: str, guard: tuple[Tripwires, Json] | None = None
    ) -> None:
        super().__init__(name, path)
        self._text, self._guard = text, guard
        linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)

    def get_source(self, fullname: str) -> str:
        return self._text

    def get_code(self, fullname: str | None) -> CodeType:
        return compiled(self._text, self.path)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._guard[0].guarded(self.name, self.path, self._guard[1]) if self._guard else None

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        if self._guard:
            self._guard[0].imported(module, self._guard[1])


class FrozenCode(MetaPathFinder):
    """Installed once, in a process that runs one stage and exits."""

    active: "FrozenCode | None" = None

    def __init__(self, code: Code, index: CodeIndex, observer: Observer) -> None:
        """`index` must have been made with the code's sources."""
        self._code, self._index, self._observer = code, index, observer
        self._tripwires = Tripwires(observer.note)
        self._path = list(sys.path)
        self._module_at: dict[str, str] = {}

    def install(self) -> None:
        for module, versions in self._code.imports.items():
            if (now := self._index.library(module)) != versions:
                raise UserError(f"{module} has changed since launch, from {versions} to {now}")
        for copy in replay_files(self._code.sources):
            self._observer.accounts_for(copy)
        FrozenCode.active = self
        sys.meta_path.insert(0, self)
        self._tripwires.watch_docstrings()
        import_module = importlib.import_module

        # The import system is not told of modules that are loaded already, such as warm libraries.
        def watched(name: str, package: str | None = None) -> ModuleType:
            caller = sys._getframe(1)
            if is_users(caller.f_code.co_filename) or caller.f_globals.get(
                "__name__", ""
            ).startswith("hydra."):
                self._note_library(resolve_name(name, package).partition(".")[0])
            return import_module(name, package)

        importlib.import_module = watched

    def complete(self, observed: Collection[str], inputs: list[Path]) -> Code:
        """The frozen code, with all that was loaded since, except from `inputs`."""
        sources: dict[str, Source] = {}
        for dependency in observed:
            kind, _, name = dependency.partition(":")
            if kind == "code":
                sources |= self._index.closure([name]).sources
            elif source := self._index.loaded(dependency):
                sources[dependency.removeprefix("module:")] = source
        sources = {
            name: source
            for name, source in sources.items()
            if not any(map(Path(source.path or "").is_relative_to, inputs))
        }
        return replace(self._code, sources=sources | self._code.sources)

    def fingerprint_at(self, path: str) -> str | None:
        """The fingerprint of the module loaded from `path`, with all that it imports."""
        if not (module := self._module_at.get(path)):
            return None
        with self._observer.paused():
            return digest_of(self._index.imported_by([module]).modules)

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if self._observer.is_paused or is_engine(fullname):  # the index asks the import system too
            return None
        with self._observer.paused():
            source, guard = self._index.source(fullname), None
            if elsewhere := self._elsewhere(fullname, path, source):
                return elsewhere
            # Code that is only checked, or that release 0.1.0 froze, has no reach to go beyond.
            is_foreseen = fullname in self._code.reach.get("guards", [fullname])
            if source and source.path and source.text is not None and self._code.reach:
                reach = (
                    self._code.reach if is_foreseen else self._index.closure([f"{fullname}:"]).reach
                )
                guard = self._tripwires, reach["guards"][fullname]
            is_ours = source or (
                "." in fullname and self._index.source(fullname.rpartition(".")[0])
            )
        if is_ours and not is_foreseen:
            self._observer.note(f"code:{fullname}:")
        if source is None and not path and is_users(asker(1, "importlib").f_code.co_filename):
            self._note_library(fullname)  # perhaps only to ask whether it is there
        if source is None or source.text is None:
            return None
        if source.path is None:
            spec = ModuleSpec(fullname, None, is_package=True)
            spec.submodule_search_locations = source.folders
            return spec
        self._module_at[source.path] = fullname
        self._observer.accounts_for(source.path)
        return _spec(fullname, source, guard)

    def _elsewhere(
        self, name: str, path: Sequence[str] | None, source: Source | None
    ) -> ModuleSpec | None:
        """A module of the user's that only the stage's own changes to the search path lead to."""
        parent = self._index.source(name.rpartition(".")[0]) if path else None
        if list(path) == parent.folders if path and parent else sys.path == self._path:
            return None
        if name.partition(".")[0] in sys.stdlib_module_names and not path:
            return None
        spec = PathFinder.find_spec(name, path)
        origin = (spec and spec.origin) or ""
        if (
            not spec
            or not origin.endswith(".py")
            or not is_users(origin)
            or self._index.library(name.partition(".")[0])
        ):
            return None
        if source and source.path and os.path.realpath(origin) == os.path.realpath(source.path):
            return None
        return _spec(name, read_source(Path(origin), spec.submodule_search_locations))

    def _note_library(self, top: str) -> None:
        with self._observer.paused():
            is_outside = top not in sys.stdlib_module_names and not self._index.source(top)
        if is_outside:
            self._observer.note(f"library:{top}")


def _spec(name: str, source: Source, guard: Any = None) -> ModuleSpec | None:
    loader = _TextLoader(name, source.path or "", source.text or "", guard)
    return spec_from_file_location(
        name, source.path, loader=loader, submodule_search_locations=source.folders
    )
