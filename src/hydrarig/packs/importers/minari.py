"""Minari datasets, stored as HDF5, Arrow or parquet."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hydrarig.packs.episode import Episode
from hydrarig.packs.importers.base import (
    Names,
    Recording,
    listing,
    natural,
    need_folder,
    parse_object,
    read_object,
    select,
    unsplit,
)
from hydrarig.packs.importers.columns import is_numeric, side_by_side, to_matrix
from hydrarig.packs.importers.pictures import VideoImporter
from hydrarig.packs.problems import PackError
from hydrarig.packs.shards import Array

Space = dict[str, Any]
# A leaf's path, such as observations/goal, to its rows: numbers, or JPEG bytes. None if absent.
Stored = Callable[[str], Array | list[bytes] | None]


@dataclass(frozen=True, kw_only=True)
class Minari(VideoImporter):
    states: Names | None = None

    @contextmanager
    def open(self, path: Path) -> Iterator[Recording]:
        need_folder(path, "data/metadata.json")
        folder = path if (path / "metadata.json").exists() else path / "data"
        metadata = read_object(folder / "metadata.json")
        actions = _spaces(metadata, "action_space", "actions")
        observed = _spaces(metadata, "observation_space", "observations")
        short = {name.removeprefix("observations/"): name for name in observed}
        images = [key for key, name in short.items() if _is_image(observed[name])]
        numeric = [key for key in short if key not in images]
        states = numeric if self.states is None else select("states", self.states, numeric)
        cameras = self.cameras(images)
        if not actions:
            raise PackError(f"{folder / 'metadata.json'} declares no numeric actions")
        kind = metadata.get("data_format", "hdf5")
        if kind not in ("hdf5", "arrow", "parquet"):
            raise PackError(f"data_format must be hdf5, arrow or parquet, got {kind!r}")
        storage = _hdf5(folder) if kind == "hdf5" else _tables(folder, kind)
        with storage as (names, episode):
            if (stated := metadata.get("total_episodes", len(names))) != len(names):
                raise PackError(f"{folder} holds {len(names)} episodes; its metadata says {stated}")

            def load(number: int) -> Episode:
                name, stored = names[number], episode(names[number])
                padding = int(kind != "hdf5")  # tables pad to the T+1 observations
                rewards = np.ravel(stored("rewards"))  # type: ignore[arg-type]
                steps = len(rewards) - padding

                def read(leaf: str, space: Space, extra: int) -> Any:
                    where = f"episode {name}: {leaf}"
                    return _conform(stored(leaf), space, steps + extra, where)[:steps]

                def observation(key: str) -> Any:
                    return read(short[key], observed[short[key]], 1)

                videos = {c: self.to_video(observation(c), f"episode {name}: {c}") for c in cameras}
                return unsplit(
                    name,
                    actions=side_by_side([read(*leaf, padding) for leaf in actions.items()]),
                    states=side_by_side([observation(key) for key in states]),
                    rewards=rewards[:steps],
                    videos=videos or None,
                )

            meta = {"dataset_id": metadata.get("dataset_id"), "state_keys": states}
            yield Recording(groups=names, load=load, meta=meta)


def _spaces(metadata: dict[str, Any], key: str, root: str) -> dict[str, Space]:
    """The numeric leaves of a serialised space, by path."""

    def flat(space: Space, path: str) -> dict[str, Space]:
        if (parts := space.get("subspaces")) is None:
            return {} if space["type"] == "Text" else {path: space}
        named = parts.items() if isinstance(parts, dict) else enumerate(parts)
        return {p: leaf for name, part in named for p, leaf in flat(part, f"{path}/{name}").items()}

    stated = metadata.get(key)
    try:
        return flat(parse_object(stated, key) if isinstance(stated, str) else stated, root)  # type: ignore[arg-type]
    except (AttributeError, KeyError, TypeError):
        raise PackError(f"metadata.json must hold a serialised {key}") from None


def _is_image(space: Space) -> bool:
    shape = space.get("shape", [])
    flat_or_rgb = len(shape) == 2 or shape[2:] == [3]
    return space.get("dtype") == "uint8" and flat_or_rgb and min(shape[:2]) >= 32


def _conform(rows: Array | list[bytes] | None, space: Space, count: int, where: str) -> Any:
    """`rows` in the shape that its space declares, or an image's JPEG bytes."""
    if rows is None or len(rows) != count:
        raise PackError(f"{where} must have {count} rows, got {0 if rows is None else len(rows)}")
    shape = space.get("shape", [] if space["type"] == "Discrete" else None)
    declared = f"its declared space, {space['type']} {space.get('dtype')} {shape}"
    if isinstance(rows, np.ndarray) and rows.dtype == np.uint8 and rows.ndim == 2:
        ends = rows[:, :3].tobytes(), rows[:, -2:].tobytes()
        if ends == (b"\xff\xd8\xff" * count, b"\xff\xd9" * count):  # JPEGs of equal length
            rows = [row.tobytes() for row in rows]
    if isinstance(rows, list):
        if not _is_image(space):
            raise PackError(f"{where} is stored as JPEG bytes, which does not match {declared}")
        return rows
    if shape is not None and rows[0].size != math.prod(shape):
        raise PackError(f"{where} has rows of shape {list(rows.shape[1:])}, unlike {declared}")
    rows = rows if shape is None else rows.reshape(count, *shape)
    return rows.astype(np.uint8) if _is_image(space) else rows


@contextmanager
def _hdf5(folder: Path) -> Iterator[tuple[list[str], Callable[[str], Stored]]]:
    from hydrarig.packs.importers.hdf5 import open_hdf5

    def episode(name: str) -> Stored:
        def stored(leaf: str) -> Array | list[bytes] | None:
            node = file[f"episode_{name}"]
            for key in leaf.split("/"):
                if (node := node.get(key, node.get(f"_index_{key}"))) is None:
                    return None
            values = node[()]
            return [bytes(row) for row in values] if values.dtype.hasobject else values

        return stored

    with open_hdf5(folder / "main_data.hdf5") as file:
        found = (re.fullmatch(r"episode_(\d+)", name) for name in file)
        yield sorted((match[1] for match in found if match), key=int), episode


@contextmanager
def _tables(folder: Path, kind: str) -> Iterator[tuple[list[str], Callable[[str], Stored]]]:
    import pyarrow.dataset

    def episode(name: str) -> Stored:
        files = [str(path) for path in sorted((folder / name).glob(f"[!.]*.{kind}"), key=natural)]
        try:
            table = pyarrow.dataset.dataset(files, format=kind).to_table(use_threads=False)
        except (pa.ArrowException, OSError) as error:
            raise PackError(f"{listing(files)} cannot be read as {kind}") from error

        def stored(leaf: str) -> Array | list[bytes] | None:
            top, *keys = leaf.split("/")
            if top not in table.column_names:
                return None
            column = table[top].combine_chunks()
            for key in keys:
                if not pa.types.is_struct(column.type) or column.type.get_field_index(key) < 0:
                    return None
                column = column.field(key)
            where = f"episode {name}: {leaf}"
            return to_matrix(column, where) if is_numeric(column.type) else column.to_pylist()

        return stored

    yield sorted((p.name for p in folder.iterdir() if p.name.isdecimal()), key=int), episode
