"""Makes a worker run the source as it was at launch, and notes any other code that it loads."""

import importlib
import linecache
import os
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import resolve_name, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from hydrarig.engine.disk import digest_of
from hydrarig.engine.errors import UserError
from hydrarig.engine.execution.replay import replay_files
from hydrarig.engine.keys.code import Code, CodeIndex, Source, is_engine, package_of, read_source
from hydrarig.engine.keys.syntax import absolute
from hydrarig.engine.store.results import Store

_WRITING = os.O_WRONLY | os.O_RDWR


@cache
def compiled(text: str, path: str) -> CodeType:
    return compile(text, path, "exec", dont_inherit=True)


class _TextLoader(SourceFileLoader):
    """Never uses a .pyc, which misses an edit that keeps the size within the same second."""

    def __init__(self, name: str, path: str, text: str) -> None:
        super().__init__(name, path)
        self._text = text
        linecache.cache[path] = (len(text), None, text.splitlines(keepends=True), path)

    def get_source(self, fullname: str) -> str:
        return self._text

    def get_code(self, fullname: str) -> CodeType:
        return compiled(self._text, self.path)


class FrozenCode(MetaPathFinder):
    """Installed once, in a process that runs one stage and exits."""

    active: "FrozenCode | None" = None

    def __init__(self, code: Code, store: Store) -> None:
        self._code = code
        self._index = CodeIndex(store.cache, frozen=code.sources)
        self._unforeseen: dict[str, str] = {}
        self._loaded: dict[str, Source] = {}
        self._module_at: dict[str, str] = {}
        self._accounted = {source.path for source in code.sources.values()}
        roots = {
            sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")
        }
        self._ignored = tuple(
            f"{root}/" for root in (*roots, store.root, Path(__file__).parents[2])
        )
        self._finding = False

    def install(self) -> None:
        for module, versions in self._code.imports.items():
            if (now := self._index.library(module)) != versions:
                raise UserError(f"{module} has changed since launch, from {versions} to {now}")
        self._accounted.update(replay_files(self._code.sources))
        FrozenCode.active = self
        sys.meta_path.insert(0, self)
        sys.addaudithook(self._audit)
        import_module = importlib.import_module

        # The import system is not told of modules that are loaded already, such as warm libraries.
        def watched(name: str, package: str | None = None) -> ModuleType:
            if sys._getframe(1).f_code.co_filename in self._module_at:
                self._note_import(resolve_name(name, package))
            return import_module(name, package)

        importlib.import_module = watched

    def seen(self) -> dict[str, str]:
        return dict(sorted(self._unforeseen.items()))

    def complete(self, inputs: list[Path]) -> Code:
        """The frozen code, with all that was loaded since as it was then, except from `inputs`."""
        sources = {
            name: source
            for name, source in self._loaded.items()
            if not any(map(Path(source.path or "").is_relative_to, inputs))
        }
        for name in list(sources):  # a namespace package has no file to note
            while not name.startswith("file:") and (name := name.rpartition(".")[0]):
                if (package := self._index.source(name)) and not package.path:
                    sources[name] = package
        return replace(self._code, sources=sources | self._code.sources)

    def adopt(self, earlier: dict[str, str]) -> bool:
        """Take over what an earlier attempt loaded, unless some of it has changed since."""
        if any(self._index.current(name) != then for name, then in earlier.items()):
            return False
        self._unforeseen.update(earlier)
        for dependency in earlier:
            if source := self._index.loaded(dependency):
                self._loaded[dependency.removeprefix("module:")] = source
        return True

    def fingerprint_at(self, path: str) -> str | None:
        """The fingerprint of the module loaded from `path`, with all that it imports."""
        module = self._module_at.get(path)
        return module and digest_of(self._index.closure([module]).modules)

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if self._finding or is_engine(fullname):
            return None
        self._finding = True  # the index asks the import system in turn
        try:
            source = self._index.source(fullname)
            if source is None or (source.path is None and fullname not in self._code.sources):
                return None
            if fullname not in self._code.sources:
                self._accounted.add(source.path)
                self._note(f"module:{fullname}", source, package_of(fullname, source))
        finally:
            self._finding = False
        if source.text is None:
            return None
        if source.path is None:
            spec = ModuleSpec(fullname, None, is_package=True)
            spec.submodule_search_locations = source.folders
            return spec
        self._module_at[source.path] = fullname
        loader = _TextLoader(fullname, source.path, source.text)
        return spec_from_file_location(
            fullname, source.path, loader=loader, submodule_search_locations=source.folders
        )

    def _note(self, dependency: str, source: Source, package: str) -> None:
        summary = self._index.summary(source)
        self._unforeseen[dependency] = summary.digest
        self._loaded[dependency.removeprefix("module:")] = source
        for name in summary.imports:
            self._note_import(absolute(name, package))

    def _note_import(self, module: str) -> None:
        top = module.partition(".")[0]
        finding, self._finding = self._finding, True
        try:
            if top not in self._code.imports and (
                self._index.library(top) or not self._index.exists(top)
            ):
                self._unforeseen[f"library:{top}"] = self._index.current(f"library:{top}")
        finally:
            self._finding = finding

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Catch code that bypasses the finder: runpy, exec of a file, a loader of one's own."""
        if event == "open":
            name, writing = str(arguments[0]), arguments[2] & _WRITING
        elif event == "exec":
            name, writing = getattr(arguments[0], "co_filename", ""), False
        elif event == "os.rename":
            name, writing = str(arguments[1]), True
        else:
            return
        if not name.endswith(".py") or self._finding:
            return
        path = os.path.abspath(name)  # noqa: PTH100 (links stay as they were written)
        if path in self._accounted or path.startswith(self._ignored) or "-packages/" in path:
            return
        # A file that the stage writes is its product, not its code.
        self._accounted.add(path)
        if not writing and Path(path).is_file():
            self._module_at[path] = ""
            cwd = Path.cwd()
            shown = Path(path).relative_to(cwd) if Path(path).is_relative_to(cwd) else path
            self._note(f"file:{shown}", read_source(Path(path)), "")
