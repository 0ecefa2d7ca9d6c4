"""What a loop has done to `ctx.out`. Links are saved as links, and never followed."""

import os
import shutil
import stat
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from hydrarig.engine.disk import Json, entries, remove_tree
from hydrarig.engine.execution.resume.blobs import file_fingerprint
from hydrarig.engine.keys.digests import stamp

# Within a tick of the file system's clock, a file can change and keep its stamp.
_CLOCK_TICK_NS = 2_000_000_000


class _Seen(NamedTuple):
    stamp: list[int]
    is_settled: bool
    digest: str | None
    copy: Path | None = None


def link_mark(path: Path) -> str:
    """Stands for the digest of a file that the stage made read-only, and that is only linked."""
    status = path.stat()
    return f"{status.st_size} bytes at {status.st_mtime_ns}"


class Outputs:
    """Made as the loop begins. What is there by then, the next attempt writes again by itself."""

    def __init__(self, out: Path) -> None:
        self._out, self._before = out, {}
        self._copies: dict[str, _Seen] = {}
        for name, status in entries(out):
            settled = _is_settled(status)
            is_doubtful = stat.S_ISREG(status.st_mode) and not settled
            digest = file_fingerprint(out / name) if is_doubtful else None
            self._before[name] = _Seen(stamp(status), settled, digest)

    def save(self, draft: Path, final: Path) -> tuple[Json, dict[str, str]]:
        """Copy into `draft`, which will be called `final`. Returns a listing, and digests."""
        listing: Json = dict.fromkeys(self._before)  # None for what is gone
        digests, copies = {}, {}
        for name, status in entries(self._out):
            path, mode = self._out / name, stat.S_IMODE(status.st_mode)
            if stat.S_ISLNK(status.st_mode):
                listing[name] = {"link": str(path.readlink())}
            elif stat.S_ISDIR(status.st_mode):
                listing[name] = {"folder": mode}
            elif not stat.S_ISREG(status.st_mode) or _is_as(self._before.get(name), path, status):
                listing.pop(name, None)
            else:
                listing[name] = {"file": mode, "modified": status.st_mtime_ns}
                settled = _is_settled(status)
                digests[name] = self._copy(name, status, draft / name)
                copies[name] = _Seen(stamp(status), settled, digests[name], final / name)
        self._copies = copies
        return listing, digests

    def _copy(self, name: str, status: os.stat_result, target: Path) -> str:
        path, earlier = self._out / name, self._copies.get(name)
        target.parent.mkdir(parents=True, exist_ok=True)
        with suppress(OSError):  # not every file system has hard links
            if not status.st_mode & 0o222:
                target.hardlink_to(path)
                return link_mark(target)
            if earlier and earlier.copy and earlier.digest and _is_as(earlier, path, status):
                target.hardlink_to(earlier.copy)
                return earlier.digest
        return file_fingerprint(shutil.copyfile(path, target))


def restore_outputs(out: Path, listing: Json, saved: Path) -> None:
    for name, status in entries(out):
        if stat.S_ISDIR(status.st_mode) and name in listing:
            (out / name).chmod(status.st_mode | stat.S_IRWXU)
    # Folders come before what they hold, so no path below passes through a link.
    for name, entry in sorted(listing.items(), key=lambda item: item[0].split("/")):
        path = out / name
        if entry is None:
            if "folder" in (listing.get(name.rpartition("/")[0], {"folder": 0}) or ()):
                remove_tree(path)
            continue
        if not _can_stay(path, entry):
            remove_tree(path)
        if "link" in entry:
            path.symlink_to(entry["link"])
        elif "folder" in entry:
            path.mkdir(exist_ok=True)
        else:
            # In place, so that a file which the stage holds open stays the same file.
            shutil.copyfile(saved / name, path)
            os.utime(path, ns=(entry["modified"],) * 2)
    for name, entry in sorted(listing.items(), reverse=True):
        if entry and "link" not in entry:
            (out / name).chmod(entry.get("file", entry.get("folder")))


def _can_stay(path: Path, entry: Any) -> bool:
    try:
        status = path.lstat()
    except FileNotFoundError:
        return True
    if "folder" in entry:
        return stat.S_ISDIR(status.st_mode)
    is_writable = stat.S_ISREG(status.st_mode) and bool(status.st_mode & stat.S_IWUSR)
    return "file" in entry and is_writable and status.st_nlink == 1


def _is_settled(status: os.stat_result) -> bool:
    return status.st_ctime_ns < time.time_ns() - _CLOCK_TICK_NS


def _is_as(seen: _Seen | None, path: Path, status: os.stat_result) -> bool:
    if not seen or seen.stamp != stamp(status):
        return False
    return seen.is_settled or seen.digest == file_fingerprint(path)
