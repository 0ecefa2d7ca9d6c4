"""SHA-256 digests of files and folders, cached without ever serving a stale one."""

import hashlib
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hydrarig.cores import available_cores
from hydrarig.engine.disk import digest_of, read_cache, write_cache

# What viewers and tools leave behind in folders.
LITTER = frozenset({".DS_Store", ".git", ".ipynb_checkpoints", "__pycache__"})
# A file changed within one clock tick of being read could change again unnoticed. This also
# covers coarse timestamps and a file server's clock running a little behind.
_SETTLED_NS = 3_000_000_000
_WORTH_CACHING_BYTES = 1 << 20
_COST_OF_OPENING_BYTES = 1 << 14


def file_digest(path: Path | str) -> str:
    with open(path, "rb") as file:  # noqa: PTH123
        return hashlib.file_digest(file, "sha256").hexdigest()


def walk(
    root: Path | str, empty: list[str] | None = None, prefix: str = "", above: tuple[int, ...] = ()
) -> Iterator[tuple[str, os.stat_result]]:
    """Every file below an outside folder by relative name. Follows links, except in circles.

    Adds the names of its empty folders to `empty`.
    """
    with os.scandir(root) as listing:
        entries = [entry for entry in listing if entry.name not in LITTER]
    if prefix and not entries and empty is not None:
        empty.append(prefix)
    for entry in entries:
        if entry.is_symlink() and not os.path.exists(entry):  # noqa: PTH110
            continue  # it leads nowhere, or to itself
        if entry.is_file():
            yield prefix + entry.name, entry.stat()
        elif entry.is_dir() and (inode := entry.stat().st_ino) not in above:
            yield from walk(entry.path, empty, f"{prefix}{entry.name}/", (*above, inode))


def stamp(stat: os.stat_result) -> list[int]:
    """What any write changes. Programs can set the mtime back, but not the ctime."""
    return [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino]


def inventory(
    root: Path, cache: Path | None = None, *, remember: bool = True, empty: list[str] | None = None
) -> dict[str, str]:
    """The digest of each file below `root`; a lone file has the empty name."""
    stats = dict(sorted(walk(root, empty))) if root.is_dir() else {"": root.stat()}
    return digests_of(root, stats, cache, remember=remember)


def digests_of(
    root: Path, stats: dict[str, os.stat_result], cache: Path | None, *, remember: bool
) -> dict[str, str]:
    """The digests of the files in `stats`, which were looked at just now."""
    began = time.time_ns()
    paths = {name: f"{root}/{name}".removesuffix("/") for name in stats}
    cost = sum(stat.st_size + _COST_OF_OPENING_BYTES for stat in stats.values())
    if cost < _WORTH_CACHING_BYTES:
        return {name: file_digest(path) for name, path in paths.items()}

    place = cache and cache / "digests" / f"{digest_of(str(root.resolve()))}.json"
    known = read_cache(place) if place else {}
    digests = {n: known[n][0] for n in stats if n in known and known[n][1:] == stamp(stats[n])}
    if unknown := [name for name in stats if name not in digests]:
        with ThreadPoolExecutor(min(8, available_cores())) as threads:
            each: Any = threads.map if len(unknown) > 1 else map
            digests.update(zip(unknown, each(file_digest, map(paths.get, unknown))))
        settled = {
            name: [digests[name], *stamp(stat)]
            for name, stat in stats.items()
            if stat.st_ctime_ns < began - _SETTLED_NS
        }
        if place and remember and settled != known:
            write_cache(place, settled)
    return {name: digests[name] for name in stats}


def content_digest(
    path: Path, cache: Path | None = None, *, remember: bool = True, empty: list[str] | None = None
) -> str:
    """One digest for a file or a folder, whatever it is called and wherever it lies."""
    digests = inventory(path, cache, remember=remember, empty=empty)
    return digests.get("") or digest_of(digests)
