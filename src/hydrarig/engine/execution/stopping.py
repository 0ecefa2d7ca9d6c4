"""Stop signals: when one may take effect, and whether it has spoiled the step."""

import os
import signal
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from hydrarig.engine.execution.placement import STOP_SIGNALS


def on_stop(handler: Callable[[int], None]) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, lambda received, _: handler(received))


@contextmanager
def on_stop_signals(stop: Callable[[list[int]], None]) -> Iterator[list[int]]:
    """Yields the signals received so far, and calls `stop` with them at each one."""
    received: list[int] = []

    def handle(number: int, frame: object) -> None:
        received.append(number)
        stop(received)

    before = {number: signal.signal(number, handle) for number in STOP_SIGNALS}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def witness_signals() -> Callable[[], int]:
    """Returns a function that counts stop signals so far, even those that stage code took."""
    source, sink = os.pipe()
    for end in (source, sink):
        os.set_blocking(end, False)
    signal.set_wakeup_fd(sink, warn_on_full_buffer=False)
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
    os.system = _system  # type: ignore[assignment]
    count = 0

    def received() -> int:
        nonlocal count
        with suppress(OSError):
            count += sum(number in STOP_SIGNALS for number in os.read(source, 1 << 16))
        return count

    return received


def _system(command: str) -> int:
    """The C library's own ignores Ctrl-C meanwhile, so only the command would hear of it."""
    status = subprocess.call(command, shell=True, close_fds=False)
    return status << 8 if status >= 0 else -status
