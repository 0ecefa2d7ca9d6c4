"""Open files. What a file in `ctx.out` holds comes back with the folder; its handle, here."""

import io
import os
import stat
from collections import deque
from pathlib import Path
from typing import Any

from hydrarig.engine.execution.resume.kind import Bare, Items

_MARGIN_BYTES = 1 << 16
_OFFSET_BITS = (1 << 64) - 1  # the rest of a text file's position is its decoder's state


def raw_file(stream: Any) -> io.FileIO | None:
    if isinstance(stream, io.TextIOWrapper):
        stream = stream.buffer
    if isinstance(stream, io.BufferedReader | io.BufferedWriter | io.BufferedRandom):
        stream = stream.raw
    return stream if isinstance(stream, io.FileIO) else None


class OpenFile(Bare):
    """Items: how to open it, its position, and the bytes of one that the stage began elsewhere."""

    def __init__(self, out: Path) -> None:
        self._out = out

    def items(self, thing: Any) -> Items:
        if thing.closed:
            return []
        raw: Any = raw_file(thing)
        status = os.fstat(raw.fileno())
        if thing.writable():
            thing.flush()
        if not stat.S_ISREG(status.st_mode) or raw.fileno() <= 2:
            return [None] * 5
        is_text = isinstance(thing, io.TextIOWrapper)
        options = (thing.encoding, thing.errors, thing.line_buffering) if is_text else None
        content = None
        if self._is_scratch(thing):
            content = Path(f"/dev/fd/{raw.fileno()}").read_bytes()
        position = None if "a" in raw.mode and not thing.readable() else _position(thing)
        return [str(raw.name), raw.mode, options, position, content]

    def can_create(self, thing: Any) -> bool:
        if thing.closed:
            return True
        raw: Any = raw_file(thing)
        # How a text file translates line ends cannot be read back, but only reading does so here.
        translates = isinstance(thing, io.TextIOWrapper) and thing.readable()
        return isinstance(raw.name, str | Path) and Path(raw.name).is_file() and not translates

    def create(self, cls: Any, items: Items) -> Any:
        path, mode, options = items[:3] or [os.devnull, "rb", None]
        mode = mode.replace("x", "w")

        def keeping(path: str, flags: int) -> int:
            return os.open(path, flags & ~os.O_TRUNC)

        thing: Any = open(path, mode, opener=keeping)  # noqa: SIM115
        if options:
            thing = io.TextIOWrapper(thing, options[0], options[1], line_buffering=options[2])
        self.refill(thing, items)
        return thing

    def refill(self, thing: Any, items: Items) -> None:
        if not items:
            thing.close()
            return
        position, content = items[3:]
        if content is not None:
            os.ftruncate(thing.fileno(), 0)
            os.pwrite(thing.fileno(), content, 0)
        if position is not None:
            thing.seek(0, os.SEEK_END)  # forgets what it had read ahead
            thing.seek(position)
        elif items[0]:
            thing.seek(0, os.SEEK_END)  # so that it writes no second byte-order mark

    def _is_scratch(self, thing: Any) -> bool:
        """Whether it lies outside `ctx.out`, and opening it again would empty it."""
        raw: Any = raw_file(thing)
        if not isinstance(raw.name, str | Path):
            return thing.writable()
        emptied = "w" in raw.mode or "w" in str(getattr(thing, "mode", ""))
        return emptied and not Path(raw.name).resolve().is_relative_to(self._out)


def _position(file: Any) -> int:
    try:
        return file.tell()
    except OSError:
        pass
    # A text file that is iterated over forgets its position. Read on to where it knows it again,
    # then count the same number of lines back.
    read_to, ahead = file.buffer.tell(), []
    file.flush()
    while file.buffer.tell() == read_to and (line := file.readline()):
        ahead.append(line)
    end = file.tell() & _OFFSET_BITS
    start = end - 4 * sum(map(len, ahead)) - _MARGIN_BYTES
    if start > 0 and "\n".encode(file.encoding) == b"\n":
        start += os.pread(file.fileno(), _MARGIN_BYTES, start).find(b"\n") + 1 or -start
    else:
        start = 0
    file.seek(start)
    starts = deque([start], len(ahead) + 1)
    while starts[-1] & _OFFSET_BITS < end and file.readline():
        starts.append(file.tell())
    file.seek(starts[0])
    if ahead:  # its first line may have been partly read
        length = len(file.readline())
        file.seek(starts[0])
        file.read(length - len(ahead[0]))
    return file.tell()


class InMemory(Bare):
    def items(self, thing: Any) -> Items:
        return [] if thing.closed else [*thing.__getstate__()[:-1]]

    def create(self, cls: Any, items: Items) -> Any:
        thing = cls()
        self.refill(thing, items)
        return thing

    def refill(self, thing: Any, items: Items) -> None:
        if items:
            thing.__setstate__((*items, None))
        else:
            thing.close()
