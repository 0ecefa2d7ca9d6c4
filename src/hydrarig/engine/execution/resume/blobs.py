"""The raw bytes of a checkpoint. Large blocks have files of their own, which checkpoints share."""

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

_OWN_FILE_BYTES = 1 << 20
_CHUNK_BYTES = 1 << 22
_SMALL = "small"
# So much is written at once. More is copied aside and written while the loop goes on, up to a share
# of the machine's memory.
_PROMPT_BYTES = 1 << 24
_MOST_STAGED_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4


def fingerprint(data: Any) -> str:
    """Guards against accidents only, at twenty times the speed of SHA-256."""
    return xxhash.xxh3_128_hexdigest(data)


def file_fingerprint(path: Path | str) -> str:
    digest, chunk = xxhash.xxh3_128(), memoryview(bytearray(_CHUNK_BYTES))
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        while count := file.readinto(chunk):
            digest.update(chunk[:count])
    return digest.hexdigest()


class Blob(NamedTuple):
    path: Path
    offset: int
    size: int

    def read_into(self, buffer: Any) -> None:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            if file.readinto(buffer) != self.size:
                raise ValueError(f"{self.path.name} does not fit its array")

    def read(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.size)


class BlobWriter:
    def __init__(self, folder: Path, earlier: Path | None, spare: list[np.ndarray]) -> None:
        """`earlier` is the folder of the checkpoint before, and `spare` its buffers."""
        folder.mkdir()
        self._folder, self._earlier = folder, earlier
        self._small = (folder / _SMALL).open("wb")
        self._digest = xxhash.xxh3_128()
        self._spare: dict[int, list[np.ndarray]] = defaultdict(list)
        while spare:
            self._spare[len(spare[-1])].append(spare.pop())
        self._new_bytes = 0
        self.staged: dict[Path, np.ndarray] = {}  # still to be written
        self._places: dict[str, list[Any]] = {}
        self.digests: dict[str, str] = {}  # by file name, once closed

    def add(self, data: Any, digest: str) -> list[Any]:
        """The file, offset and size at which `data` is kept."""
        if digest in self._places:
            return self._places[digest]
        if len(data) < _OWN_FILE_BYTES:
            place = [_SMALL, self._small.tell(), len(data)]
            self._small.write(data)
            self._digest.update(data)
        else:
            place, path = [digest, 0, len(data)], self._folder / digest
            with suppress(OSError):  # it is new, or this file system has no hard links
                path.hardlink_to((self._earlier or self._folder) / digest)
            if not path.exists():
                self._write(path, data)
            self.digests[digest] = digest
        return self._places.setdefault(digest, place)

    def _write(self, path: Path, data: Any) -> None:
        self._new_bytes += len(data)
        if not _PROMPT_BYTES < self._new_bytes <= _MOST_STAGED_BYTES:
            path.write_bytes(data)
            return
        # Memory that was used before is ten times as quick to fill as new memory.
        fitting = self._spare[len(data)]
        buffer = self.staged[path] = fitting.pop() if fitting else np.empty(len(data), np.uint8)
        buffer[:] = np.frombuffer(data, np.uint8)

    def close(self) -> None:
        self._spare.clear()
        self.digests[_SMALL] = self._digest.hexdigest()
        self._small.close()
