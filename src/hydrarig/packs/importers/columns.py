"""Turning streams of table rows into episodes, in bounded memory."""

import tempfile
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hydrarig.packs.problems import PackError
from hydrarig.packs.shards import Array

BATCH_ROWS = 1 << 16


@contextmanager
def open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        reason = str(error).splitlines()[0]
        raise PackError(f"{path} cannot be read as parquet: {reason}") from error


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_numeric(kind: pa.DataType) -> bool:
    """Whether a column holds numbers, or lists of them."""
    kind = getattr(kind, "storage_type", kind)
    if is_list(kind):
        return is_numeric(kind.value_type)
    types = pa.types
    return types.is_floating(kind) or types.is_integer(kind) or types.is_boolean(kind)


def to_matrix(column: pa.Array, where: str) -> Array:
    """A column of numbers, or of equally long lists of them, as floats [rows, width]."""
    if not is_numeric(column.type):
        raise PackError(f"{where} holds {column.type}, not numbers")
    rows, column = len(column), getattr(column, "storage", column)
    while True:
        if column.null_count:
            raise PackError(f"{where} has {column.null_count} empty value(s)")
        if not is_list(column.type):
            return as_floats(column.to_numpy(zero_copy_only=False)).reshape(rows, -1)
        least, most = pc.min_max(pc.list_value_length(column)).as_py().values()
        if least != most or not least:
            raise PackError(f"{where} has rows of {least} to {most} values; all must be alike")
        column = column.flatten()


def as_floats(values: Array) -> Array:
    """float32 stays as it is. All else becomes float64, which keeps encoder ticks exact."""
    return values.astype(np.float32 if values.dtype == np.float32 else np.float64, copy=False)


def side_by_side(blocks: Sequence[Array]) -> Array | None:
    """Arrays [T, ...] as one [T, D]; None if there are none."""
    return np.hstack([as_floats(b).reshape(len(b), -1) for b in blocks]) if blocks else None


def column_names(name: str, width: int) -> list[str]:
    return [name] if width == 1 else [f"{name}.{i}" for i in range(width)]


class Spool:
    """Rows on disk, filed by episode, whatever order they arrive in."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._runs: dict[Any, list[tuple[int, int, np.dtype[Any]]]] = {}
        self._widths: dict[str, int] = {}
        self._doubles: set[str] = set()  # fields that some file holds as float64

    @classmethod
    @contextmanager
    def temporary(cls) -> Iterator["Spool"]:
        with tempfile.TemporaryFile() as file:
            yield cls(file)

    @property
    def episodes(self) -> list[Any]:
        """In order of first appearance."""
        return list(self._runs)

    def length(self, episode: Hashable) -> int:
        return sum(count for _, count, _ in self._runs.get(episode, ()))

    def add(self, labels: Sequence[Any], codes: Array, fields: Mapping[str, Array]) -> None:
        """File row i of each field [rows, width] under `labels[codes[i]]`, unless that is None."""
        for name, values in fields.items():
            if (width := self._widths.setdefault(name, values.shape[1])) != values.shape[1]:
                raise PackError(
                    f"{name} has {width} values in some rows, {values.shape[1]} in others"
                )
        self._doubles.update(name for name, values in fields.items() if values.itemsize == 8)
        kind = np.dtype([(name, v.dtype, v.shape[1:]) for name, v in fields.items()])
        records = np.empty(len(codes), kind)
        order = np.argsort(codes, kind="stable") if (codes[1:] < codes[:-1]).any() else slice(None)
        for name, values in fields.items():
            records[name] = values[order]
        offset = self._file.seek(0, 2)
        self._file.write(records.view(np.uint8).data)
        for label, count in zip(labels, np.bincount(codes).tolist()):
            if count and label is not None:
                self._runs.setdefault(label, []).append((offset, count, kind))
            offset += count * kind.itemsize

    def read(self, episode: Hashable) -> dict[str, Array]:
        """An episode's fields, sorted by the field `order` if there is one."""
        runs = []
        for offset, count, kind in self._runs[episode]:
            self._file.seek(offset)
            runs.append(np.frombuffer(self._file.read(count * kind.itemsize), kind))
        names = runs[0].dtype.names or ()
        if any(run.dtype.names != names for run in runs):
            raise PackError(f"episode {episode} is spread over files with different columns")
        fields = {
            n: np.concatenate([run[n] for run in runs], dtype="f8" if n in self._doubles else "f4")
            for n in names
        }
        if any(not np.isfinite(fields[name]).all() for name in ("order", "time") if name in fields):
            raise PackError(f"episode {episode} has a time or step that is not a finite number")
        if "order" in fields and not ((key := fields["order"][:, 0])[1:] >= key[:-1]).all():
            order = np.argsort(key, kind="stable")
            fields = {name: values[order] for name, values in fields.items()}
        return fields


def measured_rate(times: Sequence[Array]) -> float | None:
    """Steps a second, from some episodes' times in seconds."""
    gaps = np.concatenate([np.diff(t.ravel().astype(float)) for t in times] or [np.empty(0)])
    if not len(gaps) or not (usual := np.median(gaps)) > 0:
        return None
    # The mean undoes rounded timestamps; pauses and dropped frames are left out of it.
    regular = gaps[np.abs(gaps - usual) <= 0.5 * usual]
    return float(f"{1 / (regular.mean() if len(regular) else usual):.3g}")
