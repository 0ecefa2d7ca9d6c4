"""Canonical JSON, and writes that readers never see half done."""

import hashlib
import json
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydrarig.engine.errors import UserError

FORMAT = 1
"""The version of every record in a store."""

Json = dict[str, Any]


def canonical(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def digest_of(value: Any) -> str:
    return hashlib.sha256(canonical(value).encode()).hexdigest()


def token() -> str:
    return os.urandom(6).hex()


def write_atomically(path: Path, text: str, *, durable: bool = False) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{token()}")
    try:
        draft.write_text(text, encoding="utf-8")
        if durable:
            sync(draft)
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def seal(record: Json) -> str:
    """The text of `record` with its format version and a digest of itself."""
    # Through JSON first, so that the digest is of what a reader will get back.
    body = json.loads(json.dumps({"format": FORMAT, **record}))
    return json.dumps({**body, "digest": digest_of(body)}, indent=1)


def read_sealed(path: Path) -> Json:
    """Read what `seal` wrote. Raises ValueError if it has changed since."""
    try:
        record = json.loads(path.read_bytes())
    except ValueError:
        record = None
    if not isinstance(record, dict) or record.pop("digest", None) != digest_of(record):
        raise ValueError(f"{path.name} has changed")
    require_known_format(record, path)
    return record


def require_known_format(record: Json, path: Path | str) -> None:
    if record["format"] > FORMAT:
        raise UserError(f"{path} has format {record['format']}; upgrade hydrarig to read it")


def read_cache(path: Path) -> Json:
    with suppress(OSError, ValueError):
        return read_sealed(path)["entries"]
    return {}


def write_cache(path: Path, entries: Json) -> None:
    """A cache is optional: a full disk or another user's folder must not stop the work."""
    with suppress(OSError):
        write_atomically(path, seal({"entries": entries}))


def sync(path: Path | str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def entries(
    root: Path | str, enter: Callable[[str], bool] = lambda name: True
) -> Iterator[tuple[str, os.stat_result]]:
    """All that lies below `root` by relative name, each folder before its contents.

    Links are never followed, and what disappears meanwhile is passed over.
    """
    pending = [""]
    while pending:
        prefix = pending.pop()
        with suppress(FileNotFoundError):
            for name in os.listdir(f"{root}/{prefix}"):  # noqa: PTH208 (pathlib is slow)
                try:
                    status = os.lstat(f"{root}/{prefix}{name}")
                except FileNotFoundError:
                    continue
                yield prefix + name, status
                if stat.S_ISDIR(status.st_mode) and enter(prefix + name):
                    pending.append(f"{prefix}{name}/")


def sync_tree(root: Path) -> None:
    for name, status in entries(root):
        # Opening a link would follow it, and opening a pipe would wait for a writer.
        if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
            sync(f"{root}/{name}")
    sync(root)


def remove_tree(path: Path) -> None:
    """Delete as much as can be deleted of a folder, a file or a link, but nothing behind a link."""
    with suppress(OSError):
        if not stat.S_ISDIR(mode := path.lstat().st_mode):
            path.unlink()
            return
        if mode & stat.S_IRWXU != stat.S_IRWXU:
            with suppress(PermissionError):
                path.chmod(mode | stat.S_IRWXU)
        for child in list(path.iterdir()):
            remove_tree(child)
        path.rmdir()


def children(folder: Path) -> list[str]:
    """Sorted names in `folder`, less drafts; none if it does not exist."""
    try:
        names = os.listdir(folder)  # noqa: PTH208 (a Path for each of 10,000 runs is slow)
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted(name for name in names if not name.startswith("."))
