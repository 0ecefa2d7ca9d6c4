"""Files that a loop writes outside `ctx.out`. They are the user's, so no checkpoint holds them.

That is harmless unless the stage empties them as it starts, and the loop fills them again.
"""

import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from threading import get_ident
from typing import Any

from hydrarig.engine.disk import entries
from hydrarig.engine.execution.resume.kind import Unrestorable, is_own_module
from hydrarig.engine.keys.digests import stamp

_WRITING = os.O_WRONLY | os.O_RDWR
_MEND = "Write it in ctx.out, which comes back as it was"
_SPAWNS = ("subprocess.Popen", "os.system", "os.posix_spawn")


class Activity:
    """What this process has done to the world around it."""

    def __init__(self) -> None:
        self.emptied: set[str] = set()  # files and folders
        self.written: set[str] = set()
        self.temporary: list[str] = []
        self.spawned = self.forked = False
        self._unheard: int | None = None  # a thread

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For the engine's own writing."""
        self._unheard = get_ident()
        try:
            yield
        finally:
            self._unheard = None

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._unheard and self._unheard == get_ident():
            return
        if event == "open":
            if arguments[2] & _WRITING and not isinstance(arguments[0], int):
                self.written.add(path := _absolute(arguments[0]))
                if arguments[2] & os.O_TRUNC:
                    self.emptied.add(path)
        elif event in ("os.remove", "shutil.rmtree"):
            if arguments[-1] in (None, -1):  # or its name is relative to another folder
                self.emptied.add(_absolute(arguments[0]))
        elif event == "tempfile.mkdtemp":
            frame: Any = sys._getframe(1)
            while frame.f_back and frame.f_globals.get("__name__") == "tempfile":
                frame = frame.f_back
            if is_own_module(frame.f_globals.get("__name__")):
                self.temporary.append(_absolute(arguments[0]))
        elif event in _SPAWNS:
            self.spawned = True
        elif event == "os.fork":
            self.forked = True


@cache
def activity() -> Activity:
    sys.addaudithook((heard := Activity()).hear)
    return heard


class Scratch:
    """Made as the loop begins."""

    def __init__(self, own: Collection[Path]) -> None:
        """Files below the folders in `own` are looked after."""
        self._own = tuple(f"{folder}/" for folder in own)
        self._emptied = set(activity().emptied)
        activity().written.clear()
        self._listings = {folder: _listing(folder) for folder in activity().temporary}

    def filled(self) -> list[str]:
        """The files that the loop has written. Raises Unrestorable if they would be lost."""
        for folder in activity().temporary:
            if not folder.startswith(self._own) and _listing(folder) != self._listings.get(
                folder, {}
            ):
                raise Unrestorable(f"the loop keeps files in the temporary folder {folder}", _MEND)
        written = [path for path in activity().written if not path.startswith(self._own)]
        return sorted(filter(os.path.isfile, written))

    def require_kept(self, filled: list[str]) -> None:
        for path in map(Path, filled):
            if not self._emptied.isdisjoint(map(str, (path, *path.parents))):
                raise ValueError(f"the stage empties {path}, which the loop had written. {_MEND}")


def _absolute(path: Any) -> str:
    return os.path.abspath(os.fsdecode(path))  # noqa: PTH100 (a Path for each file is slow)


def _listing(folder: str) -> dict[str, list[int]]:
    return {name: stamp(status) for name, status in entries(folder)}
