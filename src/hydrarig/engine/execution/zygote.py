"""A warm process that forks a fresh worker for each job, so that no state passes between stages.

It imports the heavy libraries and never any stage code. Requests arrive on standard input, and
events leave through the descriptor named by the first argument, each as one line of JSON.
"""

import atexit
import gc
import json
import os
import select
import signal
import sys
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from hydrarig.engine.disk import Json
from hydrarig.engine.errors import Restart, Stopped, UserError, summarise
from hydrarig.engine.execution.descendants import adopt_orphans, end_children
from hydrarig.engine.execution.frozen import compiled
from hydrarig.engine.execution.observe.libraries import learn_warm_libraries
from hydrarig.engine.execution.output import flush_output
from hydrarig.engine.execution.placement import STOP_SIGNALS
from hydrarig.engine.execution.stopping import on_stop
from hydrarig.engine.execution.worker import Job, preflight, run_stage
from hydrarig.engine.plan.node import Node
from hydrarig.engine.store.results import Store


class Zygote:
    def __init__(self, events: int) -> None:
        self._events = events
        self._workers: dict[int, str] = {}
        self._uses: Counter[str] = Counter()
        os.set_inheritable(events, False)
        # Workers join the launcher's group. This process stays out of it, so that it is still
        # there to clear up when the whole group is killed.
        self._group = os.getpgrp()
        os.setpgid(0, 0)
        adopt_orphans()

    def serve(self) -> None:
        wake, alarm = os.pipe()
        os.set_blocking(alarm, False)
        signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        on_stop(lambda _: None)  # the launcher decides when to stop
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        pending = b""
        while True:
            ready, _, _ = select.select([0, wake], [], [])
            if wake in ready:
                os.read(wake, 4096)
                self._reap()
            if 0 in ready:
                if not (data := os.read(0, 1 << 20)):
                    break
                *lines, pending = (pending + data).split(b"\n")
                for line in lines:
                    self._start(json.loads(line))
        # The launcher is gone. Its workers checkpoint and leave, rather than run on unseen.
        for pid in self._workers:
            os.kill(pid, signal.SIGTERM)
        for pid in self._workers:
            os.waitpid(pid, 0)
        end_children()

    def _send(self, name: str, **event: Any) -> None:
        """One write below the pipe's atomic size, so that workers' lines never interleave."""
        with suppress(OSError):
            line = json.dumps({"name": name, **event}, ensure_ascii=False) + "\n"
            os.write(self._events, line.encode(errors="replace"))

    def _reap(self) -> None:
        for pid in list(self._workers):
            done, status = os.waitpid(pid, os.WNOHANG)
            if done:
                end_children(keep=self._workers)
                self._send(self._workers.pop(pid), exit=os.waitstatus_to_exitcode(status))

    def _start(self, request: Json) -> None:
        gc.disable()  # importing makes many objects, and little garbage
        for module in request["preload"]:
            with suppress(Exception):  # the stage will meet the same error, and log it
                import_module(module)
        if "numba" in request["preload"]:
            with suppress(Exception):  # its first kernel, even a cached one, would load these
                import_module("numba.core.registry").cpu_target.target_context.refresh()
        if "node" in request:
            self._compile(Store(Path(request["store"])), request["node"]["source"])
        learn_warm_libraries()
        gc.freeze()  # or each worker's first collection would copy every page
        gc.enable()
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        if not (pid := os.fork()):
            self._work(request)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        self._workers[pid] = request["name"]
        self._send(request["name"], pid=pid)

    def _compile(self, store: Store, digest: str) -> None:
        """Once a second job uses the same source, compile it here for all that follow."""
        self._uses[digest] += 1
        if self._uses[digest] == 2:
            # A worker meets the same errors, and logs them.
            with suppress(Exception), warnings.catch_warnings(action="error"):
                for source in store.thaw(digest).sources.values():
                    if source.text and source.path:
                        compiled(source.text, source.path)

    def _work(self, request: Json) -> NoReturn:
        name = request["name"]
        try:
            os.setpgid(0, self._group)
            _become_worker(request)
            store = Store(Path(request["store"]))
            if "checks" in request:
                self._send(name, refusal=preflight(store, request["sources"], request["checks"]))
            else:
                job = Job(store=store, node=Node.from_record(request["node"]), **request["job"])
                self._send(name, state=run_stage(job, partial(self._send, name)))
        except Restart as reason:
            print(notice := f"starts again: {summarise(UserError(reason))}", file=sys.stderr)
            self._send(name, state="again", notice=notice)
        except Stopped:
            self._send(name, state="stopped")
        except BaseException as error:
            on_stop(lambda _: None)
            self._send(name, state="failed", error=summarise(error))
            traceback.print_exc()
        finally:
            with suppress(BaseException):
                atexit._run_exitfuncs()
                flush_output()
            os._exit(0)


def _become_worker(request: Json) -> None:
    def stop(number: int) -> None:
        on_stop(lambda _: None)
        raise Stopped

    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    atexit._clear()
    os.register_at_fork(after_in_child=_become_helper)
    os.dup2(request["input"], 0)
    os.environ.update(request["environment"])
    os.chdir(request["cwd"])
    sys.path[:] = request["path"]
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    on_stop(stop)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def _become_helper() -> None:
    """A stage's own child process outlives a Ctrl-C until the checkpoint, but can be terminated."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL if number == signal.SIGTERM else signal.SIG_IGN)


if __name__ == "__main__":
    # Idle BLAS threads exist by the time of a fork, and their library handles that itself.
    warnings.filterwarnings(
        "ignore", "This process.*multi-threaded", DeprecationWarning, "__main__"
    )
    Zygote(int(sys.argv[1])).serve()
    os._exit(0)  # unloading torch in order takes a third of a second
