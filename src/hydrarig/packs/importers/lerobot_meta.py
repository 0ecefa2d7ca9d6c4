"""A LeRobot dataset's `meta` folder, the same for v2.0, v2.1 and v3.0."""

from collections import defaultdict
from functools import cache, partial
from pathlib import Path
from typing import Any

from hydrarig.packs.importers.base import (
    HELD_OUT_NAMES,
    inside,
    need_folder,
    parse_object,
    read_object,
    read_text,
)
from hydrarig.packs.importers.columns import open_parquet
from hydrarig.packs.problems import PackError

Row = dict[str, Any]


class Metadata:
    def __init__(self, root: Path) -> None:
        need_folder(root, "meta/info.json")
        self.root = root
        self._locate = cache(partial(inside, root))  # thousands of episodes share a file
        self.info = read_object(root / "meta/info.json")
        version = str(self.info.get("codebase_version"))
        if not version.lower().lstrip("v").startswith(("2", "3")):
            raise PackError(f"meta/info.json has codebase_version {version}, not v2.x or v3.0")
        features = self.info.get("features")
        if not isinstance(features, dict) or {type(f) for f in features.values()} != {dict}:
            raise PackError("meta/info.json must describe each column under `features`")
        self.features: dict[str, Row] = features
        fps = self.info.get("fps")
        if not isinstance(fps, int | float) or not fps > 0:
            raise PackError(f"meta/info.json must give fps as a positive number, got {fps!r}")
        self.fps = fps
        self.episodes: dict[int, Row] = {}
        for row in self._rows("episodes", "episode_index"):
            if self.episodes.setdefault(row["episode_index"], row) != row:
                raise PackError(f"meta/episodes lists episode {row['episode_index']} twice")
        # pandas stores the text as the table's index, which may have no name.
        self.tasks: dict[int, Any] = {
            row["task_index"]: row.get("task", row.get("__index_level_0__"))
            for row in self._rows("tasks", "task_index")
        }

    def _rows(self, table: str, key: str) -> list[Row]:
        meta, rows = self.root / "meta", []
        for path in [*meta.glob(f"{table}.parquet"), *parquet_files(meta / table)]:
            with open_parquet(path) as file:
                names = [name for name in file.schema_arrow.names if not name.startswith("stats")]
                rows += file.read(names, use_threads=False).to_pylist()
        if not rows and (path := meta / f"{table}.jsonl").exists():
            lines = enumerate(read_text(path).split("\n"), 1)
            rows = [parse_object(text, f"{path}, line {n}") for n, text in lines if text.strip()]
        if not all(type(row.get(key)) is int for row in rows):
            raise PackError(f"every row of meta/{table} needs a whole number as {key}")
        return rows

    def file(self, episode: int, camera: str | None = None) -> Path | None:
        """Where the metadata puts an episode's rows or video; None if its template is unusable."""
        row, prefix = self.episodes.get(episode, {}), f"videos/{camera}" if camera else "data"
        try:
            chunk = row.get(f"{prefix}/chunk_index", episode // self.info.get("chunks_size", 1000))
            file = row.get(f"{prefix}/file_index", episode)
            # Templates turn up with either version's field names.
            name = self.info["video_path" if camera else "data_path"].format(
                video_key=camera,
                episode_index=file,
                **dict.fromkeys(("chunk_index", "episode_chunk"), chunk),
                **dict.fromkeys(("file_index", "episode_file"), file),
            )
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            return None
        return self._locate(name)

    def files(self, camera: str | None = None) -> dict[Path, list[int]]:
        """The episodes that the metadata puts in each file."""
        files = defaultdict(list)
        for episode in sorted(self.episodes):
            if path := self.file(episode, camera):
                files[path].append(episode)
        return dict(files)

    def colour_cameras(self) -> list[str]:
        return [
            name
            for name, feature in self.features.items()
            if feature.get("dtype") in ("video", "image")
            and not any(
                flag and key.endswith("is_depth_map")
                for facts in (feature, feature.get("info"), feature.get("video_info"))
                for key, flag in (facts or {}).items()
            )
        ]

    def names(self, column: str) -> list[str]:
        """The names of a column's values, however they are nested."""

        def flat(names: Any) -> list[str]:
            names = list(names.values()) if isinstance(names, dict) else names
            if isinstance(names, list):
                return [name for part in names for name in flat(part)]
            return [names] if isinstance(names, str) else []

        return flat(self.features.get(column, {}).get("names"))

    def declared_splits(self, episodes: list[int]) -> list[str]:
        held: dict[int, str] = {}
        for name, span in (self.info.get("splits") or {}).items():
            if split := HELD_OUT_NAMES.get(name.lower()):
                try:
                    start, stop = map(int, span.split(":"))
                except (AttributeError, ValueError):
                    message = f"meta/info.json: split {name} must be 'start:stop', got {span!r}"
                    raise PackError(message) from None
                held |= {episode: split for episode in episodes if start <= episode < stop}
        return [held.get(episode, "train") for episode in episodes]


def parquet_files(folder: Path) -> list[Path]:
    """Less the `._` companions that macOS leaves in archives."""
    return sorted(path for path in folder.rglob("*.parquet") if not path.name.startswith("."))
