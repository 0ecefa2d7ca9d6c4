"""Turns what the recorder heard into a stage's dependencies, leaving out what is its own doing."""

import copy
import os
import re
import stat
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from itertools import filterfalse
from pathlib import Path
from threading import get_ident
from typing import Any

from hydrarig.engine.execution.observe import guesses
from hydrarig.engine.execution.observe.children import hydrarig_recorder
from hydrarig.engine.execution.observe.libraries import Libraries
from hydrarig.engine.keys.code import ABSENT, Code, CodeIndex
from hydrarig.engine.keys.dependencies import MEANWHILE, Probe, is_code, presence_of
from hydrarig.engine.masking import masks
from hydrarig.engine.store.contents import ELAPSED, LOG, PROVENANCE
from hydrarig.engine.store.results import Store

_SYSTEM = "/proc /sys /dev /etc /usr /lib /lib64 /bin /sbin /run /var/run /var/lib /var/cache /snap"
# The state of tools, rather than data.
_TOOLS = re.compile(
    r"/(__pycache__|\.git|\.nv|\.triton|\.ssh|\.aws|torchinductor_\w*|torch_extensions|pymp-\w+)(/|$)"
    r"|/\.(cache|config)/(matplotlib|fontconfig|numba|wandb|pip|git)(/|$)|/\.(netrc|gitconfig)$"
    r"|/huggingface/(token|stored_tokens|xet/.*)$|\.(pyc|lock)$|-packages(/|$)|\.(dist|egg)-info(/|$)"
)
# These say where and how a stage runs.
_PLACEMENT = re.compile(
    r"(SLURM|SBATCH|SRUN|PBS|LSB|OMPI|PMIX?|NCCL|TORCHELASTIC|SUBMITIT|HYDRARIG|SSH|XDG|TMUX|PYTHON).*"
    r"|(LOCAL_|GROUP_|NODE_|ROLE_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|\w+_NUM_THREADS"
    r"|\w+_VISIBLE_DEVICES|NUMBA_CACHE_\w+|TMPDIR|TE?MP|HOSTNAME|(OLD)?PWD|SHLVL|TERM|COLUMNS|LINES|_"
)
_FEW_FILES, _CROWDED_FOLDER = 2000, 8
_SHORTEST_VALUE = 6
_TICK = 10_000_000  # nanoseconds by which a file's time may be off


