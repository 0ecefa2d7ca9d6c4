"""The launcher's side of the warm processes: start a worker, hear from it, signal it."""

import json
import os
import re
import select
import signal
import subprocess
import sys
from contextlib import suppress

from hydrarig.engine.disk import Json
from hydrarig.engine.execution.placement import STOP_SIGNALS
from hydrarig.engine.keys.code import Code

_THREAD_VARIABLES = ("OMP", "MKL", "OPENBLAS", "NUMBA", "NUMEXPR", "RAYON")
_OPTIMISER = re.compile(r"optim(\.| import )(?!adamw import)[\w(]")
_LOCATORS = ",".join(
    f"hydrarig.engine.execution.numba_cache.{name}"
    for name in ("UserProvided", "InTree", "UserWide")
)


def warm_modules(code: Code) -> list[str]:
    """Slow imports worth sharing. Only these are known to be safe to fork and to import early."""
    modules: list[str] = [name for name in ("torch", "numba") if name in code.imports]
    if "torch" in modules and any(_OPTIMISER.search(s.text or "") for s in code.sources.values()):
        modules.append("torch._dynamo")  # which making any optimiser imports
    return modules + code.reach.get("warm", [])


class Pool:
    def __init__(self, *, with_terminal: bool = False) -> None:
        self._input = os.dup(0) if with_terminal else os.open(os.devnull, os.O_RDONLY)
        self._events, self._sink = os.pipe()
        self._unread = b""
        # Libraries read their thread count when imported, so each count has its own zygote.
        self._zygotes: dict[int, subprocess.Popen[bytes]] = {}
        self._threads: dict[str, int] = {}
        self._pids: dict[str, int] = {}
        self._signals: dict[str, int] = {}

    def start(self, name: str, threads: int, request: Json) -> None:
        """Events about this worker carry `name`. The last of them has `exit`."""
        if threads not in self._zygotes:
            self._zygotes[threads] = self._spawn(threads)
        self._threads[name] = threads
        pipe = self._zygotes[threads].stdin
        assert pipe is not None
        with suppress(BrokenPipeError):  # `events` reports the zygote's death
            pipe.write(json.dumps({"name": name, "input": self._input, **request}).encode() + b"\n")
            pipe.flush()

    def signal(self, name: str, number: int) -> None:
        if name in self._pids:
            with suppress(ProcessLookupError):
                os.kill(self._pids[name], number)
        elif name in self._threads:
            self._signals[name] = number

    def events(self, timeout: float) -> list[Json]:
        if select.select([self._events], [], [], timeout)[0]:
            *lines, self._unread = (self._unread + os.read(self._events, 1 << 16)).split(b"\n")
            events = [json.loads(line) for line in lines]
        else:
            events = self._orphans()
        for event in events:
            name = event["name"]
            if "pid" in event:
                self._pids[name] = event["pid"]
                if name in self._signals:
                    self.signal(name, self._signals.pop(name))
            elif "exit" in event:
                for table in (self._threads, self._pids, self._signals):
                    table.pop(name, None)
        return events

    def close(self) -> None:
        for name in list(self._pids):
            self.signal(name, signal.SIGTERM)
        for zygote in self._zygotes.values():
            if not self._threads:
                zygote.kill()
            with suppress(OSError):
                zygote.communicate()
        for descriptor in (self._events, self._sink, self._input):
            os.close(descriptor)

    def _orphans(self) -> list[Json]:
        """End the workers of a zygote that has died, since nothing will report their exit."""
        events = []
        for threads, zygote in list(self._zygotes.items()):
            if zygote.poll() is not None:
                del self._zygotes[threads]
                for name in [name for name, count in self._threads.items() if count == threads]:
                    self.signal(name, signal.SIGKILL)
                    events.append({"name": name, "exit": zygote.returncode})
        return events

    def _spawn(self, threads: int) -> subprocess.Popen[bytes]:
        environment = {
            **os.environ,
            **{f"{name}_NUM_THREADS": str(threads) for name in _THREAD_VARIABLES},
            "NUMBA_CACHE_LOCATOR_CLASSES": _LOCATORS,
            "PYTHONHASHSEED": "0",  # the order of a set of strings must not vary between attempts
        }
        command = [sys.executable, "-P", "-m", "hydrarig.engine.execution.zygote", str(self._sink)]
        # The zygote inherits the mask, so a Ctrl-C cannot catch it before its handlers are set.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            return subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=2,
                env=environment,
                pass_fds=[self._sink, self._input],
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
