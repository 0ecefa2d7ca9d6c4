"""Hears what a process reads, writes, lists and runs.

It also runs in a stage's child processes, on any Python, so it imports only the standard library.
A child appends what it hears to a journal, which the stage's own process reads.
"""

from __future__ import annotations

import os
import sys
import time
from _thread import get_ident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_WRITING = os.O_WRONLY | os.O_RDWR
_STANDARD = os.path.dirname(os.__file__) + "/"
_HYDRARIG = __file__.rpartition("/engine/")[0] + "/"
# These only pass a question on, so it is their caller who asks.
_GO_BETWEENS = ("os", "posixpath", "genericpath", "pathlib", "glob", "collections", "contextlib")
_COMMANDS = {"subprocess.Popen": 1, "os.system": 0, "os.exec": 1, "os.posix_spawn": 1}
_CHANGES = {"os.rename": 1, "os.link": 1, "os.symlink": 1, "os.remove": 0, "os.mkdir": 0}
_CHANGES.update({"os.truncate": 0, "shutil.rmtree": 0})


def is_users(filename: str) -> bool:
    library = filename.startswith((_STANDARD, _HYDRARIG, "<frozen")) or "-packages/" in filename
    return not library


def asker(depth: int, *more: str) -> Any:
    """The frame that is `depth` calls up from the caller, or the first above it that counts."""
    frame = sys._getframe(depth + 1)
    passing = _GO_BETWEENS + more
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in passing:
        frame = frame.f_back
    return frame


