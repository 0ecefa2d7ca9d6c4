"""Each row's picture from a LeRobot dataset: MP4 videos, or images inside the parquet files."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from hydrarig.packs.images import MAX_PIXELS
from hydrarig.packs.importers.base import inside
from hydrarig.packs.importers.columns import open_parquet, to_matrix
from hydrarig.packs.importers.lerobot_meta import Metadata
from hydrarig.packs.importers.pictures import VideoImporter
from hydrarig.packs.problems import PackError
from hydrarig.packs.shards import Array


class Cameras:
    def __init__(self, settings: VideoImporter, meta: Metadata) -> None:
        self._settings, self._meta = settings, meta
        self._names = settings.cameras(meta.colour_cameras())
        self._files = {
            n: meta.files(n) for n in self._names if meta.features[n]["dtype"] == "video"
        }
        self._current: dict[str, _Video] = {}
        self._columns: dict[str, _Column] = {}

    def read(
        self, episode: int, fields: Mapping[str, Array], sources: Iterable[Path]
    ) -> dict[str, Array]:
        """uint8 [T, H, W, 3] for each chosen camera."""
        videos = {}
        for name in self._names:
            where = f"episode {episode}, camera {name}"
            if name in self._files:
                videos[name] = self._settings.to_video(self._decoded(name, episode, fields), where)
            else:
                numbers: list[float] = []
                video = self._settings.to_video(
                    self._embedded(name, episode, sources, numbers), where
                )
                videos[name] = video[np.argsort(numbers, kind="stable")]
        return videos

    def _decoded(self, camera: str, episode: int, fields: Mapping[str, Array]) -> Iterator[Array]:
        meta, steps = self._meta, len(fields["actions"])
        path = meta.file(episode, camera)
        if path is None or not path.is_file():
            missing = path or f"the video of {camera}"
            raise PackError(f"{missing} is missing: download it, or leave data.video=false")
        if camera not in self._current or self._current[camera].path != path:
            self._current[camera] = _Video(path)
        video = self._current[camera]

        def start(member: int) -> float:
            return meta.episodes.get(member, {}).get(f"videos/{camera}/from_timestamp") or 0.0

        members = sorted(self._files[camera].get(path, [episode]), key=start)
        lengths = [meta.episodes.get(member, {}).get("length", steps) for member in members]
        if sum(lengths) == len(video.times):
            # One frame a row: counting is exact, whereas stated offsets drift over a long file.
            return video.frames(sum(lengths[: members.index(episode)]) + np.arange(steps))
        times = fields["time"][:, 0] if "time" in fields else np.arange(steps) / meta.fps
        times = start(episode) + times.astype(np.float64)
        nearest = np.searchsorted((video.times[1:] + video.times[:-1]) / 2, times)
        misses = np.abs(video.times[nearest] - times)
        if not misses.max() <= 0.51 / meta.fps:
            when = times[misses.argmax()]
            raise PackError(f"{path} has no frame at {when:.3f} s, which episode {episode} needs")
        return video.frames(nearest)

    def _embedded(
        self, camera: str, episode: int, sources: Iterable[Path], numbers: list[float]
    ) -> Iterator[bytes]:
        """Encoded images in file order. Their frame numbers are appended to `numbers`."""
        for path in sources:
            if camera not in self._columns or self._columns[camera].path != path:
                self._columns[camera] = _Column(path, camera)
            for cells, order in self._columns[camera].rows_of(episode):
                numbers += order
                yield from (self._bytes(cell.as_py()) for cell in cells)

    def _bytes(self, cell: object) -> bytes:
        if isinstance(cell, dict):  # Hugging Face's Image: the bytes, or else a path
            path = (
                inside(self._meta.root, cell.get("path") or "") if not cell.get("bytes") else None
            )
            cell = path.read_bytes() if path and path.is_file() else cell.get("bytes")
        return cell if isinstance(cell, bytes) else b""


class _Column:
    """One parquet file's images by episode. One row group is held at a time."""

    def __init__(self, path: Path, camera: str) -> None:
        self.path, self._camera = path, camera
        self._held: tuple[int, pa.ChunkedArray] | None = None
        with open_parquet(path) as file:
            present = file.schema_arrow.names
            if camera not in present:
                raise PackError(f"{path} has no column {camera}")

            def first_of(*names: str) -> Array | None:
                for name in filter(present.__contains__, names):
                    column = file.read([name], use_threads=False)[name]
                    return to_matrix(column.combine_chunks(), name)[:, 0]
                return None

            self._owners, self._order = first_of("episode_index"), first_of("frame_index", "index")
            sizes = [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
        self._starts = np.cumsum([0, *sizes])

    def rows_of(self, episode: int) -> Iterator[tuple[Iterator[pa.Scalar], list[float]]]:
        """The episode's cells and their frame numbers, a row group at a time."""
        rows = np.arange(self._starts[-1])
        rows = rows if self._owners is None else rows[self._owners == episode]
        groups = np.searchsorted(self._starts, rows, "right") - 1
        for group in np.unique(groups).tolist():
            if not self._held or self._held[0] != group:
                self._held = None
                with open_parquet(self.path) as file:
                    table = file.read_row_group(group, [self._camera], use_threads=False)
                self._held = group, table[self._camera]
            own = rows[groups == group]
            cells = map(self._held[1].__getitem__, (own - self._starts[group]).tolist())
            yield cells, [0] * len(own) if self._order is None else self._order[own].tolist()


class _Video:
    """One file's frames by number. Listing them reads packets but decodes nothing."""

    def __init__(self, path: Path) -> None:
        import av

        self.path = path
        try:
            with path.open("rb") as file, av.open(file, "r", format="mp4") as container:
                stream = container.streams.video[0]
                if stream.width * stream.height > MAX_PIXELS:
                    raise PackError(f"{path} is past the limit of {MAX_PIXELS // 10**6} megapixels")
                packets = container.demux(stream)
                self._stamps = sorted(
                    p.pts for p in packets if p.pts is not None and not p.is_discard
                )
                self.times = (np.array(self._stamps) - self._stamps[0]) * float(
                    stream.time_base or 0
                )
        except (av.FFmpegError, IndexError) as error:
            raise PackError(f"{path} is not a complete MP4 video") from error

    def frames(self, numbers: Array) -> Iterator[Array]:
        import av

        stamps = [self._stamps[number] for number in numbers]
        try:
            with self.path.open("rb") as file, av.open(file, "r", format="mp4") as container:
                stream = container.streams.video[0]
                container.seek(stamps[0], stream=stream)
                decoded, frame = container.decode(stream), None
                for stamp in stamps:
                    while frame is None or (frame.pts or 0) < stamp:
                        frame = next(decoded)
                    if frame.pts != stamp:
                        raise PackError(f"{self.path} cannot be read in the order of its rows")
                    yield frame.to_ndarray(format="rgb24")
        except (av.FFmpegError, StopIteration) as error:
            raise PackError(f"{self.path} has frames that cannot be decoded") from error
