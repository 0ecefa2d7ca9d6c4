"""Verifying a program pack: its files, counts, rows, labels and splits."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hydrarig.packs.parallel import in_parallel
from hydrarig.packs.problems import SPLITS, Claim, PackError, Problem, find_leaks
from hydrarig.packs.program import labels
from hydrarig.packs.program.rows import (
    SPLIT_COUNTS,
    VALUE_COUNTS,
    Row,
    conversation_faults,
    decode_frame,
    pairing_faults,
    shape_faults,
)
from hydrarig.packs.seal import MANIFEST, check_files
from hydrarig.packs.strict_json import read_json

MAX_FRAME_BYTES = 256 << 20


class _Pixels(NamedTuple):
    size: tuple[int, int]
    digest: bytes


class _Payload:
    """The pack's files, opened only if they are listed, ordinary and unchanged."""

    def __init__(self, folder: Path, files: Mapping[str, Any]) -> None:
        self.folder = folder
        self.files = files
        self.problems = check_files(folder, files)
        self._intact = files.keys() - {problem.file for problem in self.problems}

    def _path(self, name: str) -> Path:
        if name not in self._intact:
            raise PackError("is missing or changed" if name in self.files else "is not in the pack")
        return self.folder / name

    def json(self, name: str) -> Any:
        return read_json(self._path(name))

    def pixels(self, name: str) -> _Pixels | str:
        """A frame's identity, or what is wrong with it."""
        try:
            if self._path(name).stat().st_size > MAX_FRAME_BYTES:
                return f"is larger than the limit of {MAX_FRAME_BYTES >> 20} MiB"
            image = decode_frame(self._path(name).read_bytes())
        except PackError as error:
            return str(error)
        return _Pixels(image.size, hashlib.sha256(image.tobytes()).digest())


def check_program(
    folder: Path, manifest: Mapping[str, Any], purpose: str, *, strict: bool = False
) -> tuple[list[Problem], dict[str, int]]:
    """Every problem beyond the manifest's own digest, and counts of samples and label gaps."""
    payload = _Payload(folder, manifest["files"])
    problems = list(payload.problems)
    samples = manifest.get("samples")
    if not isinstance(samples, list):
        return [*problems, Problem(MANIFEST, "`samples` must be a list of rows")], {}

    rows: list[Row] = []
    for index, row in enumerate(samples):
        if faults := shape_faults(row):
            name = row.get("sample_id") if isinstance(row, dict) else None
            problems += [Problem(MANIFEST, fault, str(name or f"#{index}")) for fault in faults]
        else:
            rows.append(row)
    sizes = Counter(row["split"] for row in rows)
    if len(rows) == len(samples):  # otherwise the totals are unknown
        problems += (Problem(MANIFEST, fault) for fault in _count_faults(manifest, rows))
        if purpose != "evaluation" and not sizes["train"]:
            problems.append(Problem(MANIFEST, f"has no train rows, which {purpose} needs"))
    for name, uses in Counter(row["sample_id"] for row in rows).items():
        if uses > 1:
            problems.append(Problem(MANIFEST, f"{uses} rows have this sample_id", name))

    names = list(dict.fromkeys(name for row in rows for name in row["frames"]))
    frames = dict(zip(names, in_parallel(payload.pixels, names)))
    counts = {f"{split}_samples": sizes[split] for split in SPLITS} | dict.fromkeys(labels.GAPS, 0)
    for row in rows:
        problems += _content_problems(row, payload, frames)
        faults = [*pairing_faults(row, payload.files), *_purpose_faults(row, purpose)]
        try:
            for gap in labels.label_gaps(row, payload.json):
                counts[gap] += 1
                if strict and labels.GAPS[gap] not in faults:
                    faults.append(labels.GAPS[gap])
        except PackError as error:
            faults.append(str(error))
        problems += (Problem(MANIFEST, fault, row["sample_id"]) for fault in faults)
    return problems + find_leaks(claim for row in rows for claim in _claims(row, frames)), counts


def _count_faults(manifest: Mapping[str, Any], rows: Sequence[Row]) -> Iterator[str]:
    sizes = Counter(row["split"] for row in rows)
    for split, key in SPLIT_COUNTS.items():
        stated = manifest.get(key)
        if (key in manifest or split == "train") and not _is_count(stated, sizes[split]):
            yield f"{key} is {stated!r}, but {split} has {sizes[split]} rows"
    for field, key in VALUE_COUNTS.items():
        tally = Counter(row[field] for row in rows)
        stated = manifest.get(key, tally)
        if not isinstance(stated, dict) or not all(
            _is_count(stated.get(value, 0), tally[value]) for value in {*stated, *tally}
        ):
            yield f"{key} is {stated!r}, but the rows give {dict(tally)}"


def _is_count(stated: Any, true: int) -> bool:
    return type(stated) is int and stated == true


def _purpose_faults(row: Row, purpose: str) -> Iterator[str]:
    if row["split"] != "train" or purpose == "evaluation":
        return
    if row["provenance"].get("training_allowed", True) is not True:
        yield "is a train row whose training_allowed is not true"
    if purpose == "training" and not labels.is_trusted(row):
        yield labels.GAPS["untrusted_labels"]


def _content_problems(
    row: Row, payload: _Payload, frames: Mapping[str, _Pixels | str]
) -> Iterator[Problem]:
    sample, sizes = row["sample_id"], set()
    for name in row["frames"]:
        if isinstance(frame := frames[name], str):
            yield Problem(name, frame, sample)
        else:
            sizes.add(frame.size)
    if len(sizes) > 1:
        yield Problem(MANIFEST, f"has frames of different sizes: {sorted(sizes)}", sample)
    try:
        faults = conversation_faults(row, payload.json(row["conversation"]))
    except PackError as error:
        faults = [str(error)]
    yield from (Problem(row["conversation"], fault, sample) for fault in faults)


def _claims(row: Row, frames: Mapping[str, _Pixels | str]) -> Iterator[Claim]:
    split, sample = row["split"], row["sample_id"]
    # A dimension with the name of a row's own field adds to that field; it does not replace it.
    own = [(field, row[field]) for field in ("leakage_group_id", "source_media_sha256")]
    for pair in dict.fromkeys([*own, *row["leakage_dimensions"].items()]):
        yield Claim(f"{pair[0]} {pair[1]!r}", pair, split, MANIFEST, sample)
    for name in row["frames"]:
        if not isinstance(frames[name], str):
            yield Claim("the pixels of this frame", frames[name], split, name, sample)
