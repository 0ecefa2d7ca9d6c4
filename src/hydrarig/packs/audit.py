"""The full check of an episode pack: every byte, every row, and leakage between splits."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from hydrarig.packs import shards
from hydrarig.packs.episode import STEP_AXES
from hydrarig.packs.layout import Index, manifest_fault, purpose_problems
from hydrarig.packs.leaks import Fingerprints, leaks, repeated_ids
from hydrarig.packs.problems import SPLITS, PackError, Problem
from hydrarig.packs.seal import (
    MANIFEST,
    check_files,
    check_inventory,
    rehashing,
    render_manifest,
)
from hydrarig.packs.shards import Tensor

Parsed = TypeVar("Parsed")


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
    # This thread parses while the others hash: two that both parse only fight over the GIL.
    with rehashing(folder, present, files) as changed:
        found, rows = _check_shards(folder, manifest, present)
    damaged = {problem.file for problem in changed}
    problems += changed + [problem for problem in found if problem.file not in damaged]
    counts = {f"{split}_episodes": sum(manifest["shards"][split]) for split in SPLITS}
    sizes = {"steps": rows["actions"], "frames": rows["frames.ids"], "files": len(files)}
    return problems, counts | sizes


def _check_shards(
    folder: Path, manifest: Mapping[str, Any], present: list[str]
) -> tuple[list[Problem], Counter[str]]:
    """What is wrong within and between shards, and the number of rows in each array."""
    files, arrays = manifest["files"], manifest["arrays"]
    problems: list[Problem] = []
    kept: list[Fingerprints] = []
    rows: Counter[str] = Counter()
    unclaimed = set(present)

    def parsed(name: str, parse: Callable[..., Parsed], *arguments: Any) -> Parsed | None:
        try:
            if name not in files:
                raise PackError("is needed but not in the manifest")
            if name in unclaimed:
                unclaimed.remove(name)
                return parse(folder / name, *arguments)
        except (PackError, OSError) as error:
            problems.append(Problem(name, str(error)))
        return None

    for split in SPLITS:
        for number, count in enumerate(manifest["shards"][split]):
            stem = shards.shard_name(split, number)
            if (index := parsed(file := f"{stem}.json", Index.read, count, arrays)) is None:
                unclaimed -= {shards.tensor_file(stem, array) for array in arrays}
                continue
            tensors: dict[str, Tensor] = {}
            parts = {shards.tensor_file(stem, name): shards.part_of(name) for name in index.starts}
            for name, part in parts.items():
                tensors |= parsed(name, index.tensors, part, arrays) or {}
            problems += _uneven_rows(file, index)
            reread = partial(Index.read, folder / file, count, arrays)
            kept.append(Fingerprints.take(split, file, index, reread, tensors))
            rows.update({name: int(starts[-1]) for name, starts in index.starts.items()})
    problems += [Problem(name, "belongs to no shard") for name in sorted(unclaimed)]
    return problems + repeated_ids(kept) + leaks(kept), rows


def _uneven_rows(file: str, index: Index) -> list[Problem]:
    """An episode's step arrays share one length, and its five frame arrays another."""
    ids = index.columns["id"]
    lengths = {name: np.diff(starts) for name, starts in index.starts.items()}
    none = np.zeros(len(ids), int)
    steps = [n for name, n in lengths.items() if name in STEP_AXES or name.startswith("videos.")]
    frames = [n for name, n in lengths.items() if name.startswith("frames.")]
    longest = np.max([none, *steps], axis=0)
    survey = frames[0] if len(frames) == 5 else none
    uneven = [(longest == 0) & (survey == 0)]
    uneven += [(n != 0) & (n != longest) for n in steps] + [n != survey for n in frames]
    return [
        Problem(file, "has no arrays, or arrays whose lengths disagree", ids[row])
        for row in np.flatnonzero(np.any(uneven, axis=0))
    ]
