"""Runs as an RO-Crate archive: a zipped part of a store, described as a Process Run Crate."""

import hashlib
import json
import mimetypes
import stat
import zipfile
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from io import TextIOWrapper
from itertools import starmap
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from hydrarig.engine.contents import INCIDENTAL, LINK, PROVENANCE, is_digest
from hydrarig.engine.digests import content_digest, file_digest, inventory
from hydrarig.engine.disk import FORMAT, Json, entries, seal
from hydrarig.engine.errors import UserError
from hydrarig.engine.runs import Run, flatten_settings
from hydrarig.engine.store import Store
from hydrarig.report.trials import is_number, label

METADATA = "ro-crate-metadata.json"
_SPECIFICATION = "https://w3id.org/ro/crate/1.1"
_PROFILE = "https://w3id.org/ro/wfrun/process/0.5"
_CONTEXT = [f"{_SPECIFICATION}/context", "https://w3id.org/ro/terms/workflow-run/context"]
_TEXT = (".json", ".jsonl", ".yaml", ".txt", ".csv", ".ply", "/log")


class Member(NamedTuple):
    content: Path | bytes
    digest: str

    @classmethod
    def sealed(cls, record: Json) -> "Member":
        data = seal(record).encode()
        return cls(data, hashlib.sha256(data).hexdigest())

    @property
    def size(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else self.content.stat().st_size


def write_crate(runs: Sequence[Run], out: Path, *, inputs: bool, licence: str | None) -> list[str]:
    """Pack the runs with their results and source. Returns a line for each thing left out."""
    store = runs[0].store
    refs = dict.fromkeys(ref for run in runs for ref in run.refs.values())
    records: dict[str, Json] = {}
    folders: dict[str, dict[str, Member]] = {}
    left_out: list[str] = []
    for ref in refs:
        records[ref], folders[f"stages/{ref}"] = _result(store, ref, left_out)
    for place in (f"runs/{run.id}" for run in runs):
        folders[place] = _members(store, store.root / place, place)
    outside = {
        f["digest"]: f["path"] for record in records.values() for f in record["files"].values()
    }
    for digest, written in outside.items() if inputs else ():
        path = store.imported_input(digest) or Path(written)
        if not path.exists() or content_digest(path, store.cache) != digest:
            raise UserError(f"{path} is no longer what the runs read; export without --inputs")
        folders[f"inputs/{digest}"] = _members(store, path, f"inputs/{digest}/{path.name}")
    for digest in dict.fromkeys(record["source"] for record in records.values()):
        store.thaw(digest)
        folders.setdefault("sources", {}).update(
            _members(store, store.snapshot(digest), _source_name(digest))
        )
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        # An entity a line, since the whole graph of a large sweep would fill a gigabyte.
        with TextIOWrapper(archive.open(METADATA, "w"), "ascii") as text:
            text.write(f'{{"@context": {json.dumps(_CONTEXT)}, "@graph": [')
            for number, entity in enumerate(_graph(runs, records, folders, licence)):
                text.write(f"{',' * bool(number)}\n{json.dumps(entity)}")
            text.write("\n]}\n")
        for members in folders.values():
            for name, member in members.items():
                # Weights and pictures hardly shrink, and deflating them is slow.
                method = zipfile.ZIP_DEFLATED if name.endswith(_TEXT) else zipfile.ZIP_STORED
                if isinstance(member.content, bytes):
                    archive.writestr(name, member.content, method)
                else:
                    archive.write(member.content, name, method)
    if not inputs:
        left_out += [f"{p}, which reproducing needs; --inputs adds it" for p in outside.values()]
    return left_out


def _result(store: Store, ref: str, left_out: list[str]) -> tuple[Json, dict[str, Member]]:
    """Only files become members. The record tells an import of links, empty folders and modes."""
    folder = store.result(ref)
    if not folder.exists():
        raise UserError(f"{folder} is missing; only complete runs can be archived")
    record, (outputs, _, _) = store.require(ref, str(folder))
    members = {name: Member(folder / name, d) for name, d in outputs.items() if is_digest(d)}
    for name, status in entries(folder, INCIDENTAL.__contains__):
        if name.partition("/")[0] in INCIDENTAL and stat.S_ISREG(status.st_mode):
            members[name] = Member(folder / name, file_digest(folder / name))
    left_out += [
        f"what lies behind the link {folder / name}"
        for name, description in outputs.items()
        if description.startswith(LINK) and not store.holds(folder / name)
    ]
    if outputs != record["outputs"]:  # an early record, which names no links or folders
        record = record | {"layout": {n: d for n, d in outputs.items() if not is_digest(d)}}
    members[PROVENANCE] = Member.sealed(record)
    return record, {f"stages/{ref}/{name}": member for name, member in members.items()}


def _members(store: Store, path: Path, place: str) -> dict[str, Member]:
    """A file, or the files of a folder, by their names in the archive."""
    return {
        f"{place}/{name}".removesuffix("/"): Member(path / name, digest)
        for name, digest in inventory(path, store.cache).items()
    }


def _graph(
    runs: Sequence[Run],
    records: dict[str, Json],
    folders: dict[str, dict[str, Member]],
    licence: str | None,
) -> Iterator[Json]:
    ids = ", ".join(run.id for run in runs[:5]) + ", ..." * (len(runs) > 5)
    root = {
        "@id": "./",
        "@type": "Dataset",
        "name": f"hydrarig: {ids}",
        "description": "Runs with their stages' results and source. Read with `hydrarig import`.",
        "datePublished": datetime.now(UTC).isoformat(timespec="seconds"),
        "license": licence or "No licence is granted.",
        "version": FORMAT,
        "conformsTo": {"@id": _PROFILE},
        "hasPart": _links(*(f"{quote(folder)}/" for folder in folders)),
        "mentions": _links(*map(_stage_id, records), *map(_run_id, runs)),
    }
    yield {
        "@id": METADATA,
        "@type": "CreativeWork",
        "conformsTo": {"@id": _SPECIFICATION},
        "about": {"@id": "./"},
    }
    yield root
    yield {"@id": _PROFILE, "@type": "CreativeWork", "name": "Process Run Crate", "version": "0.5"}
    yield {"@id": "#hydrarig", "@type": "SoftwareApplication", "name": "hydrarig"}
    for folder, members in folders.items():
        parts = _links(*map(quote, members))
        yield {"@id": f"{quote(folder)}/", "@type": "Dataset", "name": folder, "hasPart": parts}
        yield from starmap(_file, members.items())
    shared: dict[str, Json] = {}
    for ref, record in records.items():
        own, common = _stage(ref, record, records)
        shared |= {entity["@id"]: entity for entity in common}
        yield from own
    yield from shared.values()
    yield from (_run(run, records) for run in runs)


def _links(*ids: str) -> list[Json]:
    return [{"@id": id} for id in ids]


def _source_name(digest: str) -> str:
    return f"sources/{digest}.json"


def _file(name: str, member: Member) -> Json:
    return {
        "@id": quote(name),
        "@type": "File",
        "name": name.rpartition("/")[2],
        "contentSize": str(member.size),
        "encodingFormat": mimetypes.guess_type(name)[0] or "application/octet-stream",
        "sha256": member.digest,
    }


def _values(prefix: str, values: Json) -> list[Json]:
    return [
        {
            "@id": f"{prefix}/{quote(name)}",
            "@type": "PropertyValue",
            "name": name,
            "value": value if is_number(value) else label(value),
        }
        for name, value in values.items()
    ]


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _action(id: str, records: Sequence[Json]) -> Json:
    return {
        "@id": id,
        "@type": "CreateAction",
        "actionStatus": "http://schema.org/CompletedActionStatus",
        "startTime": _moment(min(record["started"] for record in records)),
        "endTime": _moment(max(record["started"] + record["seconds"] for record in records)),
    }


def _stage_id(ref: str) -> str:
    return f"#{quote(ref)}"


def _run_id(run: Run) -> str:
    return f"#run/{run.id}"


def _stage(ref: str, record: Json, records: dict[str, Json]) -> tuple[list[Json], list[Json]]:
    """The result's own entities, and those that other results may have too."""
    id, source = _stage_id(ref), _source_name(record["source"])
    function = {
        "@id": f"#{quote(record['target'])}/{record['source']}",
        "@type": "SoftwareApplication",
        "name": record["target"],
        "softwareVersion": record["source"],
        "softwareRequirements": [f"{name}=={v}" for name, v in record["libraries"].items()],
        "subjectOf": {"@id": source},
    }
    params = _values(f"{id}/params", dict(flatten_settings(record["params"])))
    metrics = _values(f"{id}/metrics", record["metrics"])
    outside = [
        {
            "@id": f"#input/{file['digest']}",
            "@type": "CreativeWork",
            "name": name,
            "description": f"Read from {file['path']}.",
            "identifier": file["digest"],
        }
        for name, file in record["files"].items()
    ]
    parents = (f"{name}/{key}" for name, key in record["needs"].items())
    action = _action(id, [record]) | {
        "name": f"Stage {record['name']}",
        "instrument": {"@id": function["@id"]},
        "object": _links(
            *(f"stages/{quote(parent)}/" for parent in parents if parent in records),
            *(entity["@id"] for entity in outside + params),
        ),
        "result": _links(f"stages/{quote(ref)}/", *(entity["@id"] for entity in metrics)),
    }
    return [action, *params, *metrics], [function, *outside]


def _run(run: Run, records: dict[str, Json]) -> Json:
    return _action(_run_id(run), [records[ref] for ref in run.refs.values()]) | {
        "name": f"Run {run.id}",
        "description": run.record["command"],
        "instrument": {"@id": "#hydrarig"},
        "result": _links(f"runs/{run.id}/"),
    }
