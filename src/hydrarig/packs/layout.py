"""Checks that an episode pack's manifest, indexes and tensor files describe each other."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from operator import countOf
from pathlib import Path
from typing import Any

import numpy as np

from hydrarig.packs import shards
from hydrarig.packs.episode import layout_fault
from hydrarig.packs.problems import SPLITS, PackError, Problem
from hydrarig.packs.seal import MANIFEST
from hydrarig.packs.shards import COLUMNS, Array, Tensor
from hydrarig.packs.strict_json import read_json


def _all_of(kind: type, values: Any) -> bool:
    return isinstance(values, list) and countOf(map(type, values), kind) == len(values)


def manifest_fault(manifest: Mapping[str, Any]) -> str | None:
    """Why this cannot be read as an episode pack's manifest, if it cannot."""
    if (version := manifest.get("schema_version")) != shards.SCHEMA:
        return f"has schema_version {version!r}, not {shards.SCHEMA!r}"
    for name in ("meta", "provenance", "arrays", "shards"):
        if not isinstance(manifest.get(name), dict):
            return f"`{name}` must be an object"
    if type(manifest.get("fps")) not in (int, float) or manifest["fps"] <= 0:
        return "`fps` must be a positive number"
    counts = manifest["shards"]
    if set(counts) != set(SPLITS) or not all(
        _all_of(int, sizes) and min(sizes, default=1) > 0 for sizes in counts.values()
    ):
        return f"`shards` must list episode counts for {', '.join(SPLITS)}"
    layout = {}
    for name, kind in manifest["arrays"].items():
        stored = isinstance(kind, dict) and kind.get("dtype") in shards.DTYPES.values()
        if not stored or not _all_of(int, kind.get("shape")):
            return f"`arrays` must give the dtype and shape of {name}"
        layout[name] = (kind["dtype"], (1, *kind["shape"]))
    return layout_fault(layout)


def purpose_problems(manifest: Mapping[str, Any], purpose: str) -> list[Problem]:
    problems = []
    if purpose != "evaluation" and not manifest["shards"]["train"]:
        problems.append(Problem(MANIFEST, f"has no train episodes, which {purpose} needs"))
    if purpose == "training" and manifest["provenance"].get("training_allowed", True) is not True:
        problems.append(Problem(MANIFEST, "has a provenance that does not allow training"))
    return problems


@dataclass(frozen=True)
class Index:
    """A shard's episodes, by column."""

    columns: dict[str, list[Any]]
    starts: dict[str, Array]  # array -> [episodes + 1], where each episode's rows begin

    @classmethod
    def read(cls, path: Path, count: int, arrays: Mapping[str, Any]) -> "Index":
        index = read_json(path, strict=False)  # strict parsing is slower than the hashing
        if not isinstance(index, dict) or not isinstance(index.get("lengths"), dict):
            raise PackError("must be an object with `lengths`")
        for name, kind in zip(COLUMNS, (str, str, dict, dict)):
            if name != "id" and name not in index:
                continue
            if not _all_of(kind, index.get(name)) or len(index[name]) != count:
                raise PackError(f"`{name}` must hold {count} values of type {kind.__name__}")
        index = {**shards.implied_columns(index["id"], {}), **index}
        values = [value for row in filter(None, index["dimensions"]) for value in row.values()]
        if not _all_of(str, values):
            raise PackError("`dimensions` must map names to text")
        starts = {}
        for name, lengths in sorted(index["lengths"].items()):
            if name not in arrays:
                raise PackError(f"has lengths for {name}, which the manifest does not declare")
            try:
                counts = np.frombuffer(struct.pack(f"=I{count}I", 0, *lengths), np.uint32)
            except (struct.error, TypeError):
                raise PackError(f"`lengths` must hold {count} counts for {name}") from None
            starts[name] = counts.cumsum(dtype=np.int64)
        return cls({name: index[name] for name in COLUMNS}, starts)

    def tensors(self, path: Path, part: str, arrays: Mapping[str, Any]) -> dict[str, Tensor]:
        """The tensors in one of the shard's files, which must be those that this index counts."""
        tensors = shards.read_header(path)
        found = {name: (tensor.dtype.name, tensor.shape) for name, tensor in tensors.items()}
        wanted = {
            name: (arrays[name]["dtype"], (int(starts[-1]), *arrays[name]["shape"]))
            for name, starts in self.starts.items()
            if shards.part_of(name) == part
        }
        if found != wanted:
            raise PackError(f"holds {found}, but its index and the manifest state {wanted}")
        return tensors
