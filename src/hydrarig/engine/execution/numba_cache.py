"""Ties numba's cache to the frozen source.

numba judges a cached kernel by the one file on disk that defines it. That serves stale machine
code after an edit to a function or constant that the kernel imports, or during a sweep.
"""

from pathlib import Path
from typing import Any

from numba.core import caching

from hydrarig.engine.execution.frozen import FrozenCode


class _Frozen:
    _py_file: str

    def get_source_stamp(self) -> Any:
        stamp = FrozenCode.active and FrozenCode.active.fingerprint_at(self._py_file)
        return stamp or super().get_source_stamp()  # type: ignore[misc]

    def get_disambiguator(self) -> str:
        # Apart from the entries of ordinary imports, so that the two do not evict each other.
        return f"{super().get_disambiguator()}-frozen"  # type: ignore[misc]


class UserProvided(_Frozen, caching.UserProvidedCacheLocator):
    pass


class InTree(_Frozen, caching.InTreeCacheLocator):
    pass


class UserWide(_Frozen, caching.UserWideCacheLocator):
    @classmethod
    def from_function(cls, py_func: Any, py_file: str) -> Any:
        """Also for frozen source whose file is not on this machine, as in an imported run."""
        if (
            not Path(py_file).exists()
            and FrozenCode.active
            and FrozenCode.active.fingerprint_at(py_file)
        ):
            return cls(py_func, py_file)
        return super().from_function(py_func, py_file)
