"""Writing a program pack, a sample at a time."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import Any

from PIL import Image

from hydrarig.packs.problems import SPLITS, PackError
from hydrarig.packs.program import labels
from hydrarig.packs.program.checks import check_program
from hydrarig.packs.program.rows import SCHEMA, SPLIT_COUNTS, VALUE_COUNTS, shape_faults, turns
from hydrarig.packs.seal import MANIFEST, canonical_digest, render_manifest, seal
from hydrarig.packs.strict_json import read_json


@dataclass(frozen=True, kw_only=True)
class ProgramSample:
    id: str
    split: str
    frames: Mapping[str, Image.Image]  # by evidence id, in time order
    prompt: str
    target: str  # JSON, exactly as the model should write it
    group: str
    profile: str
    role: str = "reasoner"
    dimensions: Mapping[str, str] = field(default_factory=dict)
    source_media_sha256: str | None = None  # by default, a digest of the frames
    provenance: Mapping[str, Any] = field(default_factory=dict)
    proof: Mapping[str, Any] | None = None  # the facts behind the label
    extra: Mapping[str, Any] = field(default_factory=dict)  # further fields of the row


class ProgramWriter:
    """Adds samples to an empty folder, then seals it. `fields` go into the manifest."""

    def __init__(self, folder: Path | str, fields: Mapping[str, Any] | None = None) -> None:
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        if any(self.folder.iterdir()):
            raise PackError(f"{self.folder} is not empty")
        self._fields = dict(fields or {})
        self._rows: dict[str, dict[str, Any]] = {}  # by lower-case id, as some disks see it

    def add(self, sample: ProgramSample) -> None:
        """Store a sample, binding its proof to its row. A refused sample leaves nothing behind."""
        try:
            row, files = _render(sample)
            if sample.id.lower() in self._rows:
                raise PackError("appears twice")
            row = json.loads(render_manifest(row))
        except (ValueError, TypeError) as error:
            raise PackError(f"sample {sample.id}: {error}") from error
        for name, data in files.items():
            self._write(name, data)
        self._rows[sample.id.lower()] = row

    def seal(self) -> str:
        """Write the manifest and return the pack's digest, unless the pack fails verification."""
        rows = list(self._rows.values())
        fields = {"schema_version": SCHEMA, **self._fields, "samples": rows}
        for split in SPLITS:
            index = [
                {"id": r["sample_id"], "frames": r["frames"], "conversation": r["conversation"]}
                for r in rows
                if r["split"] == split
            ]
            self._write(f"{split}/meta.json", _json(index))
            fields[SPLIT_COUNTS[split]] = len(index)
        fields |= {key: Counter(row[name] for row in rows) for name, key in VALUE_COUNTS.items()}
        digest = seal(self.folder, fields)
        problems, _ = check_program(self.folder, read_json(self.folder / MANIFEST), "evaluation")
        if problems:
            (self.folder / MANIFEST).unlink()
            raise PackError("\n".join(map(str, problems)))
        return digest

    def _write(self, name: str, data: bytes) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(data)

    def state_dict(self) -> dict[str, Any]:
        # As text, since the order of keys is part of the format.
        return {"rows": json.dumps(self._rows).encode()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._rows = json.loads(state["rows"])


def _json(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, allow_nan=False).encode() + b"\n"


def _png(image: Image.Image) -> bytes:
    if image.mode != "RGB":
        raise PackError(f"frames must be RGB, not {image.mode}")
    buffer = BytesIO()
    image.save(buffer, format="PNG")
    return buffer.getvalue()


def _render(sample: ProgramSample) -> tuple[dict[str, Any], dict[str, bytes]]:
    """A sample's row, and its files by path."""
    for name in (sample.id, *sample.frames):
        if not re.fullmatch(r"\w[\w.-]{0,199}", name, re.ASCII):
            raise PackError(f"{name!r} names a file: use up to 200 letters, digits and _.-")
    files = {
        f"{sample.split}/frames/{sample.id}/{evidence}.png": _png(image)
        for evidence, image in sample.frames.items()
    }
    digests = [hashlib.sha256(data).hexdigest() for data in files.values()]
    provenance = {"human_reviewed": False, **sample.provenance}
    authority = provenance.get("label_authority")
    if authority in labels.SOURCE_KINDS:
        provenance.setdefault("source_kind", labels.SOURCE_KINDS[authority])
    row: dict[str, Any] = {
        "sample_id": sample.id,
        "split": sample.split,
        "role": sample.role,
        "mission_profile": sample.profile,
        "leakage_group_id": sample.group,
        "leakage_dimensions": dict(sample.dimensions),
        "source_media_sha256": sample.source_media_sha256 or canonical_digest(digests),
        "frames": list(files),
        "frames_sha256": dict(zip(sample.frames, digests)),
        "conversation": f"{sample.split}/text/{sample.id}.json",
        "prompt": sample.prompt,
        "target": sample.target,
        "provenance": provenance,
    }
    if clashes := sorted(row.keys() & sample.extra.keys()):
        raise PackError(f"extra may not replace {', '.join(clashes)}")
    if faults := shape_faults(row):
        raise PackError("; ".join(faults))
    files[row["conversation"]] = _json({"conversations": turns(row)})
    if sample.proof is not None:
        # A legacy proof has a fixed set of keys, and comes complete from `migrate`.
        bound = {} if authority == labels.LEGACY else labels.bindings(row)
        proof = json.loads(_json({**bound, **sample.proof}))
        digest = provenance["label_authority_sha256"] = canonical_digest(proof)
        files[labels.proof_path(digest)] = _json(proof)
    return {**row, **sample.extra}, files
