"""The libraries that a stage has used beyond those that its own code names."""

import sys
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from types import ModuleType

from hydrarig.engine.keys.code import Code, CodeIndex
from hydrarig.engine.keys.libraries import metadata_folders, providers, requirements


class Libraries:
    def __init__(self, index: CodeIndex) -> None:
        self._index = index
        self._scanned = set(sys.modules)
        # The engine and other stages may have imported these. They count only if something used
        # here needs them.
        self._warm = _warm_libraries(len(sys.modules))
        self._in_key: set[str] = set()
        self._used: set[str] = set()
        self._pending: set[str] = set()

    def expect(self, code: Code) -> None:
        libraries = code.reach.get("libraries", {})
        self._in_key = {
            top for top, found in code.imports.items() if found.keys() & libraries.keys()
        }
        self._pending |= self._in_key

    def ran(self, path: str) -> bool:
        """Take note of a file that a child process ran. Says whether it is a library's."""
        _, found, inner = path.rpartition("-packages/")
        self._pending.update([inner.partition("/")[0].removesuffix(".py")] * bool(found))
        return bool(found)

    def newly_used(self) -> Iterator[str]:
        for name in sys.modules.keys() - self._scanned:
            self._scanned.add(name)
            top, module = name.partition(".")[0], sys.modules.get(name)
            if top in sys.stdlib_module_names or top == "hydrarig" or not self._index.library(top):
                continue
            self._pending.add(top)
            if type(module) is ModuleType:  # it may use a warm one without saying so
                held = (value for value in list(vars(module).values()) if type(value) is ModuleType)
                self._pending |= {
                    value.__name__.partition(".")[0] for value in held
                } & self._warm.keys()
        while self._pending:
            if (top := self._pending.pop()) not in self._used and self._index.library(top):
                self._used.add(top)
                self._pending |= self._warm_needs(top)
                if top not in self._in_key:
                    yield f"library:{top}"

    def _warm_needs(self, top: str) -> set[str]:
        needed = requirements(top, folder) if (folder := _folder_of(top)) else set()
        return {name for name, distributions in self._warm.items() if needed & distributions}


def learn_warm_libraries() -> None:
    """Before a fork, so that each worker need not."""
    _warm_libraries(len(sys.modules))
    metadata_folders.cache_clear()  # a worker must see an upgrade since the launch


@lru_cache(1)
def _warm_libraries(count: int) -> dict[str, set[str]]:
    """The distributions of each top-level module, while `count` modules are loaded."""
    tops = {name.partition(".")[0] for name in sys.modules} - sys.stdlib_module_names
    # Every process imports the last, for setuptools.
    folders = {top: _folder_of(top) for top in tops - {"hydrarig", "__main__", "_distutils_hack"}}
    found = {top: folder for top, folder in folders.items() if folder}
    for top, folder in found.items():
        requirements(top, folder)
    return {top: set(providers(top, folder)) for top, folder in found.items()}


def _folder_of(top: str) -> Path | None:
    module = sys.modules.get(top)
    place = next(iter(getattr(module, "__path__", ())), getattr(module, "__file__", None))
    return Path(place).parent if place else None