class Observer:
    """Installed once, in a process that runs one stage and exits."""

    def __init__(
        self, store: Store, index: CodeIndex, journal: Path, untracked: Collection[str]
    ) -> None:
        self._store, self._index, self._untracked = store, index, untracked
        self._environment, self._cwd = dict(os.environ), f"{Path.cwd()}/"
        self._journal, self._offset = journal, 0
        journal.write_bytes(b"")
        # A file server's clock may differ from ours.
        self._began = journal.stat().st_ctime_ns
        self._skew = self._began - time.time_ns()
        self._recorder = hydrarig_recorder.Recorder(str(journal), True)
        self._probe = Probe(index, store.cache, environment=self._environment)
        self._libraries = Libraries(index)
        self._found: dict[str, tuple[str, int]] = {}  # fingerprint, and the time of first use
        self._written: set[str] = set()
        self._guessed: set[str] = set()
        self._variables: set[str] = set()
        self._declared: dict[str, int] = {}
        self._unobserved: set[str] = set()
        self._filled: set[str] = set()  # folders that the stage has written in
        self._settled_reads = 0
        self._params: object = None
        self._values: list[tuple[str, str]] = []  # from the environment, and their names
        self.has_commands = self.reads_records = self.accepts_code = False
        self.doubted: set[str] = set()  # declared inputs, of which a part is newer than the plan
        own = (sys.prefix, sys.base_prefix, Path(os.__file__).parent, Path(__file__).parents[3])
        self._never = tuple(f"{p}/" for p in own if not self._cwd.startswith(f"{p}/"))
        self._never += (f"{store.root}/", f"{store.root.resolve()}/")
        self._system = tuple(f"{folder}/" for folder in _SYSTEM.split())

    def install(
        self, code: Code, params: object, declared: dict[str, int], on_write: Callable[[str], None]
    ) -> None:
        """`declared` has the paths of the stage's `files`, each with the time of its digest."""
        self._declared, self._recorder.on_write = declared, on_write
        self._params = copy.deepcopy(params)
        self._libraries.expect(code)
        for path in guesses.named_files(params, code, self._store.root):
            self._recorder.note("guess", path)
        os.environ.update(self._for_children(os.environ))
        start = subprocess.Popen.__init__

        @wraps(start)
        def watched(*arguments: Any, env: Any = None, **options: Any) -> None:
            if env is not None and all(type(name) is str for name in env):
                env = {**env, **self._for_children(env)}
            start(*arguments, **options | ({} if env is None else {"env": env}))

        subprocess.Popen.__init__ = watched  # type: ignore[method-assign]
        self._recorder.install()
        os.register_at_fork(before=self._read_journal)

    def _for_children(self, environment: Any) -> dict[str, str]:
        """What makes a Python program report to this stage."""
        children = str(Path(hydrarig_recorder.__file__).parent)
        rest = [entry for entry in str(environment.get("PYTHONPATH", "")).split(":") if entry]
        path = ":".join(dict.fromkeys([children, *rest]))
        return {"HYDRARIG_JOURNAL": str(self._journal), "PYTHONPATH": path}

    def note(self, dependency: str) -> None:
        self._recorder.note("use", dependency)

    def accounts_for(self, path: str) -> None:
        """For a file of source that counts as a module."""
        self._recorder.note("module", path)

    @property
    def is_paused(self) -> bool:
        return get_ident() in self._recorder.paused

    @property
    def has_news(self) -> bool:
        """Whether it has heard of more than writing since it last gave the dependencies."""
        recorder = self._recorder
        return len(recorder.reads) > self._settled_reads or any(
            e[0] != "write" for e in recorder.events
        )

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For the engine's own reading."""
        was_paused = self.is_paused
        self._recorder.paused.add(get_ident())
        try:
            yield
        finally:
            if not was_paused:
                self._recorder.paused.discard(get_ident())

    def seen(self) -> dict[str, str]:
        """The dependencies so far, with their fingerprints."""
        return {name: fingerprint for name, (fingerprint, _) in self.timed().items()}

    def finish(self) -> dict[str, str]:
        """As `seen`, and hear no more of this thread."""
        self._recorder.paused.add(get_ident())
        return self.seen()

    def timed(self) -> dict[str, tuple[str, int]]:
        """As `seen`, each also with the time of its first use, by the store's clock."""
        with self.paused():
            self._read_journal()
            events = self._recorder.events[:]
            del self._recorder.events[: len(events)]
            events += [("use", name, time.time_ns(), "") for name in self._libraries.newly_used()]
            self._settle(events)
            return {name: self._found[name] for name in sorted(self._found) if self._holds(name)}

    def adopt(self, earlier: dict[str, str]) -> bool:
        """Take over what an earlier attempt used, unless some of it has changed since."""
        with self.paused():
            changed = self._probe.changed(earlier, self._untracked)
            if not all(self.accepts_code and is_code(name) for name in changed):
                return False
            for name in earlier:
                self._found.setdefault(name, (self._probe.current(name, self._untracked), 0))
        return True

    def _read_journal(self) -> None:
        with self.paused(), suppress(OSError), self._journal.open("rb") as journal:
            journal.seek(self._offset)
            *lines, rest = (data := journal.read()).split(b"\0\0\n")
            self._offset += len(data) - len(rest)
            for line in lines:
                with suppress(ValueError):
                    kind, name, when, found = os.fsdecode(line).split("\0")
                    self._recorder.take((kind, name, int(when), found))

    def _settle(self, events: list[tuple[str, str, int, str]]) -> None:
        for kind, name, _, _ in events:
            if kind == "write":
                self._written.add(path := os.path.normpath(name))
                self._filled.add(os.path.dirname(path))
            elif kind == "command" and not self.has_commands:
                # A quick one can write within the clock tick in which the stage began.
                self.has_commands, self._began = True, self._began - 1
            elif kind == "module":
                self._unobserved.add(name)
            elif kind == "variable" and not _PLACEMENT.fullmatch(name):
                self._variables.add(name)
        names = {mask[2:-1] for mask in masks.values()} | self._variables
        values = ((self._environment.get(name, ""), name) for name in names)
        long = (pair for pair in values if len(pair[0]) >= _SHORTEST_VALUE)
        self._values = sorted(long, key=lambda pair: (-len(pair[0]), pair))
        for kind, name, when, found in events:
            when += self._skew
            if kind == "use":
                self._add(name, when)
                if name.startswith("code:") and name in self._found:
                    code = self._index.closure([name.removeprefix("code:")], self._untracked)
                    for path in guesses.named_files(self._params, code, self._store.root):
                        self._use("guess", path, when)
            elif kind == "variable":
                self._use_variable(name, when)
            elif kind == "command":
                folder, *words = name.split("\n")
                files = [os.path.normpath(path) for path in guesses.command_files(folder, [*words])]
                for path in files:
                    self._use("guess", path, when)
                for variable in guesses.command_variables(
                    words, filterfalse(self._is_excluded, files)
                ):
                    self._use_variable(variable, when)
            elif kind not in ("write", "module"):
                path = os.path.normpath(name)
                self._use(kind, path, when, found)
        self._settle_reads()

    def _use_variable(self, name: str, when: int) -> None:
        # One that the config has read is in the key already, or is a secret.
        if not _PLACEMENT.fullmatch(name) and f"${{{name}}}" not in masks.values():
            self._add(f"variable:{name}", when)

    def _settle_reads(self) -> None:
        reads = self._recorder.reads
        paths = list(reads)[self._settled_reads :]
        self._settled_reads += len(paths)
        by_folder = defaultdict(list)
        for path in paths:
            by_folder[path.rpartition("/")[0]].append(path)
        for folder, inside in by_folder.items():
            # Reading thousands of files a second time, to hash them, would double a stage's work.
            is_crowd = self._settled_reads > _FEW_FILES and len(inside) >= _CROWDED_FOLDER
            if not (is_crowd and self._use_whole(os.path.normpath(folder), inside)):
                for path in inside:
                    self._use("read", os.path.normpath(path), reads[path] + self._skew)

    def _use_whole(self, folder: str, inside: list[str]) -> bool:
        """False if the folder has to be taken file by file."""
        if self._is_excluded(folder):
            return True
        if folder in self._filled or self._cwd == f"{folder}/" or inside[0].endswith(".py"):
            return False
        try:
            if self._is_declared(folder, changed := os.stat(folder).st_ctime_ns):
                return self._is_declared(folder, max(os.stat(path).st_ctime_ns for path in inside))
        except OSError:
            return False
        if changed > self._began or self._store.root.is_relative_to(folder):
            return False
        when = self._recorder.reads[inside[0]] + self._skew
        self._add(f"files:{self._name(folder)}", when, f"{changed} {self._began}")
        return True

    def _use(self, kind: str, path: str, when: int, found: str = "") -> None:
        if path.startswith(self._never[-2:]):
            is_record = path.rpartition("/")[2] in (PROVENANCE, LOG, ELAPSED)
            self.reads_records |= kind == "read" and is_record and "/stages/" in path
        if kind == "run" and self._libraries.ran(path):
            return
        if self._is_excluded(path) or path in self._unobserved or self._is_own(path):
            return
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            status = None
        if self._is_declared(path, status.st_ctime_ns if status else 0):
            return
        changed, name = _written_at(status) if status else 0, self._name(path)
        if kind == "check":
            if bool(status) == (found == "present") and not (status and self._was_born(status)):
                self._add(f"presence:{name}", when, presence_of(status) if status else ABSENT)
        elif kind == "list":
            is_untouched = changed <= self._began and path not in self._filled
            if is_untouched and not self._store.root.is_relative_to(path):
                self._add(f"listing:{name}", when)
        elif not status:
            if kind == "read":
                self._add(f"presence:{name}", when, ABSENT)
        elif stat.S_ISREG(status.st_mode):
            dependency = f"{'file' if kind != 'guess' and path.endswith('.py') else 'data'}:{name}"
            if changed <= self._began:
                if kind != "guess":
                    self._guessed.discard(dependency)
                elif dependency not in self._found:
                    self._guessed.add(dependency)
                self._add(dependency, when)
            # What a command wrote just before the read may bear a time just after it.
            elif changed > when + _TICK * self.has_commands and kind != "guess":
                self._add(dependency, when, MEANWHILE)
            # Or else it was written since the stage began, unheard: by C code or another program.

    def _holds(self, dependency: str) -> bool:
        """False for what the stage has since changed itself, which a repeat would find changed."""
        kind, _, name = dependency.partition(":")
        if kind not in ("data", "file", "files", "listing", "presence"):
            return True
        path = self._probe.path_of(name)
        if self._is_own(path):
            return False
        if kind == "data" and dependency in self._guessed and f"file:{name}" in self._found:
            return False
        if kind in ("files", "listing", "presence") or dependency in self._guessed:
            try:
                status = os.stat(path)
            except OSError:
                return self._found[dependency][0] == ABSENT
            is_touched = _written_at(status) > self._began
            return self._found[dependency][0] != ABSENT and (kind == "presence" or not is_touched)
        return True

    def _was_born(self, status: os.stat_result) -> bool:
        """A folder's time changes with its contents, so only a file's says when it came."""
        return stat.S_ISREG(status.st_mode) and _written_at(status) > self._began

    def _add(self, dependency: str, when: int, fingerprint: str | None = None) -> None:
        if dependency not in self._found and not self._probe.is_untracked(
            dependency, self._untracked
        ):
            self._found[dependency] = (
                fingerprint or self._probe.current(dependency, self._untracked),
                when,
            )

    def _is_excluded(self, path: str) -> bool:
        inside = f"{path}/"
        if inside.startswith(self._never) or _TOOLS.search(path):
            return True
        is_project = len(self._cwd) > 1 and inside.startswith(self._cwd)
        return (
            not is_project and inside.startswith(self._system) and not path.startswith("/dev/shm/")
        )

    def _is_own(self, path: str) -> bool:
        while path and self._written:
            if path in self._written:
                return True
            path = path.rpartition("/")[0]
        return False

    def _is_declared(self, path: str, changed: int) -> bool:
        for declared, digested in self._declared.items():
            if f"{path}/".startswith(f"{declared}/"):
                if changed > digested + self._skew:
                    self.doubted.add(declared)
                return True
        return False

    def _name(self, path: str) -> str:
        """Without the place of the project, or any value from the environment."""
        if path.startswith(self._cwd) and len(self._cwd) > 1:
            path = path.removeprefix(self._cwd)
        for value, name in self._values:
            path = path.replace(value, f"${{{name}}}")
        return path


def _written_at(status: os.stat_result) -> int:
    """A new mode or link moves only the ctime, and a wrong clock may leave the mtime ahead."""
    return min(status.st_mtime_ns, status.st_ctime_ns)
