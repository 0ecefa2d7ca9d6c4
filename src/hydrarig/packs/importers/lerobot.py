"""LeRobot v2.0, v2.1 and v3.0. Rows are located by `episode_index`, never by position."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from hydrarig.packs.episode import Episode
from hydrarig.packs.importers import columns
from hydrarig.packs.importers.base import Names, Recording, inside, listing, select, unsplit
from hydrarig.packs.importers.columns import Spool, open_parquet, to_matrix
from hydrarig.packs.importers.lerobot_meta import Metadata, parquet_files
from hydrarig.packs.importers.lerobot_video import Cameras
from hydrarig.packs.importers.pictures import VideoImporter
from hydrarig.packs.problems import PackError

_USUAL = {
    "actions": ("action", "actions"),
    "states": ("observation.state", "state"),
    "rewards": ("next.reward", "reward"),
    "order": ("frame_index", "index"),
    "time": ("timestamp",),
    "task": ("task_index",),
}
_OPTIONAL = ("order", "time", "task")


@dataclass(frozen=True, kw_only=True)
class LeRobot(VideoImporter):
    actions: Names | None = None
    states: Names | None = None
    group_by: str | None = None  # "task", or a numeric column

    @contextmanager
    def open(self, path: Path) -> Iterator[Recording]:
        meta = Metadata(path)
        everything = parquet_files(inside(path, "data"))
        named = {file: listed for file, listed in meta.files().items() if file.is_file()}
        if not (named or everything):
            raise PackError(f"{path / 'data'} holds no parquet files")
        with open_parquet([*named, *everything][0]) as file:
            fields = self._fields(file.schema_arrow.names, meta)
        cameras = Cameras(self, meta)
        with Spool.temporary() as spool:
            rows = _Rows(spool, fields)
            for source, listed in named.items():
                rows.scan(source, lambda e: e in meta.episodes, listed)
            # Metadata can point at the wrong file, and so can its template.
            lost = {e for e in meta.episodes if spool.length(e) < _stated_length(meta, e, 1)}
            others = [source for source in everything if source not in named]
            for source in others if lost or not meta.episodes else ():
                rows.scan(source, lambda e: e in lost or not meta.episodes, [])
            if others and not lost and meta.episodes:
                print(f"Left out {len(others)} parquet file(s) that the metadata does not count.")
            episodes = sorted(meta.episodes or spool.episodes)
            for episode in episodes:
                found = spool.length(episode)
                if not found or found != _stated_length(meta, episode, found):
                    raise PackError(
                        f"episode {episode} has {found} rows under {path / 'data'}, but "
                        f"meta/episodes states {meta.episodes[episode].get('length')}"
                    )
            yield self._recording(meta, rows, episodes, cameras)

    def _fields(self, present: list[str], meta: Metadata) -> dict[str, list[str]]:
        """Which columns make each field."""
        fields = {key: [n for n in names if n in present][:1] for key, names in _USUAL.items()}
        for key, wanted in (("actions", self.actions), ("states", self.states)):
            if wanted is not None:
                fields[key] = select(key, wanted, present)
        if self.group_by not in (None, "task"):
            fields["group"] = select("group_by", self.group_by, present)
        if not fields["actions"]:
            shapes = {name: meta.features.get(name, {}).get("shape") for name in present}
            near = [f"{name} (shape {shapes[name]})" for name in present if "action" in name]
            raise PackError(
                f"{meta.root} has no `action` column, only {listing(near or present)}; "
                "if some of these are the actions, name them with data.actions=[...]"
            )
        return {key: names for key, names in fields.items() if names}

    def _recording(
        self, meta: Metadata, rows: "_Rows", episodes: list[int], cameras: Cameras
    ) -> Recording:
        spool = rows.spool

        def task_of(episode: int, fields: dict[str, np.ndarray]) -> str | None:
            listed = meta.episodes.get(episode, {}).get("tasks") or [None]
            joined = meta.tasks.get(int(fields["task"][0, 0])) if "task" in fields else None
            return joined or (listed if isinstance(listed, str) else listed[0])

        def group_of(episode: int) -> str:
            if self.group_by is None:
                return str(episode)
            fields = spool.read(episode)
            if self.group_by == "task":
                if (task := task_of(episode, fields)) is None:
                    raise PackError(f"data.group_by: episode {episode} has no task")
                return task
            if (fields["group"] != fields["group"][0]).any():
                raise PackError(f"data.group_by: {self.group_by} changes within episode {episode}")
            return ",".join(f"{value:.17g}" for value in fields["group"][0])

        def load(number: int) -> Episode:
            episode = episodes[number]
            fields = spool.read(episode)
            if "order" in fields and not np.diff(fields["order"][:, 0]).all():
                raise PackError(f"episode {episode} has two rows with the same frame number")
            return unsplit(
                str(episode),
                groups[number],
                actions=fields["actions"],
                states=fields.get("states"),
                rewards=fields["rewards"][:, 0] if "rewards" in fields else None,
                videos=cameras.read(episode, fields, rows.sources[episode]) or None,
                info={"task": task_of(episode, fields)},
            )

        groups = [group_of(episode) for episode in episodes]
        sample = [spool.read(episode) for episode in episodes[:20]]
        rate = columns.measured_rate([fields["time"] for fields in sample if "time" in fields])
        if rate and self.fps is None and abs(rate / meta.fps - 1) > 0.05:
            print(f"Keeping the stated {meta.fps} Hz; timestamps say {rate:g}. data.fps overrides.")
        return Recording(
            groups=groups,
            load=load,
            fps=meta.fps,
            declared=None if self.group_by else meta.declared_splits(episodes),
            meta={
                "action_names": rows.names("actions", meta),
                "state_names": rows.names("states", meta),
                "measured_fps": rate,
                "robot_type": meta.info.get("robot_type"),
            },
        )


def _stated_length(meta: Metadata, episode: int, default: int) -> int:
    length = meta.episodes.get(episode, {}).get("length")
    return length if isinstance(length, int) else default


class _Rows:
    """The numeric columns of the data files, spooled by episode."""

    def __init__(self, spool: Spool, fields: dict[str, list[str]]) -> None:
        self.spool, self.fields = spool, fields
        self.sources: dict[int, dict[Path, None]] = {}  # episode -> its files, in order
        self._widths: dict[str, int] = {}

    def scan(self, path: Path, wanted: Callable[[int], bool], listed: list[int]) -> None:
        with open_parquet(path) as file:
            present = file.schema_arrow.names
            fields = {
                key: names
                for key, names in self.fields.items()
                if key not in _OPTIONAL or names[0] in present
            }
            needed = [name for names in fields.values() for name in names]
            if "episode_index" in present or len(listed) != 1:
                needed.append("episode_index")
            if missing := [name for name in needed if name not in present]:
                raise PackError(f"{path} has no column {listing(missing)}")
            unique = list(dict.fromkeys(needed))
            for batch in file.iter_batches(columns.BATCH_ROWS, columns=unique, use_threads=False):
                values = {n: to_matrix(batch[n], f"{path}: column {n}") for n in unique}
                self._widths |= {name: matrix.shape[1] for name, matrix in values.items()}
                owners = values.get("episode_index", np.array(listed[:1] * len(batch)))
                encoded = pa.array(owners.ravel().astype(int)).dictionary_encode()
                labels = [e if wanted(e) else None for e in encoded.dictionary.to_pylist()]
                joined = {k: np.hstack([values[n] for n in names]) for k, names in fields.items()}
                self.spool.add(labels, encoded.indices.to_numpy(), joined)
                for episode in labels:
                    if episode is not None:
                        self.sources.setdefault(episode, {})[path] = None

    def names(self, key: str, meta: Metadata) -> list[str]:
        names = []
        for column in self.fields.get(key, ()):
            stated, width = meta.names(column), self._widths.get(column, 0)
            names += stated if len(stated) == width else columns.column_names(column, width)
        return names
