"""Writing an episode pack out as a LeRobot v3.0 dataset."""

import json
import tempfile
from collections import defaultdict
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from hydrarig.packs.episode import Episode
from hydrarig.packs.problems import SPLITS, PackError
from hydrarig.packs.reader import EpisodePack
from hydrarig.packs.shards import Array

DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
FILES_PER_CHUNK = 1000
FILE_MEGABYTES = 100
_COLUMNS = {"actions": "action", "states": "observation.state", "rewards": "next.reward"}
_CAMERA = "observation.images."

Stats = dict[str, Array]


def export_lerobot(pack_folder: Path | str, out_folder: Path | str) -> dict[str, int]:
    """Export every episode that has actions, split by split. Surveys have no place there."""
    pack, out = EpisodePack(pack_folder, "evaluation"), Path(out_folder)
    if "actions" not in pack.shapes:
        raise PackError("the pack holds only surveys, and a LeRobot dataset needs actions")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise PackError(f"{out} already exists: export to a new or empty folder")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=out.parent) as scratch:
        dataset = _Dataset(Path(scratch) / "dataset", pack)
        spans: dict[str, str] = {}
        for split in SPLITS:
            first = len(dataset.episodes)
            for episode in pack.episodes(split):
                if episode.actions is not None:
                    dataset.add(episode)
            if len(dataset.episodes) > first:
                spans[split] = f"{first}:{len(dataset.episodes)}"
        dataset.finish(spans)
        if out.exists():  # it may be the working directory, so fill it rather than replace it
            for part in ("data", "meta"):
                (dataset.root / part).rename(out / part)
        else:
            dataset.root.rename(out)
    return {"episodes": len(dataset.episodes), "steps": dataset.steps}


