"""Unzips a crate into an empty store. What has no place there is refused before it is written."""

import hashlib
import json
import os
import re
import shutil
import stat
import zipfile
from pathlib import Path
from urllib.parse import unquote

from hydrarig.engine.disk import Json
from hydrarig.engine.errors import UserError
from hydrarig.engine.store.contents import (
    INCIDENTAL,
    METRICS,
    PROVENANCE,
    furnish,
    is_digest,
    kept_of,
)
from hydrarig.engine.store.results import LEFT_OUT, Damaged, Store
from hydrarig.report.crate import METADATA

_MEMBER = re.compile(
    r"sources/[0-9a-f]{64}\.json"
    r"|runs/[0-9a-f]{16}(-[0-9a-f]{8})?/(run\.json|config\.yaml)"
    r"|(inputs|stages/\w[\w-]*)/[0-9a-f]{64}(/(?!\.\.?(/|\Z))[^/\0]+)+"
)
_RECORD = re.compile(rf"(sources|runs)/.*|stages/[^/]+/\w+/{PROVENANCE}|inputs/\w+/{LEFT_OUT}")
_LARGEST_RECORD = 1 << 29
_DEEPEST = 200


def extract(archive: zipfile.ZipFile, staged: Store) -> None:
    """Only files that the metadata lists are written, and only where a store keeps them."""
    members = {member.filename: member for member in archive.infolist()}
    for name, member in members.items():
        # The others cannot be unpacked a block at a time.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Damaged(f"{name} is compressed in a way that hydrarig does not write")
    graph = json.loads(_record(archive, members[METADATA]), object_hook=_files_only)["@graph"]
    digests = {unquote(entity["@id"]): entity["sha256"] for entity in graph if entity}
    for name in digests:
        _require_place(name)
        if name not in members:
            raise Damaged(f"{name} is missing")
    if (size := sum(members[n].file_size for n in digests)) > shutil.disk_usage(staged.root).free:
        raise UserError(f"the crate unpacks to {size >> 20:,} MiB, more than the disk has free")
    # The records come first, since they say which other files belong.
    for name in list(filter(_RECORD.fullmatch, digests)):
        _record(archive, members[name])
        _write(archive, members[name], digests.pop(name), staged.root)
    records = {ref: staged.provenance(ref) or {} for ref in staged.refs()}
    _require_named(digests, records)
    for name, digest in digests.items():
        _write(archive, members[name], digest, staged.root)
    for ref, record in records.items():
        outputs = record["layout"] if "layout" in record else kept_of(record)
        for name, description in outputs.items():
            _require_place(f"stages/{ref}/{name}")
            if name.partition("/")[0] in (*INCIDENTAL, METRICS) and not is_digest(description):
                raise Damaged(f"{name} of {ref} must be a file")
        furnish(staged.result(ref), outputs, record.get("modes", {}))


def _require_place(name: str) -> None:
    if name.count("/") > _DEEPEST or not _MEMBER.fullmatch(name):
        raise Damaged(f"{name[:300]!r} has no place in a store")


def _require_named(digests: dict[str, str], records: dict[str, Json]) -> None:
    inputs = {file["digest"] for record in records.values() for file in record["files"].values()}
    for name, digest in digests.items():
        area, first, rest = name.split("/", 2)
        if area == "inputs":
            named = first in inputs
        else:
            key, _, rest = rest.partition("/")
            named = (record := records.get(f"{first}/{key}")) is not None and (
                record["outputs"].get(rest) == digest or rest.partition("/")[0] in INCIDENTAL
            )
        if not named:
            raise Damaged(f"{name} is not what the records name")


def _record(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """A file that will be parsed, unless a few packed bytes would then fill the memory."""
    packed = min(member.compress_size, Path(archive.filename or "").stat().st_size)
    if member.file_size <= min(_LARGEST_RECORD, (16 << 20) + 200 * packed):
        with archive.open(member) as file:
            text = file.read(member.file_size)
        if sum(map(text.count, (b"[", b"{", b","))) <= 2_000_000 + 4 * packed:
            return text
    raise Damaged(f"{member.filename} unpacks to far more than a record holds")


def _write(archive: zipfile.ZipFile, member: zipfile.ZipInfo, expected: str, root: Path) -> None:
    (path := root / member.filename).parent.mkdir(parents=True, exist_ok=True)
    mode = 0o777 if member.external_attr >> 16 & stat.S_IXUSR else 0o666
    digest = hashlib.sha256()
    with (
        archive.open(member) as source,
        open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file,
    ):
        while block := source.read(1 << 20):
            digest.update(block)
            file.write(block)
    if digest.hexdigest() != expected:
        raise Damaged(f"{member.filename} has changed")


def _files_only(entity: Json) -> Json | None:
    """Most of a crate's entities describe metrics, and would take most of the memory."""
    return entity if "@graph" in entity or entity.get("@type") == "File" else None
