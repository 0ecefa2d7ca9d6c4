"""The full check of an episode pack: every byte, every row, and leakage between splits."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, combinations
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from hydrarig.packs import shards
from hydrarig.packs.episode import STEP_AXES
from hydrarig.packs.layout import Index, manifest_fault, purpose_problems
from hydrarig.packs.problems import SPLITS, Claim, PackError, Problem, find_leaks
from hydrarig.packs.seal import (
    MANIFEST,
    check_file,
    check_files,
    check_inventory,
    in_parallel,
    render_manifest,
)
from hydrarig.packs.shards import Array, Tensor

Parsed = TypeVar("Parsed")

_STRAY = "belongs to no shard"
_PROBES = np.arange(6)  # neighbours in mid-episode, which cost one cache miss
_MIXERS = np.cumprod(np.full(len(_PROBES), 0x9E3779B97F4A7C15, np.uint64))


@dataclass
class _Shard:
    split: str
    file: str
    index: Index
    tensors: dict[str, Tensor] = field(default_factory=dict)
    prints: Array = field(default_factory=lambda: np.empty(0, np.uint64))  # none if damaged

    def claim(self, row: int, what: str, key: Any) -> Claim:
        return Claim(what, key, self.split, self.file, self.index.columns["id"][row])


def check_episodes(
    folder: Path, manifest: Mapping[str, Any], purpose: str
) -> tuple[list[Problem], dict[str, int]]:
    """Every problem besides the manifest's own digest, and the pack's counts."""
    files = manifest["files"]
    if fault := manifest_fault(manifest):
        return [Problem(MANIFEST, fault), *check_files(folder, files)], {}
    present, problems = check_inventory(folder, files)
    problems += purpose_problems(manifest, purpose)
    if (folder / MANIFEST).read_bytes() != render_manifest(manifest):
        problems.append(Problem(MANIFEST, "has been reformatted since sealing"))
    by_shard = defaultdict(list)
    for name in present:
        by_shard[name.partition(".")[0]].append(name)
    tasks = [
        (split, stem, count, by_shard.pop(stem, []))
        for split in SPLITS
        for number, count in enumerate(manifest["shards"][split])
        for stem in [shards.shard_name(split, number)]
    ]
    problems += [Problem(name, _STRAY) for names in by_shard.values() for name in names]
    # A shard a task, so that one thread's parsing overlaps the others' hashing.
    results = in_parallel(lambda task: _check_shard(folder, manifest, *task), tasks)
    problems += [problem for _, found in results for problem in found]
    opened = [shard for shard, _ in results if shard is not None]
    problems += _repeated_ids(opened)
    problems += find_leaks(chain(_name_claims(opened), _content_claims(opened)))
    counts = {f"{split}_episodes": sum(manifest["shards"][split]) for split in SPLITS}
    for label, array in (("steps", "actions"), ("frames", "frames.ids")):
        counts[label] = sum(int(shard.index.starts.get(array, [0])[-1]) for shard in opened)
    return problems, {**counts, "files": len(files)}


def _check_shard(
    folder: Path, manifest: Mapping[str, Any], split: str, stem: str, count: int, present: list[str]
) -> tuple[_Shard | None, list[Problem]]:
    """Hash a shard's files, and parse those that are intact."""
    files, arrays = manifest["files"], manifest["arrays"]
    problems = [problem for name in present for problem in check_file(folder, name, files)]
    intact = set(present) - {problem.file for problem in problems}

    def parsed(name: str, parse: Callable[..., Parsed], *arguments: Any) -> Parsed | None:
        try:
            if name not in files:
                raise PackError("is needed but not in the manifest")
            return parse(folder / name, *arguments) if name in intact else None
        except PackError as error:
            problems.append(Problem(name, str(error)))
            return None

    if (index := parsed(f"{stem}.json", Index.read, count, arrays)) is None:
        return None, problems
    shard = _Shard(split, f"{stem}.json", index)
    parts = {shards.tensor_file(stem, array): shards.part_of(array) for array in index.starts}
    for name, part in parts.items():
        shard.tensors |= parsed(name, index.tensors, part, arrays) or {}
    if shard.tensors.keys() == index.starts.keys():
        shard.prints = _probe(shard)
    problems += [Problem(name, _STRAY) for name in present if name not in (shard.file, *parts)]
    return shard, problems + _uneven_rows(shard)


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


def _shared(sets: Iterable[set[Any]]) -> set[Any]:
    return set().union(*(one & other for one, other in combinations(sets, 2)))


def _name_claims(opened: list[_Shard]) -> Iterator[Claim]:
    groups: dict[str, set[str]] = {split: set() for split in SPLITS}
    for shard in opened:
        groups[shard.split].update(shard.index.columns["group"])
    shared = _shared(groups.values())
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
    seen: dict[str, set[int]] = {split: set() for split in SPLITS}
    for shard in opened:
        seen[shard.split].update(shard.prints.tolist())
    suspects = np.array([*_shared(seen.values())], np.uint64)
    for shard in opened if len(suspects) else ():
        for row in np.flatnonzero(np.isin(shard.prints, suspects)).tolist():
            digest = shards.content_digest(
                (name, shard.tensors[name].read(starts[row], starts[row + 1]))
                for name, starts in shard.index.starts.items()
                if starts[row] < starts[row + 1]
            )
            yield shard.claim(row, "all of its content", digest)


def _probe(shard: _Shard) -> Array:
    """uint64 [episodes]: equal for episodes of equal content. Each gives one array's values."""
    prints = np.zeros(len(shard.index.columns["id"]), np.uint64)
    waiting = np.ones(len(prints), bool)
    # States tell episodes apart better than actions, which may be discrete.
    for name in sorted(shard.tensors, key=lambda name: (name != "states", name)):
        if not waiting.any():
            break
        tensor = shard.tensors[name]
        starts = shard.index.starts[name] * (tensor.row_bytes // tensor.dtype.itemsize)
        rows = np.flatnonzero(waiting & (np.diff(starts) > 0))
        sizes = np.diff(starts)[rows]
        bits = np.memmap(tensor.path, f"u{tensor.dtype.itemsize}", "r", tensor.offset, starts[-1])
        probed = np.asarray(bits)[
            starts[rows, None] + (sizes[:, None] // 2 + _PROBES) % sizes[:, None]
        ]
        prints[rows] = probed @ _MIXERS + sizes.astype(np.uint64)
        waiting[rows] = False
    return prints
