"""Workers for a task function that exists only in this process, as in a notebook or a test."""

import os
import signal
import sys
from typing import Any

from hydrarig.engine.execution.placement import STOP_SIGNALS
from hydrarig.engine.execution.pool import Pool
from hydrarig.engine.execution.zygote import Zygote


class _Fork:
    """As much of a Popen as a pool uses."""

    def __init__(self, events: int) -> None:
        source, sink = os.pipe()
        sys.stdout.flush()
        sys.stderr.flush()
        before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        self._pid = os.fork()
        if not self._pid:
            try:
                os.close(sink)
                os.dup2(source, 0)
                # The host's own streams may be no files. They are kept, or they would be closed.
                self._hosts = sys.stdout, sys.stderr
                sys.stdout, sys.stderr = (os.fdopen(n, "w", 1, closefd=False) for n in (1, 2))
                Zygote(events).serve()
            finally:
                os._exit(0)
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        os.close(source)
        self.stdin = os.fdopen(sink, "wb")
        self.returncode: int | None = None

    def poll(self, options: int = os.WNOHANG) -> int | None:
        if self.returncode is None:
            done, status = os.waitpid(self._pid, options)
            self.returncode = os.waitstatus_to_exitcode(status) if done else None
        return self.returncode

    def kill(self) -> None:
        if self.poll() is None:
            os.kill(self._pid, signal.SIGKILL)

    def communicate(self) -> None:
        self.stdin.close()
        self.poll(0)


class ForkingPool(Pool):
    def _spawn(self, *_: Any, **__: Any) -> Any:
        return _Fork(self._sink)
