"""Sealing: a manifest that hashes itself and lists every other file with its SHA-256."""

import hashlib
import json
import mmap
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from hydrarig.packs.parallel import every_core
from hydrarig.packs.problems import PackError, Problem
from hydrarig.packs.strict_json import read_json

MANIFEST = "manifest.json"
SELF_DIGEST = "manifest_sha256"


def canonical_digest(value: Any) -> str:
    """The SHA-256 of `value` as compact UTF-8 JSON with sorted keys."""
    text = json.dumps(
        value, sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False
    )
    return hashlib.sha256(text.encode()).hexdigest()


def is_digest(value: object) -> bool:
    return isinstance(value, str) and re.fullmatch("[0-9a-f]{64}", value) is not None


def file_digest(path: Path) -> str:
    """The SHA-256 of a file's bytes, hashed in place in the page cache."""
    digest, window = hashlib.sha256(), 32 << 20
    with path.open("rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        if size < 1 << 18:  # mapping costs more than copying this little
            return hashlib.sha256(file.read()).hexdigest()
        for start in range(0, size, window):
            length = min(window, size - start)
            with mmap.mmap(file.fileno(), length, prot=mmap.PROT_READ, offset=start) as part:
                digest.update(part)
    return digest.hexdigest()


def inventory(folder: Path) -> tuple[list[str], list[Problem]]:
    """The ordinary files that a manifest must list, and a problem for each link or device."""
    names, problems, pending = [], [], [""]
    while pending:
        prefix = pending.pop()
        with os.scandir(folder / prefix) as entries:
            for entry in entries:
                name = prefix + entry.name
                if entry.is_dir(follow_symlinks=False):
                    pending.append(name + "/")
                elif not entry.is_file(follow_symlinks=False):
                    problems.append(Problem(name, "is a link or a device, not an ordinary file"))
                elif name != MANIFEST and entry.name != ".DS_Store":
                    names.append(name)
    return sorted(names), sorted(problems, key=str)


def render_manifest(manifest: Mapping[str, Any]) -> bytes:
    # Keys keep their order: program packs pair frames with digests by position.
    return json.dumps(manifest, indent=1, ensure_ascii=False, allow_nan=False).encode() + b"\n"


def seal(folder: Path, fields: Mapping[str, Any], known: Mapping[str, str] | None = None) -> str:
    """Write the manifest of `fields` and the folder's files, and return the pack's digest.

    `known` holds digests already computed while writing.
    """
    names, problems = inventory(folder)
    if problems:
        raise PackError(str(problems[0]))
    known = known or {}
    files = {name: known.get(name) or file_digest(folder / name) for name in names}
    manifest = {**fields, "files": files}
    manifest.pop(SELF_DIGEST, None)
    digest = canonical_digest(manifest)
    (folder / MANIFEST).write_bytes(render_manifest({**manifest, SELF_DIGEST: digest}))
    return digest


def read_manifest(
    folder: Path, expected_digest: str | None = None
) -> tuple[dict[str, Any] | None, list[Problem]]:
    """The manifest, or None if it is unusable, and what is wrong with its own digest."""
    try:
        manifest = read_json(folder / MANIFEST)
        if not isinstance(manifest, dict) or not isinstance(manifest.get("files"), dict):
            raise PackError("must be an object whose `files` maps paths to digests")
        digest = canonical_digest({k: v for k, v in manifest.items() if k != SELF_DIGEST})
    except (PackError, OSError, UnicodeError) as error:
        return None, [Problem(MANIFEST, str(error))]
    problems = []
    if manifest.get(SELF_DIGEST) != digest:
        problems.append(Problem(MANIFEST, f"has changed since sealing: {SELF_DIGEST} differs"))
    if expected_digest is not None and expected_digest.lower() != digest:
        problems.append(Problem(MANIFEST, f"has digest {digest}, not the pinned {expected_digest}"))
    return manifest, problems


def check_inventory(folder: Path, files: Mapping[str, Any]) -> tuple[list[str], list[Problem]]:
    """Compare names only. Returns the listed files that are present, and the problems.

    Only names found by walking the folder are ever opened, so none can lead outside it.
    """
    names, problems = inventory(folder)
    accounted = {*names, *(problem.file for problem in problems)}
    problems += [Problem(name, "is not in the manifest") for name in names if name not in files]
    for name in files:
        if name not in accounted:
            escapes = name.startswith("/") or ".." in name.split("/")
            reason = "is a path outside the pack" if escapes else "is listed but missing"
            problems.append(Problem(name, reason))
    return [name for name in names if name in files], problems


def check_file(folder: Path, name: str, files: Mapping[str, Any]) -> list[Problem]:
    """Rehash one listed file."""
    try:
        same = file_digest(folder / name) == files[name]
    except OSError as error:
        return [Problem(name, f"cannot be read: {error.strerror}")]
    return [] if same else [Problem(name, "has changed since sealing: its digest differs")]


@contextmanager
def rehashing(folder: Path, names: list[str], files: Mapping[str, Any]) -> Iterator[list[Problem]]:
    """Rehash files on every core while the block runs. The list is filled when it ends."""
    size = len(names) // 256 + 1  # batches, so that small files do not each pay for a task

    def check_batch(start: int) -> list[Problem]:
        batch = names[start : start + size]
        return [problem for name in batch for problem in check_file(folder, name, files)]

    problems: list[Problem] = []
    with every_core() as pool:
        batches = pool.map(check_batch, range(0, len(names), size))
        yield problems
        problems += chain.from_iterable(batches)


def check_files(folder: Path, files: Mapping[str, Any]) -> list[Problem]:
    """Check the inventory and every digest. A listed file named by no problem is safe to open."""
    present, problems = check_inventory(folder, files)
    with rehashing(folder, present, files) as changed:
        pass
    return problems + changed
