"""The full check of an episode pack: every byte, every row, and leakage between splits."""

import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from hydrarig.packs import shards
from hydrarig.packs.episode import STEP_AXES
from hydrarig.packs.layout import Index, manifest_fault, purpose_problems
from hydrarig.packs.problems import SPLITS, Claim, PackError, Problem, find_leaks
from hydrarig.packs.seal import MANIFEST, check_files, render_manifest
from hydrarig.packs.shards import Array, Tensor

_PROBES = np.array([0.137, 0.419, 0.683, 0.971])
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass
class _Shard:
    split: str
    file: str
    index: Index
    tensors: dict[str, Tensor] = field(default_factory=dict)

    def claim(self, row: int, what: str, key: Any) -> Claim:
        return Claim(what, key, self.split, self.file, self.index.columns["id"][row])


def check_episodes(
    folder: Path, manifest: Mapping[str, Any], purpose: str
) -> tuple[list[Problem], dict[str, int]]:
    """Every problem besides the manifest's own digest, and the pack's counts."""
    problems = check_files(folder, manifest["files"])
    if fault := manifest_fault(manifest):
        return [*problems, Problem(MANIFEST, fault)], {}
    damaged = {problem.file for problem in problems}
    problems += purpose_problems(manifest, purpose)
    if (folder / MANIFEST).read_bytes() != render_manifest(manifest):
        problems.append(Problem(MANIFEST, "has been reformatted since sealing"))
    opened = _open_shards(folder, manifest, damaged, problems)
    for shard in opened:
        problems += _uneven_rows(shard)
    problems += _repeated_ids(opened)
    problems += find_leaks(chain(_name_claims(opened), _content_claims(opened)))
    counts = {f"{split}_episodes": sum(manifest["shards"][split]) for split in SPLITS}
    for label, array in (("steps", "actions"), ("frames", "frames.ids")):
        counts[label] = sum(int(shard.index.starts.get(array, [0])[-1]) for shard in opened)
    return problems, {**counts, "files": len(manifest["files"])}


def _open_shards(
    folder: Path, manifest: Mapping[str, Any], damaged: set[str], problems: list[Problem]
) -> list[_Shard]:
    """Parse what is intact, adding to `problems`."""
    files, arrays = manifest["files"], manifest["arrays"]
    opened, needed, faults = [], set(), len(problems)

    def intact(name: str) -> bool:
        needed.add(name)
        if name not in files:
            problems.append(Problem(name, "is needed but not in the manifest"))
        return name in files and name not in damaged

    for split in SPLITS:
        for number, count in enumerate(manifest["shards"][split]):
            stem = shards.shard_name(split, number)
            name = f"{stem}.json"
            try:
                if not intact(name):
                    continue
                index = Index.read(folder / name, count, arrays)
                opened.append(shard := _Shard(split, name, index))
                for part in sorted(set(map(shards.part_of, index.starts))):
                    if intact(name := f"{stem}.{part}.safetensors"):
                        shard.tensors |= index.tensors(folder / name, part, arrays)
            except PackError as error:
                problems.append(Problem(name, str(error)))
    if not damaged and len(problems) == faults:  # otherwise `needed` is incomplete
        problems += [Problem(name, "belongs to no shard") for name in files if name not in needed]
    return opened


def _uneven_rows(shard: _Shard) -> list[Problem]:
    """An episode's step arrays share one length, and its five frame arrays another."""
    ids = shard.index.columns["id"]
    lengths = {name: np.diff(starts) for name, starts in shard.index.starts.items()}
    none = np.zeros(len(ids), int)
    steps = [n for name, n in lengths.items() if name in STEP_AXES or name.startswith("videos.")]
    frames = [n for name, n in lengths.items() if name.startswith("frames.")]
    longest = np.max([none, *steps], axis=0)
    survey = frames[0] if len(frames) == 5 else none
    uneven = [(longest == 0) & (survey == 0)]
    uneven += [(n != 0) & (n != longest) for n in steps] + [n != survey for n in frames]
    return [
        Problem(shard.file, "has no arrays, or arrays whose lengths disagree", ids[row])
        for row in np.flatnonzero(np.any(uneven, axis=0))
    ]


def _repeated_ids(opened: list[_Shard]) -> list[Problem]:
    ids = list(chain.from_iterable(shard.index.columns["id"] for shard in opened))
    if len(set(ids)) == len(ids):
        return []
    uses = Counter(ids)
    return [
        Problem(shard.file, f"shares its id with {uses[name] - 1} other episode(s)", name)
        for shard in opened
        for name in shard.index.columns["id"]
        if uses[name] > 1
    ]


def _name_claims(opened: list[_Shard]) -> Iterator[Claim]:
    groups: dict[str, set[str]] = {split: set() for split in SPLITS}
    for shard in opened:
        groups[shard.split].update(shard.index.columns["group"])
    shared = set().union(*(groups[a] & groups[b] for a, b in pairwise((*SPLITS, SPLITS[0]))))
    for shard in opened:
        columns = shard.index.columns
        if shared or any(columns["dimensions"]):
            for row, (group, dimensions) in enumerate(zip(columns["group"], columns["dimensions"])):
                if group in shared:
                    yield shard.claim(row, f"group {group!r}", group)
                for name, value in dimensions.items():
                    yield shard.claim(row, f"{name} {value!r}", (name, value))


def _content_claims(opened: list[_Shard]) -> Iterator[Claim]:
    """Hash in full only the episodes that a few probed values cannot tell from another split's."""
    whole = [shard for shard in opened if shard.tensors.keys() == shard.index.starts.keys()]
    prints = [_probe(shard) for shard in whole]
    seen = [
        np.unique(np.concatenate(mine))
        for split in SPLITS
        if (mine := [p for p, shard in zip(prints, whole) if shard.split == split])
    ]
    if len(seen) < 2:
        return
    values, splits = np.unique(np.concatenate(seen), return_counts=True)
    suspects = values[splits > 1]
    for shard, probed in zip(whole, prints):
        for row in np.flatnonzero(np.isin(probed, suspects)).tolist():
            digest = shards.content_digest(
                (name, shard.tensors[name].read(starts[row], starts[row + 1]))
                for name, starts in shard.index.starts.items()
                if starts[row] < starts[row + 1]
            )
            yield shard.claim(row, "all of its content", digest)


def _probe(shard: _Shard) -> Array:
    """uint64 [episodes]: equal for episodes of equal content."""
    total = np.zeros(len(shard.index.columns["id"]), np.uint64)
    for name, tensor in shard.tensors.items():
        width = tensor.row_bytes // tensor.dtype.itemsize
        starts = shard.index.starts[name] * width
        sizes = np.diff(starts)
        rows = np.flatnonzero(sizes)
        bits = np.memmap(tensor.path, f"u{tensor.dtype.itemsize}", "r", tensor.offset, starts[-1])
        mixed = sizes[rows].astype(np.uint64) + np.uint64(zlib.crc32(name.encode()))
        for probe in _PROBES:
            mixed = mixed * _MIXER + bits[starts[rows] + (sizes[rows] * probe).astype(int)]
        total[rows] += mixed
    return total
