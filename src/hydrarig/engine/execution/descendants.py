"""Ends the processes that a stage leaves behind. Only Linux lets a process keep hold of them."""

import ctypes
import os
import signal
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

_SET_NAME, _SET_CHILD_SUBREAPER = 15, 36
_SPARED = b"hydrarig-log"
_GRACE_SECONDS = 2.0


def adopt_orphans() -> None:
    """A descendant whose parent ends becomes a child of this process, even a daemon."""
    _prctl(_SET_CHILD_SUBREAPER, 1)


def spare_this_process() -> None:
    """For one that ends by itself, right after its stage."""
    _prctl(_SET_NAME, _SPARED)


def end_children(keep: Collection[int] = (), *, gently: bool = False) -> None:
    deadline = time.monotonic() + _GRACE_SECONDS * gently
    asked: set[int] = set()
    while doomed := set(filter(_is_doomed, _children() - set(keep))):
        late = time.monotonic() >= deadline
        for pid in doomed if late else doomed - asked:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL if late else signal.SIGTERM)
        asked |= doomed
        if time.monotonic() > deadline + _GRACE_SECONDS:  # stuck in the kernel
            return
        time.sleep(0.002)


def _is_doomed(pid: int) -> bool:
    try:
        if os.waitpid(pid, os.WNOHANG)[0]:
            return False
        # multiprocessing's tracker cleans up shared memory once the stage has gone, then ends.
        is_tracker = (
            b"multiprocessing.resource_tracker" in Path(f"/proc/{pid}/cmdline").read_bytes()
        )
        return not is_tracker and Path(f"/proc/{pid}/comm").read_bytes().strip() != _SPARED
    except OSError:
        return False


def _children() -> set[int]:
    found: set[int] = set()
    for listing in Path("/proc/self/task").glob("*/children"):
        with suppress(OSError):
            found.update(map(int, listing.read_text().split()))
    return found


def _prctl(option: int, argument: int | bytes) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, argument, 0, 0, 0)
