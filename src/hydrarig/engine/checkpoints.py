"""Checkpoints of a stage's loops: objects, generators and the files written so far.

A checkpoint is a folder `<loop>-<step>` holding `state.json`, `state.safetensors` and `files/`.
It appears by one rename and carries digests of its parts, so a damaged one is passed over.
"""

import hashlib
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Any, NamedTuple

from safetensors import numpy as safetensors

from hydrarig.engine.digests import file_digest, stamp, walk
from hydrarig.engine.disk import Json, children, read_sealed, remove_tree, seal, sync_tree, token
from hydrarig.engine.state import Arrays, flatten, unflatten

_KEPT = 2
_RECORD, _ARRAYS, _FILES = "state.json", "state.safetensors", "files"
# Within a tick of the file system's clock, a file can change and keep its stamp.
_CLOCK_TICK_NS = 2_000_000_000


class Checkpoint(NamedTuple):
    step: int
    state: Json
    facts: Json


class _Copy(NamedTuple):
    stamp: list[int]
    digest: str
    path: Path


def _link_mark(path: Path) -> str:
    """Stands for the digest of a file that the stage made read-only, and that is only linked."""
    stat = path.stat()
    return f"{stat.st_size} bytes at {stat.st_mtime_ns}"


class Checkpoints:
    def __init__(self, folder: Path, out: Path) -> None:
        self._folder, self._out = folder, out
        self._copies: dict[str, _Copy] = {}
        self._syncing: Thread | None = None

    def save(self, loop: int, step: int, state: Json, facts: Json) -> None:
        self.wait()
        arrays: Arrays = {}
        tree = flatten(state, arrays)
        draft, final = self._folder / f".{token()}", self._folder / f"{loop}-{step}"
        try:
            draft.mkdir()
            data = safetensors.save(arrays)
            (draft / _ARRAYS).write_bytes(data)
            copies = self._copy_outputs(draft, final)
            digests = {f"{_FILES}/{name}": copy.digest for name, copy in copies.items()}
            digests[_ARRAYS] = hashlib.sha256(data).hexdigest()
            (draft / _RECORD).write_text(seal({"parts": digests, "facts": facts, "state": tree}))
            remove_tree(final)
            draft.rename(final)
        except BaseException:
            remove_tree(draft)
            raise
        self._copies = copies
        # Training goes on while the disk catches up; older checkpoints stay until it has.
        self._syncing = Thread(target=self._sync_and_prune, args=(loop, final))
        self._syncing.start()

    def wait(self) -> None:
        if self._syncing:
            self._syncing.join()

    def restore(self, loop: int, usable: Callable[[Json], bool]) -> Checkpoint | None:
        """Read the latest sound checkpoint of `loop`, and put back the files of its time."""
        for step in reversed(self._steps(loop)):
            folder = self._folder / f"{loop}-{step}"
            try:
                record = read_sealed(folder / _RECORD)
                for name, digest in record["parts"].items():
                    if digest != _link_mark(folder / name) and digest != file_digest(folder / name):
                        raise ValueError(f"{name} has changed")
                if not usable(record["facts"]):
                    raise ValueError("code that the stage had loaded has changed")
            except (FileNotFoundError, ValueError) as error:
                print(f"passing over the checkpoint at step {step}: {error}", file=sys.stderr)
                remove_tree(folder)
                continue
            self._restore_outputs(folder / _FILES)
            state: Any = unflatten(record["state"], safetensors.load_file(folder / _ARRAYS))
            return Checkpoint(step, state, record["facts"])
        return None

    def _steps(self, loop: int) -> list[int]:
        pairs = (name.partition("-") for name in children(self._folder))
        return sorted(int(step) for number, _, step in pairs if number == str(loop))

    def _copy_outputs(self, draft: Path, final: Path) -> dict[str, _Copy]:
        now = draft.stat().st_mtime_ns
        copies = {}
        for name, stat in walk(self._out):
            target, earlier = draft / _FILES / name, self._copies.get(name)
            target.parent.mkdir(parents=True, exist_ok=True)
            unchanged = earlier if earlier and earlier.stamp == stamp(stat) else None
            is_final = not stat.st_mode & 0o222 and not (self._out / name).is_symlink()
            with suppress(OSError):  # not every file system has hard links
                if unchanged or is_final:
                    target.hardlink_to(unchanged.path if unchanged else self._out / name)
            if target.exists():
                digest = unchanged.digest if unchanged else _link_mark(target)
            else:
                digest = file_digest(shutil.copyfile(self._out / name, target))
            settled = stat.st_ctime_ns < now - _CLOCK_TICK_NS
            copies[name] = _Copy(stamp(stat) if settled else [], digest, final / _FILES / name)
        return copies

    def _restore_outputs(self, saved: Path) -> None:
        names = {name for name, _ in walk(saved)}
        for name in {name for name, _ in walk(self._out)} - names:
            (self._out / name).unlink()
        for name in names:
            (self._out / name).parent.mkdir(parents=True, exist_ok=True)
            # In place, so that a file which the stage holds open for appending stays the same file.
            shutil.copyfile(saved / name, self._out / name)

    def _sync_and_prune(self, loop: int, latest: Path) -> None:
        with suppress(OSError):
            sync_tree(latest)
            for step in self._steps(loop)[:-_KEPT]:
                remove_tree(self._folder / f"{loop}-{step}")
