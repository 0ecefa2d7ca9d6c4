"""One resumable loop: when it checkpoints, and how it continues."""

import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FrameType

from hydrarig.engine.disk import Json
from hydrarig.engine.errors import Restart
from hydrarig.engine.execution.resume import version1
from hydrarig.engine.execution.resume.checkpoints import DATA, FILES, Checkpoint, Checkpoints
from hydrarig.engine.execution.resume.frames import Stack
from hydrarig.engine.execution.resume.kind import Unrestorable
from hydrarig.engine.execution.resume.outputs import Outputs, restore_outputs
from hydrarig.engine.execution.resume.scratch import Scratch
from hydrarig.engine.execution.resume.snapshot import Snapshot


class Loop:
    """Made as the loop begins, before anything is restored."""

    def __init__(
        self,
        number: int,
        checkpoints: Checkpoints,
        stack: Stack,
        objects: Json,
        ignore: Iterable[str],
        folders: tuple[Path, Path],
    ) -> None:
        """`folders` are `ctx.out` and `ctx.work`."""
        began = time.monotonic()
        self._number, self._checkpoints, self._stack = number, checkpoints, stack
        self._objects, self._out = objects, folders[0]
        self._snapshot = Snapshot(stack, objects, ignore, self._out)
        self._outputs, self._scratch = Outputs(self._out), Scratch(folders)
        self.seconds_to_begin = time.monotonic() - began

    def save(self, step: int, own: FrameType, facts: Json, tell: Callable[[str], None]) -> None:
        try:
            self._stack.require_resumable(own)
            facts = facts | {"filled": self._scratch.filled()}
            self._checkpoints.save(self._number, step, self._snapshot.save, self._outputs, facts)
        except Unrestorable as obstacle:
            tell(f"cannot checkpoint, so an interruption would start this loop again: {obstacle}")
        except OSError as error:
            if not self._out.exists():  # another process has taken the stage over
                raise
            # The disk may have room again by the next one, and earlier checkpoints are intact.
            print(f"no checkpoint at step {step}: {error}", file=sys.stderr)

    def restore(self, checkpoint: Checkpoint) -> None:
        _, folder, record = checkpoint
        try:
            if "version" not in record:
                version1.restore(folder, record, self._objects, self._out)
                return
            self._scratch.require_kept(record["facts"]["filled"])
            restore_outputs(self._out, record["files"], folder / FILES)
            self._snapshot.restore(record, folder / DATA)
        except (OSError, MemoryError):
            raise  # no fault of the checkpoint, which the next attempt may have room for
        except Exception as error:
            self._checkpoints.discard(self._number)
            raise Restart(f"its checkpoint does not fit: {error}") from error
