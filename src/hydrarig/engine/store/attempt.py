"""The private folder in which one process works on a stage.

    work/<stage>/<key>/log              of all attempts
    work/<stage>/<key>/error            why the latest one failed
    work/<stage>/<key>/<generation>/    placement.json, holders/, checkpoints/, out/, work/

An attempt keeps the generation of one that is known to be over. Otherwise it renames it, and
replaces every file that the other may have open, so a holder that was only paused is shut out.
"""

import fcntl
import json
import os
import platform
import shutil
from contextlib import suppress
from pathlib import Path
from typing import IO

from hydrarig.engine.disk import (
    Json,
    children,
    read_sealed,
    remove_tree,
    seal,
    token,
    write_atomically,
)
from hydrarig.engine.store.contents import LOG

ERROR = "error"
_PLACEMENT = "placement.json"
_LEFT = "left"


class Attempt:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.out, self.work = folder / "out", folder / "work"
        self.checkpoints = folder / "checkpoints"
        self._holders = folder / "holders"
        self._claim: IO[str] | None = None

    @classmethod
    def latest(cls, work: Path) -> "Attempt | None":
        attempts = (cls(work / name) for name in children(work))
        return next((attempt for attempt in attempts if attempt.is_current()), None)

    @classmethod
    def begin(cls, work: Path, placement: Json) -> "Attempt":
        """Start afresh, with the checkpoints and the `work` folder of the attempt before."""
        work.mkdir(parents=True, exist_ok=True)
        forget_failure(work)
        attempt = earlier = cls.latest(work)
        # What made the user force the stage may be in an earlier attempt's checkpoints too.
        is_spoiled = (
            earlier and placement.get("forced") and not earlier.binding_placement().get("forced")
        )
        turn = earlier._last_turn() if earlier else 0
        if not (attempt and attempt._is_over(turn) and attempt._hold(turn + 1)):
            attempt = cls(work / token())
            if earlier:
                earlier.folder.rename(attempt.folder)
                attempt._replace_work()
            attempt._hold(attempt._last_turn() + 1)
        for leftover in (*work.glob("*/"), *attempt.checkpoints.glob(".*"), attempt.out):
            if leftover != attempt.folder:
                remove_tree(leftover)
        if is_spoiled:
            attempt.forget()
        for folder in (attempt.out, attempt.work, attempt.checkpoints):
            folder.mkdir(exist_ok=True)
        write_atomically(attempt.folder / _PLACEMENT, seal(placement), durable=True)
        return attempt

    def leave(self) -> None:
        """Tell other machines too that nothing of this attempt will write again."""
        if self._claim:
            with suppress(OSError), self._claim:
                print(_LEFT, file=self._claim)

    def forget(self) -> None:
        """Have the next attempt start from nothing."""
        remove_tree(self.checkpoints)
        remove_tree(self.work)

    def is_current(self) -> bool:
        """False once another process has taken over, even if stage code made the folder again."""
        return (self.folder / _PLACEMENT).exists()

    def binding_placement(self) -> Json:
        """The device and threads that this attempt's checkpoints must continue with, if any."""
        with suppress(FileNotFoundError, ValueError):
            if children(self.checkpoints) or children(self.work):
                return read_sealed(self.folder / _PLACEMENT)
        return {}

    def is_over(self) -> bool:
        return self._is_over(self._last_turn())

    def _last_turn(self) -> int:
        return max(map(int, children(self._holders)), default=0)

    def _is_over(self, turn: int) -> bool:
        with suppress(OSError, ValueError), (self._holders / str(turn)).open() as claim:
            first, *rest = claim.read().splitlines()
            theirs, ours = json.loads(first), _holder()
            # Slurm starts a job again only when all of its processes have gone.
            is_requeued = theirs["job"] == ours["job"] and theirs["restarts"] < ours["restarts"]
            if _LEFT in rest or is_requeued:
                return True
            # Its forked children share the lock, but other machines may not see it.
            fcntl.flock(claim, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return bool(theirs["machine"] == ours["machine"])
        return False

    def _hold(self, turn: int) -> bool:
        """False if another process was first."""
        self._holders.mkdir(parents=True, exist_ok=True)
        try:
            self._claim = (self._holders / str(turn)).open("x")
        except FileExistsError:
            return False
        with suppress(OSError):  # without locks, nobody can be known to be dead
            fcntl.flock(self._claim, fcntl.LOCK_EX)
        print(json.dumps(_holder()), file=self._claim, flush=True)
        return True

    def _replace_work(self) -> None:
        shared, draft = self.folder / "work.shared", self.folder / "work.draft"
        if self.work.exists():
            remove_tree(shared)
            self.work.rename(shared)
        if shared.exists():
            remove_tree(draft)
            shutil.copytree(shared, draft, symlinks=True, copy_function=_copy_if_file)
            draft.rename(self.work)
            remove_tree(shared)


def _copy_if_file(source: str, target: str) -> None:
    if Path(source).is_file():
        shutil.copy2(source, target)


def _holder() -> Json:
    boot = Path("/proc/sys/kernel/random/boot_id")
    return {
        "machine": boot.read_text().strip() if boot.exists() else platform.node(),
        "job": os.environ.get("SLURM_JOB_ID"),
        "restarts": int(os.environ.get("SLURM_RESTART_COUNT", 0)),
    }


def failure_of(work: Path) -> str | None:
    with suppress(FileNotFoundError):
        return (work / ERROR).read_text(encoding="utf-8")
    return None


def record_failure(work: Path, message: str, *, in_log: bool = False) -> None:
    with suppress(OSError):  # a full disk may be the failure
        write_atomically(work / ERROR, message)
        if in_log:
            with (work / LOG).open("a") as log:
                print(message, file=log)


def forget_failure(work: Path) -> None:
    with suppress(OSError):
        (work / ERROR).unlink()