class Recorder:
    """An event is a kind, a name, the time, and for some kinds what was found."""

    def __init__(self, journal: str, is_stage: bool) -> None:
        self.events: list[tuple[str, str, int, str]] = []
        self.reads: dict[str, int] = {}  # apart, since they may be millions
        self.paused: set[int] = set()  # threads that are doing the engine's own work
        self.on_write: Callable[[str], None] = lambda path: None
        self._journal, self._is_stage = journal, is_stage
        self._heard: dict[str, set[str]] = {}
        self._cwd = os.getcwd() + "/"
        self._listed: set[str] = set()  # variables that a walk over the environment has passed
        self._set: set[str] = set()

    def install(self) -> None:
        sys.addaudithook(self._hear)
        os.register_at_fork(after_in_child=self._become_child)
        for name in ("stat", "lstat", "access"):
            self._watch_presence(name)
        self._watch_variables()

    def note(self, kind: str, name: str, found: str = "") -> None:
        heard = self._heard.setdefault(kind, set())
        if name in heard or (self.paused and get_ident() in self.paused):
            return
        heard.add(name)
        if self._is_stage:
            self.events.append((kind, name, time.time_ns(), found))
            return
        self.paused.add(get_ident())
        try:
            # Opened each time, since a child may close descriptors that it does not know.
            descriptor = os.open(self._journal, os.O_WRONLY | os.O_APPEND)
            os.write(descriptor, os.fsencode(f"{kind}\0{name}\0{time.time_ns()}\0{found}\0\0\n"))
            os.close(descriptor)
        except OSError:
            pass  # the stage is over
        finally:
            self.paused.discard(get_ident())

    def take(self, event: tuple[str, str, int, str]) -> None:
        """One from a child, so that later children need not report it again."""
        heard = self._heard.setdefault(event[0], set())
        if event[0] == "read":
            self.reads.setdefault(event[1], event[2])
        elif event[1] not in heard:
            heard.add(event[1])
            self.events.append(event)

    def _become_child(self) -> None:
        self._is_stage, self.paused = False, set()
        self.on_write = lambda path: None

    def _path(self, path: Any) -> str:
        name = path if type(path) is str else os.fsdecode(path)
        return name if name[:1] == "/" else self._cwd + name

    def _hear(self, event: str, arguments: Any) -> None:
        if event == "open":
            path, _, flags = arguments
            if type(path) is not str or path[:1] != "/":
                if type(path) is int:
                    return
                path = self._path(path)
            if flags & _WRITING:
                self._opened_to_write(path, flags)
            elif path not in self.reads and not (self.paused and get_ident() in self.paused):
                self.reads[path] = time.time_ns()
                if not self._is_stage:
                    self.note("read", path)
        elif event in _RARE and get_ident() not in self.paused:
            try:  # noqa: SIM105
                self._hear_rare(event, arguments)
            except (TypeError, ValueError, OSError):
                pass  # the call itself is about to fail

    def _opened_to_write(self, path: str, flags: int) -> None:
        if get_ident() in self.paused:
            return
        if flags & os.O_RDWR and not flags & (os.O_TRUNC | os.O_APPEND | os.O_EXCL):
            self.note("guess", path)  # read, unless it turns out to have been changed
        else:
            self.note("write", path)
        self.on_write(path)

    def _hear_rare(self, event: str, arguments: Any) -> None:
        if event in _CHANGES:
            path = self._path(arguments[_CHANGES[event]])
            if event != "os.mkdir" or not os.path.isdir(path):
                self.note("write", path)
                self.on_write(path)
        elif event in ("os.putenv", "os.unsetenv"):
            self._set.add(os.fsdecode(arguments[0]))
        elif event == "exec":
            name = getattr(arguments[0], "co_filename", "")
            if name.endswith(".py"):
                self.note("run", self._path(name))
        elif event in ("os.listdir", "os.scandir"):
            module = asker(2).f_globals.get("__name__", "")
            if not module.startswith(("importlib", "_frozen_importlib", "importlib_metadata")):
                self.note("list", self._path(arguments[0] or "."))
        elif event == "os.chdir":
            is_open = type(arguments[0]) is int
            folder = os.readlink(f"/dev/fd/{arguments[0]}") if is_open else self._path(arguments[0])
            if os.path.isdir(folder):
                self._cwd = os.path.realpath(folder) + "/"
        elif event == "import":
            if arguments[1]:  # an extension module
                self.note("guess", self._path(arguments[1]))
        elif event in ("ctypes.dlopen", "sqlite3.connect"):
            self.note("guess", self._path(arguments[0]))
        else:
            words = arguments[_COMMANDS[event]]
            words = [words] if isinstance(words, (str, bytes, os.PathLike)) else words
            folder = arguments[2] if event == "subprocess.Popen" and arguments[2] else "."
            self.note("command", "\n".join([self._path(folder), *map(os.fsdecode, words)]))

    def _watch_presence(self, name: str) -> None:
        """There is no audit event for these."""
        original = getattr(os, name)

        def watched(path: Any, *arguments: Any, **options: Any) -> Any:
            if get_ident() in self.paused or type(path) is int or options.get("dir_fd") is not None:
                return original(path, *arguments, **options)
            found = "absent"
            try:
                result = original(path, *arguments, **options)
                found = "present" if result else found
                return result
            finally:
                if is_users((user := asker(1)).f_code.co_filename) and isinstance(path, _PATHS):
                    self.note("check", self._path(path), found)
                    if (
                        _called_by(user) in ("watched", "stat", "getsize", "getmtime")
                        and name != "access"
                    ):
                        self.note("guess", self._path(path))

        watched.__name__ = watched.__qualname__ = name
        watched.__module__ = "os"
        setattr(os, name, watched)
        for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            if original in able:
                able.add(watched)
        if original in os.supports_effective_ids:
            os.supports_effective_ids.add(watched)

    def _watch_variables(self) -> None:
        cls: Any = type(os.environ)
        get, walk = cls.__getitem__, cls.__iter__

        def watched_get(environment: Any, key: Any) -> Any:
            name = os.fsdecode(key) if isinstance(key, bytes) else key
            if name in self._listed:  # as in a copy of the whole
                self._listed.discard(name)
            elif name not in self._set and is_users(asker(1).f_code.co_filename):
                self.note("variable", str(name))
            return get(environment, key)

        def watched_walk(environment: Any) -> Any:
            frame = asker(1)
            if is_users(frame.f_code.co_filename):
                for name in _variables_in(frame.f_code):
                    self.note("variable", name + "*" * name.endswith("_"))
            keys = list(walk(environment))
            # `items()` and `copy()` go on to fetch each, where a plain loop need not.
            self._listed = set() if sys._getframe(1) is frame else set(map(os.fsdecode, keys))
            return iter(keys)

        cls.__getitem__, cls.__iter__ = watched_get, watched_walk


def _called_by(user: Any) -> str:
    """The name of the function that this frame is calling."""
    frame: Any = sys._getframe(1)
    while frame.f_back not in (user, None):
        frame = frame.f_back
    return frame.f_code.co_name


def _variables_in(code: Any) -> list[str]:
    """The texts in a function that look like a variable's name, or the start of one."""
    texts = [const for const in code.co_consts if isinstance(const, str)]
    return [text for text in texts if text.isupper() and text.isidentifier()]


_PATHS = (str, bytes, os.PathLike)
_RARE = {"exec", "import", "os.putenv", "os.unsetenv", "os.listdir", "os.scandir", "os.chdir"}
_RARE.update(_COMMANDS, _CHANGES, ["ctypes.dlopen", "sqlite3.connect"])
