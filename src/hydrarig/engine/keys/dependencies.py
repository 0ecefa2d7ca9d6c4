"""What a stage used without declaring it, and what each such thing is like now.

A dependency is `<kind>:<name>`. A result is reused only while each has the fingerprint on record.

    code:lab.utils:title    a name in a module; `*` is all of them, and nothing is the import alone
    docstrings:lab.utils:title
    file:tools/run.py       source that was run by its path, by its syntax
    library:scipy           by its top-level module
    data:table.csv          by its bytes
    files:images/cats       each file of a folder, by its times, where thousands were read
    listing:images          a folder's names
    presence:extra.yaml     whether it is a file, a folder or absent
    variable:LAB_MODE       by a slow digest; with a final `*`, all that begin so
"""

import os
import re
import stat
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from hydrarig.engine.disk import digest_of
from hydrarig.engine.environment import reveal, slow_digest
from hydrarig.engine.errors import UserError
from hydrarig.engine.keys.code import ABSENT, CodeIndex, is_among
from hydrarig.engine.keys.digests import LITTER, digests_of

MEANWHILE = "changed while the stage ran"
CODE = ("code", "docstrings", "file", "library", "module")
PATHS = ("data", "file", "files", "listing", "presence")
_VARIABLE = re.compile(r"\$\{([\w.-]+)\}")


def is_code(dependency: str) -> bool:
    return dependency.partition(":")[0] in CODE


class Probe:
    """Looks at each thing once, so one launch sees one state of the world."""

    def __init__(
        self,
        index: CodeIndex,
        cache: Path | None,
        *,
        remember: bool = True,
        environment: Mapping[str, str] = os.environ,
        cwd: Path | None = None,
    ) -> None:
        self.index, self._cache, self._remember = index, cache, remember
        self._environment, self._cwd = environment, cwd or Path.cwd()
        self._known: dict[tuple[str, tuple[str, ...]], str] = {}

    def changed(
        self, observed: Mapping[str, str], untracked: Collection[str] = ()
    ) -> dict[str, str]:
        """Today's fingerprints of those that differ."""
        tracked = (
            name for name in observed if not (untracked and self.is_untracked(name, untracked))
        )
        now = {name: self.current(name, untracked) for name in tracked}
        return {
            name: found for name, found in now.items() if not _holds(name, observed[name], found)
        }

    def current(self, dependency: str, untracked: Collection[str] = ()) -> str:
        asked = dependency, tuple(untracked) if dependency.startswith("code:") else ()
        if asked not in self._known:
            try:
                self._known[asked] = self._look(*asked)
            except (FileNotFoundError, NotADirectoryError):
                self._known[asked] = ABSENT
            except (OSError, UserError):
                self._known[asked] = "unreadable"
        return self._known[asked]

    def is_untracked(self, dependency: str, untracked: Collection[str]) -> bool:
        kind, _, name = dependency.partition(":")
        if kind in PATHS:
            path = self.path_of(name)
            places = (
                self.path_of(os.path.expanduser(reveal(entry, lenient=True))) for entry in untracked
            )
            return any(f"{path}/".startswith(f"{p}/") or fnmatchcase(path, p) for p in places)
        if kind == "variable":
            return any(fnmatchcase(name, entry) for entry in untracked)
        names = [name.partition(":")[0], *(self.index.library(name) if kind == "library" else ())]
        return any(is_among(name, untracked) for name in names)

    def path_of(self, name: str) -> str:
        """A name is relative to the working directory, and has `${NAME}` for a variable's value."""
        real = _VARIABLE.sub(lambda match: self._environment.get(match[1], match[0]), name)
        return os.path.normpath(os.path.join(self._cwd, real))

    def _look(self, dependency: str, untracked: tuple[str, ...]) -> str:
        kind, _, name = dependency.partition(":")
        if kind == "library":
            found = self.index.library(name)
            return " ".join(map("==".join, sorted(found.items()))) or (
                "source" if self.index.exists(name) else ABSENT
            )
        if kind == "variable":
            names = sorted(filter(lambda known: fnmatchcase(known, name), self._environment))
            values = [(known, self._environment[known]) for known in names]
            return slow_digest(name, ascii(values)) if values else ABSENT
        if kind in ("code", "docstrings", "module"):
            module, _, attribute = name.partition(":")
            if not (source := self.index.source(module)):
                return ABSENT
            if kind == "code":
                return self.index.closure([name], untracked).fingerprint
            summary = self.index.summary(source)
            owners = (s.docstrings for s in summary.statements if attribute in s.names)
            return summary.digest if kind == "module" else digest_of(list(owners))
        return self._look_at(kind, self.path_of(name))

    def _look_at(self, kind: str, path: str) -> str:
        status = os.stat(path)
        if kind == "listing":
            return digest_of(sorted(set(os.listdir(path)) - LITTER))
        if kind == "files":
            return _times_of(path, status)
        if kind == "presence" or not stat.S_ISREG(status.st_mode):
            return presence_of(status)
        if kind == "file":
            source = self.index.loaded(f"file:{path}")
            return self.index.summary(source).digest if source else ABSENT
        return digests_of(Path(path), {"": status}, self._cache, remember=self._remember)[""]


def presence_of(status: os.stat_result) -> str:
    return "folder" if stat.S_ISDIR(status.st_mode) else "file"


def _times_of(folder: str, status: os.stat_result) -> str:
    """When the folder's names last changed, and when any of its files did."""
    with os.scandir(folder) as listing:
        times = [entry.stat().st_ctime_ns for entry in listing if entry.is_file()]
    return f"{status.st_ctime_ns} {max(times, default=0)}"


def _holds(dependency: str, then: str, now: str) -> bool:
    if dependency.startswith("files:") and " " in then and " " in now:
        (names, began), (names_now, latest) = (map(int, text.split()) for text in (then, now))
        return names == names_now and latest <= began
    return then == now
