"""The private folder in which one process works on a stage.

    work/<stage>/<key>/log              of all attempts
    work/<stage>/<key>/error            why the latest one failed
    work/<stage>/<key>/<generation>/    placement.json, checkpoints/, out/

Taking over renames the generation, so a holder that was only paused can no longer write to it.
"""

from contextlib import suppress
from pathlib import Path

from hydrarig.engine.disk import (
    Json,
    children,
    read_sealed,
    remove_tree,
    seal,
    token,
    write_atomically,
)

ERROR = "error"
_PLACEMENT = "placement.json"


class Attempt:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.out = folder / "out"
        self.checkpoints = folder / "checkpoints"

    @classmethod
    def latest(cls, work: Path) -> "Attempt | None":
        attempts = (cls(work / name) for name in children(work))
        return next((attempt for attempt in attempts if attempt.is_current()), None)

    @classmethod
    def begin(cls, work: Path, placement: Json) -> "Attempt":
        """Start afresh, with the checkpoints of the attempt before."""
        work.mkdir(parents=True, exist_ok=True)
        forget_failure(work)
        attempt = cls(work / token())
        if earlier := cls.latest(work):
            earlier.folder.rename(attempt.folder)
        for leftover in (*work.glob("*/"), *attempt.checkpoints.glob(".*"), attempt.out):
            if leftover != attempt.folder:
                remove_tree(leftover)
        attempt.out.mkdir(parents=True)
        attempt.checkpoints.mkdir(exist_ok=True)
        write_atomically(attempt.folder / _PLACEMENT, seal(placement), durable=True)
        return attempt

    def is_current(self) -> bool:
        """False once another process has taken over, even if stage code made the folder again."""
        return (self.folder / _PLACEMENT).exists()

    def binding_placement(self) -> Json:
        """The device and threads that this attempt's checkpoints must continue with, if any."""
        with suppress(FileNotFoundError, ValueError):
            if children(self.checkpoints):
                return read_sealed(self.folder / _PLACEMENT)
        return {}


def failure_of(work: Path) -> str | None:
    with suppress(FileNotFoundError):
        return (work / ERROR).read_text(encoding="utf-8")
    return None


def record_failure(work: Path, message: str) -> None:
    with suppress(OSError):  # a full disk may be the failure
        write_atomically(work / ERROR, message)


def forget_failure(work: Path) -> None:
    with suppress(OSError):
        (work / ERROR).unlink()
