"""An episode pack's unit of storage: a JSON index, and safetensors files of joined episodes.

train/00000.json                 one list for each of id, group, dimensions and info, and
                                 `lengths`: for each array, the rows that each episode takes
train/00000.steps.safetensors    actions, states, rewards
train/00000.frames.safetensors   frames.rgb, frames.depth, frames.lens, frames.pose, frames.ids
train/00000.videos.safetensors   videos.<camera>
"""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hydrarig.packs.problems import PackError
from hydrarig.packs.strict_json import parse_json

SCHEMA = "hydrarig-episode-pack-1"
COLUMNS = ("id", "group", "dimensions", "info")
DTYPES = {"F64": "float64", "I64": "int64", "F32": "float32", "U8": "uint8"}
_CODES = {np.dtype(name): code for code, name in DTYPES.items()}
_MAX_HEADER_BYTES = 1 << 20

Array = NDArray[Any]


@cache
def dtype_name(dtype: np.dtype[Any]) -> str:
    """NumPy works the name out anew each time, which is slow beside a short episode."""
    return dtype.name


def implied_columns(ids: Sequence[str], empty: Any) -> dict[str, list[Any]]:
    """What an index may leave out: that each episode is its own group, and has no labels."""
    return {"group": list(ids), "dimensions": [empty] * len(ids), "info": [empty] * len(ids)}


def shard_name(split: str, number: int) -> str:
    return f"{split}/{number:05d}"


def part_of(array: str) -> str:
    """Which of a shard's tensor files holds `array`."""
    return array.partition(".")[0] if "." in array else "steps"


def tensor_file(shard: str, array: str) -> str:
    return f"{shard}.{part_of(array)}.safetensors"


def content_digest(arrays: Iterable[tuple[str, Array]]) -> bytes:
    """Identifies an episode by its arrays alone, given in order of name."""
    digest = hashlib.sha256()
    for name, array in arrays:
        digest.update(f"{name}{array.shape}".encode())
        digest.update(array.data)
    return digest.digest()


def write_tensors(path: Path, pieces: Mapping[str, list[Array]]) -> str:
    """Write each list, joined along its first axis, without copying it. Returns the SHA-256."""
    names = sorted(pieces, key=lambda name: (-pieces[name][0].itemsize, name))  # keeps alignment
    header, end = {}, 0
    for name in names:
        first, rows = pieces[name][0], sum(map(len, pieces[name]))
        start, end = end, end + rows * first[0].nbytes
        header[name] = {
            "dtype": _CODES[first.dtype],
            "shape": [rows, *first.shape[1:]],
            "data_offsets": [start, end],
        }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    head = len(text).to_bytes(8, "little") + text
    digest = hashlib.sha256(head)
    with path.open("wb", buffering=1 << 20) as file:
        file.write(head)
        for name in names:
            for piece in pieces[name]:
                digest.update(piece.data)
                file.write(piece.data)
    return digest.hexdigest()


@dataclass(frozen=True)
class Tensor:
    """Where one array lies in a safetensors file."""

    path: Path
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def read(self, start: int, stop: int) -> Array:
        """A private copy of some rows. Nothing stays open or mapped, however large the pack."""
        rows = np.empty((stop - start, *self.shape[1:]), self.dtype)
        with self.path.open("rb") as file:
            file.seek(self.offset + start * self.row_bytes)
            if file.readinto(rows.data) != rows.nbytes:
                raise PackError(f"{self.path.name} has been cut short")
        return rows

    def pick(self, places: Array) -> Array:
        """The bits, as integers, of the values at these places in the flattened array."""
        with self.path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as held:
            kind, count = f"i{self.dtype.itemsize}", math.prod(self.shape)
            return np.frombuffer(held, kind, count, self.offset).take(places)


def read_header(path: Path) -> dict[str, Tensor]:
    """The tensors of a safetensors file, which must fill it exactly."""
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        header = parse_json(file.read(min(size, _MAX_HEADER_BYTES)))
    tensors, end = {}, 0
    try:
        header.pop("__metadata__", None)
        for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
            shape, dtype = tuple(entry["shape"]), np.dtype(DTYPES[entry["dtype"]])
            tensors[name] = tensor = Tensor(path, 8 + size + end, dtype, shape)
            start, end = end, end + shape[0] * tensor.row_bytes
            counted = all(type(side) is int and side > 0 for side in shape)
            if not counted or entry["data_offsets"] != [start, end]:
                raise ValueError(name)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise PackError("has a malformed safetensors header") from error
    if 8 + size + end != path.stat().st_size:
        raise PackError("is not the size that its header states")
    return tensors
