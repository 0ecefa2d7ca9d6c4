"""Writing an episode pack out as a LeRobot v3.0 dataset."""

import json
from collections import defaultdict
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from hydrarig.packs.episode import Episode
from hydrarig.packs.parallel import in_parallel
from hydrarig.packs.problems import SPLITS, PackError
from hydrarig.packs.reader import EpisodePack
from hydrarig.packs.shards import Array

DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
FILES_PER_CHUNK = 1000
FILE_MEGABYTES = 100
_COLUMNS = {"actions": "action", "states": "observation.state", "rewards": "next.reward"}
_PIXELS = 8192  # of each episode, for a camera's statistics
_CAMERA = "observation.images."

Stats = dict[str, Array]


def export_lerobot(pack_folder: Path, out: Path) -> dict[str, int]:
    """Write every episode that has actions into the new folder `out`. Surveys are left out."""
    pack = EpisodePack(pack_folder, "evaluation")
    if "actions" not in pack.shapes:
        raise PackError("the pack holds only surveys, and a LeRobot dataset needs actions")
    out.mkdir()
    dataset = _Dataset(out, pack)
    spans: dict[str, str] = {}
    for split in SPLITS:
        first = dataset.episodes
        for episode in pack.episodes(split):
            if episode.actions is not None:
                dataset.add(episode)
        if dataset.episodes > first:
            spans[split] = f"{first}:{dataset.episodes}"
    dataset.finish(spans)
    return {"episodes": dataset.episodes, "steps": dataset.steps}


class _Dataset:
    def __init__(self, root: Path, pack: EpisodePack) -> None:
        self.root, self.pack = root, pack
        self.episodes = self.steps = 0
        self._tasks: dict[str, int] = {}
        self._features: dict[str, Any] = {}
        self._stats: dict[str, list[Stats]] = defaultdict(list)  # a file's in each entry
        self._listings: list[pa.Table] = []  # a file's episodes in each
        # Of the file being filled: each episode's task, its arrays, and its pictures as PNGs.
        self._task_of: list[str] = []
        self._arrays: dict[str, list[Array]] = defaultdict(list)
        self._pictures: dict[str, list[bytes]] = defaultdict(list)
        self._bytes = 0

    def add(self, episode: Episode) -> None:
        values = {
            new: a for old, new in _COLUMNS.items() if (a := getattr(episode, old)) is not None
        }
        for camera, video in (episode.videos or {}).items():
            values[_CAMERA + camera.removeprefix(_CAMERA).replace("/", ".")] = video
        task = str(episode.info.get("task") or "demonstration")
        rows = np.arange(count := len(values["action"]))
        values |= {
            "timestamp": (rows / self.pack.fps).astype(np.float32),
            "frame_index": rows,
            "episode_index": np.full(count, self.episodes),
            "index": self.steps + rows,
            "task_index": np.full(count, self._tasks.setdefault(task, len(self._tasks))),
        }
        self._features = self._features or {n: self._feature(n, a) for n, a in values.items()}
        if values.keys() != self._features.keys():
            raise PackError(f"episode {episode.id} does not have the arrays of the first one")
        for name, array in values.items():
            if array.ndim == 4:
                self._pictures[name] += (encoded := in_parallel(_png, array))
                self._bytes += sum(map(len, encoded))
                array = _some_pixels(array)
            self._arrays[name].append(array)
            self._bytes += array.nbytes
        self._task_of.append(task)
        self.episodes, self.steps = self.episodes + 1, self.steps + count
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
        chunk, file = divmod(len(self._listings), FILES_PER_CHUNK)
        lengths = np.array([len(rows) for rows in self._arrays["action"]])
        ends, count = self.steps - lengths.sum() + lengths.cumsum(), len(lengths)
        listing: dict[str, Any] = {
            "episode_index": np.arange(self.episodes - count, self.episodes),
            "tasks": [[task] for task in self._task_of],
            "length": lengths,
            "data/chunk_index": [chunk] * count,
            "data/file_index": [file] * count,
            "dataset_from_index": ends - lengths,
            "dataset_to_index": ends,
            "meta/episodes/chunk_index": [0] * count,
            "meta/episodes/file_index": [0] * count,
        }
        columns = {}
        for name, arrays in self._arrays.items():
            joined = np.concatenate(arrays)
            stats = _stats(joined, np.array(list(map(len, arrays)))) | {"count": lengths[:, None]}
            self._stats[name].append(stats)
            listing |= {f"stats/{name}/{key}": pa.array(v.tolist()) for key, v in stats.items()}
            pictures = self._pictures.get(name)
            columns[name] = _image_column(pictures) if pictures else _column(joined)
        self._listings.append(pa.table(listing))
        table = pa.table(columns)
        group = max(1, table.num_rows * (8 << 20) // self._bytes)
        self._write(
            DATA_PATH.format(chunk_index=chunk, file_index=file), table, row_group_size=group
        )
        for held in (self._task_of, self._arrays, self._pictures):
            held.clear()
        self._bytes = 0

    def finish(self, splits: dict[str, str]) -> None:
        if self._task_of:
            self._flush()
        self._write("meta/episodes/chunk-000/file-000.parquet", pa.concat_tables(self._listings))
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
            "total_episodes": self.episodes,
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


def _image_column(pictures: list[bytes]) -> pa.Array:
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    return pa.array([{"bytes": png, "path": None} for png in pictures], kind)


def _column(array: Array) -> pa.Array:
    flat = pa.array(array.ravel())
    # LeRobot stores a feature of shape [1] as a bare number.
    return flat if array[0].size == 1 else pa.FixedSizeListArray.from_arrays(flat, array.shape[1])


def _png(frame: Array) -> bytes:
    Image.fromarray(frame).save(buffer := BytesIO(), "PNG", compress_level=1)
    return buffer.getvalue()


def _some_pixels(video: Array) -> Array:
    """[N, 3, 1, 1] in [0, 1], the shape in which LeRobot states a camera's statistics."""
    pixels = video.reshape(-1, 3, 1, 1)
    if len(pixels) > _PIXELS:
        pixels = pixels[np.random.default_rng(0).integers(len(pixels), size=_PIXELS)]
    return pixels / 255


def _stats(rows: Array, lengths: Array) -> Stats:
    """For each episode and column, [E, ...], of rows [N, ...] in runs of `lengths` [E]."""
    rows = (rows[:, None] if rows.ndim == 1 else rows).astype(np.float64)
    starts, counts = lengths.cumsum() - lengths, lengths.reshape(-1, *[1] * (rows.ndim - 1))
    mean = np.add.reduceat(rows, starts) / counts
    squares = np.add.reduceat(np.square(rows - mean.repeat(lengths, 0)), starts)
    low, high = (bound.reduceat(rows, starts) for bound in (np.minimum, np.maximum))
    return {"min": low, "max": high, "mean": mean, "std": np.sqrt(squares / counts)}


def _pooled(parts: list[Stats]) -> Stats:
    each = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    weights = each["count"][:, 0]
    mean = np.average(each["mean"], 0, weights)
    return {
        "min": each["min"].min(0),
        "max": each["max"].max(0),
        "mean": mean,
        "std": np.sqrt(np.average(each["std"] ** 2 + (each["mean"] - mean) ** 2, 0, weights)),
        "count": each["count"].sum(0),
    }
