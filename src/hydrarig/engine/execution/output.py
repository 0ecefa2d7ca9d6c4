"""Sends what a worker and its children print to a log, less any value from the environment."""

import os
import re
import select
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from hydrarig.engine.execution.descendants import spare_this_process
from hydrarig.engine.execution.placement import STOP_SIGNALS
from hydrarig.engine.masking import masks

_DRAIN_SECONDS = 10.0
_drains: list[Callable[[], None]] = []


def send_output_to(path: Path, *, keep_terminal: bool = False) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as log:
        (_through_filter if masks else _redirect)(os.dup(2) if keep_terminal else log.fileno())


def flush_output() -> None:
    """Wait until all that was printed is in the file."""
    with suppress(OSError, ValueError):  # the stage may have closed it
        sys.stdout.flush()
    for drain in _drains:
        drain()


def _redirect(descriptor: int) -> None:
    for stream in (sys.stdout, sys.stderr):
        os.dup2(descriptor, stream.fileno())


def _through_filter(log: int) -> None:
    """The filter is a process, so that it still writes the last words of a worker that crashed."""
    (source, sink), (answers, answer) = os.pipe(), os.pipe()
    question = b"\0" + os.urandom(16)
    if not (child := os.fork()):
        try:
            for number in STOP_SIGNALS:
                signal.signal(number, signal.SIG_IGN)
            os.setsid()
            spare_this_process()
            if not os.fork():  # no child of the stage, which may wait for all of its own
                kept = sorted((source, log, answer))
                for low, high in zip([-1, *kept], [*kept, max(kept) + 1024]):
                    if low + 1 < high:
                        os.closerange(low + 1, high)
                _filter(source, log, question, answer)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    os.close(source)
    os.close(answer)
    _redirect(sink)

    def drain() -> None:
        with suppress(OSError, ValueError):
            sys.stderr.flush()
            os.write(sink, question)
            if select.select([answers], [], [], _DRAIN_SECONDS)[0]:
                os.read(answers, 1)

    _drains.append(drain)


def _filter(source: int, log: int, question: bytes, answer: int) -> None:
    table = {os.fsencode(text): name.encode() for text, name in masks.items()} | {question: b""}
    pattern = re.compile(b"|".join(map(re.escape, sorted(table, key=len, reverse=True))))
    starts = {text[:length] for text in table for length in (1, 2)}
    longest, pending = max(map(len, table)), b""
    while True:
        pending += (data := os.read(source, 1 << 16))
        # The end may be the first part of a value, and then waits for the rest.
        tails = range(max(len(pending) - longest, 0), len(pending)) if data else ()
        likely = (n for n in tails if pending[n : n + 2] in starts)
        begun = (n for n in likely if any(_begins(pending[n:], text) for text in table))
        cut = next(begun, len(pending))
        for match in pattern.finditer(pending):
            if match.start() < cut < match.end():
                cut = match.end()
        ready, pending = pending[:cut], pending[cut:]
        with suppress(OSError):  # a full disk must not block the stage
            os.write(log, pattern.sub(lambda match: table[match[0]], ready))
        with suppress(OSError):
            os.write(answer, b"." * ready.count(question))
        if not data:
            return


def _begins(part: bytes, whole: bytes) -> bool:
    return len(part) < len(whole) and whole.startswith(part)
