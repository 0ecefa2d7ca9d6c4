"""Runs as an RO-Crate archive: a zipped part of a store, described as a Process Run Crate."""

import json
import mimetypes
import zipfile
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

from hydrarig.engine.digests import inventory
from hydrarig.engine.disk import FORMAT, Json
from hydrarig.engine.errors import UserError
from hydrarig.engine.runs import Run, flatten_settings
from hydrarig.engine.store import Damaged, Store
from hydrarig.report.trials import is_number, label

METADATA = "ro-crate-metadata.json"
_SPECIFICATION = "https://w3id.org/ro/crate/1.1"
_PROFILE = "https://w3id.org/ro/wfrun/process/0.5"
_CONTEXT = [f"{_SPECIFICATION}/context", "https://w3id.org/ro/terms/workflow-run/context"]
_TEXT = (".json", ".jsonl", ".yaml", ".txt", ".csv", ".ply", "/log")


def write_crate(runs: Sequence[Run], out: Path, licence: str | None = None) -> None:
    """Every result of `runs`, their records, and the source that they ran."""
    store = runs[0].store
    records = {ref: _sound(store, ref) for run in runs for ref in run.refs.values()}
    folders = [f"stages/{ref}" for ref in records] + [f"runs/{run.id}" for run in runs]
    contents = {
        folder: {
            f"{folder}/{name}": digest
            for name, digest in inventory(store.root / folder, store.cache).items()
        }
        for folder in folders
    }
    sources = {}
    for digest in dict.fromkeys(record["source"] for record in records.values()):
        store.thaw(digest)
        sources[_source_name(digest)] = inventory(store.snapshot(digest))[""]
    files = {
        name: digest for found in (*contents.values(), sources) for name, digest in found.items()
    }

    actions = [entity for ref, record in records.items() for entity in _stage(ref, record, records)]
    actions += [entity for run in runs for entity in _run(run, records)]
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
        "hasPart": _links(*(f"{quote(folder)}/" for folder in folders), *sources),
        "mentions": _links(*(e["@id"] for e in actions if e["@type"] == "CreateAction")),
    }
    graph = [
        {
            "@id": METADATA,
            "@type": "CreativeWork",
            "conformsTo": {"@id": _SPECIFICATION},
            "about": {"@id": "./"},
        },
        root,
        {"@id": _PROFILE, "@type": "CreativeWork", "name": "Process Run Crate", "version": "0.5"},
        {"@id": "#hydrarig", "@type": "SoftwareApplication", "name": "hydrarig"},
        *(
            {
                "@id": f"{quote(folder)}/",
                "@type": "Dataset",
                "name": folder,
                "hasPart": _links(*map(quote, found)),
            }
            for folder, found in contents.items()
        ),
        *(_file(store, name, digest) for name, digest in files.items()),
        *{entity["@id"]: entity for entity in actions}.values(),
    ]
    with zipfile.ZipFile(out, "w", strict_timestamps=False) as archive:
        text = json.dumps({"@context": _CONTEXT, "@graph": graph}, indent=1, allow_nan=False)
        archive.writestr(METADATA, text, zipfile.ZIP_DEFLATED)
        for name in files:  # weights and pictures hardly shrink, and deflating them is slow
            method = zipfile.ZIP_DEFLATED if name.endswith(_TEXT) else zipfile.ZIP_STORED
            archive.write(store.root / name, name, method)


def _sound(store: Store, ref: str) -> Json:
    try:
        record = store.verified(ref)
    except Damaged as damage:
        raise Damaged(f"{store.result(ref)} is damaged: {damage}") from None
    if record is None:
        raise UserError(f"{store.result(ref)} is missing; only complete runs can be archived")
    return record


def _links(*ids: str) -> list[Json]:
    return [{"@id": id} for id in ids]


def _source_name(digest: str) -> str:
    return f"sources/{digest}.json"


def _file(store: Store, name: str, digest: str) -> Json:
    return {
        "@id": quote(name),
        "@type": "File",
        "name": name.rpartition("/")[2],
        "contentSize": str((store.root / name).stat().st_size),
        "encodingFormat": mimetypes.guess_type(name)[0] or "application/octet-stream",
        "sha256": digest,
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


def _stage(ref: str, record: Json, records: dict[str, Json]) -> list[Json]:
    id, source = f"#{quote(ref)}", _source_name(record["source"])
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
            "description": f"Read from {file['path']}, and not part of this crate.",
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
    return [action, function, *outside, *params, *metrics]


def _run(run: Run, records: dict[str, Json]) -> list[Json]:
    action = _action(f"#run/{run.id}", [records[ref] for ref in run.refs.values()]) | {
        "name": f"Run {run.id}",
        "description": run.record["command"],
        "instrument": {"@id": "#hydrarig"},
        "result": _links(f"runs/{run.id}/"),
    }
    return [action]
