"""Brings a crate's runs into a store, once every byte of it has been checked."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml

from hydrarig.engine.disk import children, remove_tree, sync_tree, token
from hydrarig.engine.errors import UserError
from hydrarig.engine.keys.digests import content_digest
from hydrarig.engine.store.results import LEFT_OUT, Damaged, Store, require_made_from
from hydrarig.engine.store.runs import Run, metrics_of, open_runs, write_run
from hydrarig.report.extraction import extract

_MALFORMED = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    RuntimeError,
    MemoryError,
    yaml.YAMLError,
)


def import_crate(path: Path, store: Store) -> tuple[list[Run], int]:
    """The crate's runs, and how many of their results were new. Runs none of the crate's code."""
    if not path.is_file():
        raise UserError(f"{path} is not a file")
    with _staging(store) as staged:
        try:
            with zipfile.ZipFile(path) as archive:
                extract(archive, staged)
            runs = _checked(staged)
        except (zipfile.BadZipFile, zlib.error, EOFError, Damaged) as error:
            raise UserError(f"{path} is not a sound crate: {error}") from error
        except OSError as error:
            raise UserError(f"{path} cannot be unpacked: {error}") from error
        except _MALFORMED as error:
            raise UserError(f"{path} is not a crate that hydrarig wrote: {error!r:.200}") from error
        refs = list(dict.fromkeys(ref for run in runs for ref in run.refs.values()))
        for ref in refs:
            _require_agreement(store, staged, ref)
        for digest in {(staged.provenance(ref) or {})["source"] for ref in refs}:
            store.freeze(staged.thaw(digest))
        for digest in children(staged.root / "inputs"):
            if not (target := store.root / "inputs" / digest).exists():
                sync_tree(folder := staged.root / "inputs" / digest)
                target.parent.mkdir(exist_ok=True)
                folder.rename(target)
        new = sum(store.publish(ref, staged.result(ref)) for ref in refs)
        for run in runs:
            write_run(store, run.record, lambda run=run: run.config)  # type: ignore[misc]
    return runs, new


@contextmanager
def _staging(store: Store) -> Iterator[Store]:
    """An empty store inside `store`, which itself is only left behind if it gets something."""
    made = [folder for folder in (store.root, *store.root.parents) if not folder.exists()]
    (scratch := store.root / f".import-{token()}").mkdir(parents=True)
    try:
        yield Store(scratch)
    finally:
        remove_tree(scratch)
        with suppress(OSError):
            for folder in made:
                folder.rmdir()


def _checked(staged: Store) -> list[Run]:
    """The runs, if each agrees with its results, and each result with its files and source."""
    runs = open_runs(staged.root)
    placed = sorted(run.name for run in runs if run.name.partition("-")[0] == run.id)
    if not runs or placed != children(staged.runs):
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
        _, rest = staged.left_out_of(digest)
        paths = (staged.root / "inputs" / digest).iterdir()
        if any(path.name != LEFT_OUT and content_digest(path) != rest for path in paths):
            raise Damaged(f"the input {digest} has changed")
    for config in staged.runs.rglob("*.yaml"):
        # A few aliases of aliases would grow without bound once written out.
        if any(isinstance(part, yaml.AliasToken) for part in yaml.scan(config.read_bytes())):
            raise Damaged(f"{config.relative_to(staged.root)} has aliases")
    for run in runs:
        if not (isinstance(run.config, dict) and {"command", "settings"} <= run.record.keys()):
            raise Damaged(f"the record of run {run.id} is incomplete")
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
