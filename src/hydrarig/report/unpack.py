"""Brings a crate's runs into a store, once every byte of it has been checked."""

import hashlib
import json
import re
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path
from urllib.parse import unquote

from hydrarig.engine.contents import INCIDENTAL, METRICS, furnish, is_digest
from hydrarig.engine.digests import content_digest
from hydrarig.engine.disk import Json, children, sync_tree
from hydrarig.engine.errors import UserError
from hydrarig.engine.runs import Run, metrics_of, open_runs, write_run
from hydrarig.engine.store import Damaged, Store, require_made_from
from hydrarig.report.crate import METADATA

_MEMBER = re.compile(
    r"sources/[0-9a-f]{64}\.json"
    r"|runs/[0-9a-f]{16}/(run\.json|config\.yaml)"
    r"|(inputs|stages/\w[\w-]*)/[0-9a-f]{64}(/(?!\.\.?(/|\Z))[^/\0]+)+"
)
_LARGEST_METADATA = 1 << 29


def import_crate(path: Path, store: Store) -> tuple[list[Run], int]:
    """The crate's runs, and how many of their results were new. Runs none of the crate's code."""
    store.root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".import-", dir=store.root) as scratch:
        staged = Store(Path(scratch))
        try:
            with zipfile.ZipFile(path) as archive:
                _extract(archive, staged.root)
            for ref in staged.refs():
                _furnish(staged, ref)
            runs = _checked(staged)
        except (zipfile.BadZipFile, zlib.error, EOFError, FileExistsError, Damaged) as error:
            raise UserError(f"{path} is not a sound crate: {error}") from error
        except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
            raise UserError(f"{path} is not a crate that hydrarig wrote: {error!r}") from error
        refs = list(dict.fromkeys(ref for run in runs for ref in run.refs.values()))
        for ref in refs:
            _require_agreement(store, staged, ref)
        for name in children(staged.root / "sources"):
            store.freeze(staged.thaw(name.removesuffix(".json")))
        for digest in children(staged.root / "inputs"):
            if not store.imported_input(digest):
                sync_tree(folder := staged.root / "inputs" / digest)
                (store.root / "inputs").mkdir(exist_ok=True)
                folder.rename(store.root / "inputs" / digest)
        new = sum(store.publish(ref, staged.result(ref)) for ref in refs)
        for run in runs:
            write_run(store, run.record, lambda run=run: run.config)  # type: ignore[misc]
    return runs, new


def _extract(archive: zipfile.ZipFile, folder: Path) -> None:
    """Only files that the metadata lists are written, and only where a store keeps them."""
    if archive.getinfo(METADATA).file_size > _LARGEST_METADATA:
        raise Damaged(f"{METADATA} is larger than {_LARGEST_METADATA >> 20} MiB")
    graph = json.loads(archive.read(METADATA), object_hook=_files_only)["@graph"]
    digests = {unquote(entity["@id"]): entity["sha256"] for entity in graph if entity}
    sizes = {member.filename: member.file_size for member in archive.infolist()}
    for name in digests:
        if not _MEMBER.fullmatch(name):
            raise Damaged(f"{name!r} has no place in a store")
        if name not in sizes:
            raise Damaged(f"{name} is missing")
    if (size := sum(sizes[name] for name in digests)) > shutil.disk_usage(folder).free:
        raise UserError(f"the crate unpacks to {size >> 20:,} MiB, more than the disk has free")
    for name, expected in digests.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        digest = hashlib.sha256()
        with archive.open(name) as member, (folder / name).open("wb") as file:
            while block := member.read(1 << 20):
                digest.update(block)
                file.write(block)
        if digest.hexdigest() != expected:
            raise Damaged(f"{name} has changed")


def _furnish(staged: Store, ref: str) -> None:
    record = staged.provenance(ref) or {}
    outputs = record.get("layout") or record["outputs"]
    for name, description in outputs.items():
        is_engines = name.partition("/")[0] in (*INCIDENTAL, METRICS) and not is_digest(description)
        if is_engines or not _MEMBER.fullmatch(f"stages/{ref}/{name}"):
            raise Damaged(f"{name!r} has no place in a result")
    furnish(staged.result(ref), outputs, record.get("modes", {}))


def _files_only(entity: Json) -> Json | None:
    """Most of a crate's entities describe metrics, and would take most of the memory."""
    return entity if "@graph" in entity or entity.get("@type") == "File" else None


def _checked(staged: Store) -> list[Run]:
    """The runs, if each agrees with its results, and each result with its files and source."""
    runs = open_runs(staged.root)
    if not runs or sorted(run.id for run in runs) != children(staged.runs):
        raise Damaged("its run records are missing or misplaced")
    records = {}
    for ref in staged.refs():
        records[ref], found = staged.require(ref, ref)
        if found.added:
            raise Damaged(f"{found.added[0]} is no part of {ref}")
    for digest in {record["source"] for record in records.values()}:
        if staged.thaw(digest).snapshot_digest != digest:
            raise Damaged(f"the source {digest} belongs to other code")
    for digest in children(staged.root / "inputs"):
        if any(
            content_digest(path) != digest for path in (staged.root / "inputs" / digest).iterdir()
        ):
            raise Damaged(f"the input {digest} has changed")
    for run in runs:
        refs = list(run.refs.values())
        if not records.keys() >= set(refs) or not records[refs[-1]]["key"].startswith(run.id):
            raise Damaged(f"run {run.id} lacks a result")
        reported = metrics_of({ref: records[ref] for ref in refs})
        if json.dumps(run.metrics) != json.dumps(reported):
            raise Damaged(f"the metrics of run {run.id} are not those of its stages")
    for record in records.values():
        require_made_from(record, records.get)
    return runs


def _require_agreement(store: Store, staged: Store, ref: str) -> None:
    """One key can give other bytes on another machine, and a store must not mix the two."""
    ours, theirs = store.verified(ref), staged.provenance(ref)
    if (
        ours
        and theirs
        and (
            ours["outputs"] != theirs["outputs"]
            or json.dumps(ours["metrics"]) != json.dumps(theirs["metrics"])
        )
    ):
        raise UserError(
            f"{store.result(ref)} differs from the crate's result with the same key; "
            "import into another --store"
        )
