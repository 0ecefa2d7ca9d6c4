"""Runs as an RO-Crate archive: a zipped part of a store, described as a Process Run Crate."""

import json
import mimetypes
import zipfile
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from io import TextIOWrapper
from itertools import starmap
from pathlib import Path
from urllib.parse import quote

from hydrarig.engine.disk import FORMAT, Json
from hydrarig.engine.store.runs import Run, flatten_settings
from hydrarig.report.packing import Member, Packing
from hydrarig.report.summaries import is_number, label

METADATA = "ro-crate-metadata.json"
_SPECIFICATION = "https://w3id.org/ro/crate/1.1"
_PROFILE = "https://w3id.org/ro/wfrun/process/0.5"
_CONTEXT = [f"{_SPECIFICATION}/context", "https://w3id.org/ro/terms/workflow-run/context"]
_TEXT = (".json", ".jsonl", ".yaml", ".txt", ".csv", ".ply", "/log")


def write_crate(runs: Sequence[Run], out: Path, *, inputs: bool, licence: str | None) -> list[str]:
    """Pack the runs with their results and source. Returns a line for each thing left out."""
    packing = Packing(runs[0].store)
    refs = dict.fromkeys(ref for run in runs for ref in run.refs.values())
    records = {ref: packing.add_result(ref) for ref in refs}
    for run in runs:
        packing.add_folder(f"runs/{run.name}")
    files = [file for record in records.values() for file in record["files"].values()]
    outside = {file["digest"]: file["path"] for file in files if "version" not in file}
    unlisted = [file["path"] for file in files if "version" in file]
    for record in records.values():
        unlisted += [
            name.partition(":")[2]
            for name in record["unforeseen"]
            if name.startswith(("data:", "files:"))
        ]
    packing.left_out += [f"{name}, which reproducing needs" for name in unlisted]
    for digest, written in outside.items():
        if inputs:
            packing.add_input(digest, written)
        else:
            packing.left_out.append(f"{written}, which reproducing needs; --inputs adds it")
    folders, left_out = packing.folders, list(dict.fromkeys(packing.left_out))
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
    return left_out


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
    return f"#run/{run.name}"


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
        "name": f"Run {run.name}",
        "description": run.record["command"],
        "instrument": {"@id": "#hydrarig"},
        "result": _links(f"runs/{run.name}/"),
    }