class _Dataset:
    def __init__(self, root: Path, pack: EpisodePack) -> None:
        self.root, self.pack = root, pack
        self.episodes: list[dict[str, Any]] = []
        self.steps = 0
        self._tasks: dict[str, int] = {}
        self._features: dict[str, Any] = {}
        self._stats: dict[str, list[Stats]] = defaultdict(list)
        self._tables: list[pa.Table] = []
        self._files = self._bytes = 0

    def add(self, episode: Episode) -> None:
        values = {
            new: a for old, new in _COLUMNS.items() if (a := getattr(episode, old)) is not None
        }
        for camera, video in (episode.videos or {}).items():
            values[_CAMERA + camera.removeprefix(_CAMERA).replace("/", ".")] = video
        count, number = len(values["action"]), len(self.episodes)
        task = str(episode.info.get("task") or "demonstration")
        rows = np.arange(count)
        values |= {
            "timestamp": (rows / self.pack.fps).astype(np.float32),
            "frame_index": rows,
            "episode_index": np.full(count, number),
            "index": self.steps + rows,
            "task_index": np.full(count, self._tasks.setdefault(task, len(self._tasks))),
        }
        self._features = self._features or {n: self._feature(n, a) for n, a in values.items()}
        if values.keys() != self._features.keys():
            raise PackError(f"episode {episode.id} does not have the arrays of the first one")
        stats = {name: _stats(array) for name, array in values.items()}
        for name, own in stats.items():
            self._stats[name].append(own)
        chunk, file = divmod(self._files, FILES_PER_CHUNK)
        self.episodes.append(
            {
                "episode_index": number,
                "tasks": [task],
                "length": count,
                "data/chunk_index": chunk,
                "data/file_index": file,
                "dataset_from_index": self.steps,
                "dataset_to_index": self.steps + count,
                "meta/episodes/chunk_index": 0,
                "meta/episodes/file_index": 0,
                **{f"stats/{n}/{k}": v.tolist() for n, s in stats.items() for k, v in s.items()},
            }
        )
        self.steps += count
        self._tables.append(pa.table({name: _column(array) for name, array in values.items()}))
        self._bytes += self._tables[-1].nbytes
        if self._bytes >= FILE_MEGABYTES << 20:
            self._flush()

    def _feature(self, name: str, array: Array) -> dict[str, Any]:
        if array.ndim == 4:
            axes = ["height", "width", "channels"]
            return {"dtype": "image", "shape": array.shape[1:], "names": axes}
        key = {"action": "action_names", "observation.state": "state_names"}.get(name, "")
        names = self.pack.meta.get(key) or None
        return {"dtype": array.dtype.name, "shape": array.shape[1:] or [1], "names": names}

    def _write(self, name: str, table: pa.Table, **options: Any) -> None:
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, self.root / name, **options)

    def _flush(self) -> None:
        chunk, file = divmod(self._files, FILES_PER_CHUNK)
        table = pa.concat_tables(self._tables)
        group = max(1, table.num_rows * (8 << 20) // self._bytes)
        self._write(
            DATA_PATH.format(chunk_index=chunk, file_index=file), table, row_group_size=group
        )
        self._tables, self._bytes, self._files = [], 0, self._files + 1

    def finish(self, splits: dict[str, str]) -> None:
        if self._tables:
            self._flush()
        self._write("meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(self.episodes))
        # LeRobot reads this file with pandas, and takes the text from its index.
        columns = [
            {"name": n, "field_name": n, "pandas_type": p, "numpy_type": t, "metadata": None}
            for n, p, t in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
        ]
        pandas = {"index_columns": ["task"], "column_indexes": [], "columns": columns}
        tasks = {"task_index": list(self._tasks.values()), "task": list(self._tasks)}
        self._write("meta/tasks.parquet", pa.table(tasks, metadata={"pandas": json.dumps(pandas)}))
        fps = self.pack.fps
        info = {
            "codebase_version": "v3.0",
            "robot_type": self.pack.meta.get("robot_type"),
            "total_episodes": len(self.episodes),
            "total_frames": self.steps,
            "total_tasks": len(self._tasks),
            "chunks_size": FILES_PER_CHUNK,
            "data_files_size_in_mb": FILE_MEGABYTES,
            "video_files_size_in_mb": 2 * FILE_MEGABYTES,
            "fps": int(fps) if fps == int(fps) else fps,
            "splits": splits,
            "data_path": DATA_PATH,
            "video_path": None,
            "features": self._features,
        }
        stats = {name: _pooled(parts) for name, parts in self._stats.items()}
        for name, value in (("info", info), ("stats", stats)):
            text = json.dumps(value, indent=2, default=np.ndarray.tolist)
            (self.root / f"meta/{name}.json").write_text(text + "\n")


def _column(array: Array) -> pa.Array:
    if array.ndim == 4:
        return pa.array(
            [{"bytes": _png(frame), "path": None} for frame in array],
            pa.struct({"bytes": pa.binary(), "path": pa.string()}),
        )
    flat = pa.array(array.ravel())
    # LeRobot stores a feature of shape [1] as a bare number.
    return flat if array[0].size == 1 else pa.FixedSizeListArray.from_arrays(flat, array.shape[1])


def _png(frame: Array) -> bytes:
    Image.fromarray(frame).save(buffer := BytesIO(), "PNG", compress_level=1)
    return buffer.getvalue()


def _stats(array: Array) -> Stats:
    """By column; for pictures, by channel in [0, 1] with shape [3, 1, 1], from some pixels."""
    if array.ndim == 4:
        rows = array.reshape(-1, 3, 1, 1)[:: array.size // 3_000_000 + 1] / 255
    else:
        rows = array.reshape(len(array), -1).astype(np.float64)
    moments = {name: getattr(rows, name)(0) for name in ("min", "max", "mean", "std")}
    return {**moments, "count": np.array([len(array)])}


def _pooled(parts: list[Stats]) -> Stats:
    each = {name: np.stack([part[name] for part in parts]) for name in parts[0]}
    weights = each["count"][:, 0]
    mean = np.average(each["mean"], 0, weights)
    return {
        "min": each["min"].min(0),
        "max": each["max"].max(0),
        "mean": mean,
        "std": np.sqrt(np.average(each["std"] ** 2 + (each["mean"] - mean) ** 2, 0, weights)),
        "count": each["count"].sum(0),
    }
