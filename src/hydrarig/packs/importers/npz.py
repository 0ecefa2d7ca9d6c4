"""An npz with `actions` [N, D], `episode_ends` (exclusive) and `fps`, read an episode at a time.

The arrays may be spread over the npz files of one folder.
"""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from hydrarig.packs.episode import Episode
from hydrarig.packs.importers.base import Names, Recording, listing, select, unsplit
from hydrarig.packs.importers.columns import side_by_side
from hydrarig.packs.importers.pictures import VideoImporter
from hydrarig.packs.problems import PackError
from hydrarig.packs.shards import Array

_USUAL = {
    "actions": ("actions", "action"),
    "states": ("states", "state", "observations"),
    "rewards": ("rewards", "reward"),
}


class _Member:
    """A stored array whose rows are read on demand."""

    def __init__(self, name: str, file: IO[bytes]) -> None:
        self.name, self._file = name, file
        old = npy.read_magic(file) == (1, 0)
        header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
        self.shape, by_column, self.dtype = header(file)
        if self.dtype.hasobject:
            raise PackError(f"{name} holds pickled objects, which are never loaded")
        self._start = file.tell()
        # Column-major rows are scattered through the file, so such an array is read whole.
        self._whole = self.all("F") if by_column else None

    def all(self, order: str = "C") -> Array:
        self._file.seek(self._start)
        values = np.frombuffer(self._file.read(), self.dtype)
        return values.reshape(self.shape[::-1]).T if order == "F" else values.reshape(self.shape)

    def rows(self, start: int, stop: int) -> Array:
        if self._whole is not None:
            return self._whole[start:stop]
        size = math.prod(self.shape[1:]) * self.dtype.itemsize
        if self._file.tell() != self._start + start * size:
            self._file.seek(self._start + start * size)
        data = self._file.read((stop - start) * size)
        return np.frombuffer(data, self.dtype).reshape(stop - start, *self.shape[1:])


def _homes(archives: list[zipfile.ZipFile]) -> dict[str, zipfile.ZipFile]:
    """The file that holds each array. An array that is in several must be the same in all."""
    homes: dict[str, zipfile.ZipFile] = {}
    for archive in archives:
        for name in (name for name in archive.namelist() if name.endswith(".npy")):
            first = homes.setdefault(name[:-4], archive)
            if first.getinfo(name).CRC != archive.getinfo(name).CRC:
                raise PackError(
                    f"{first.filename} and {archive.filename} differ in `{name[:-4]}`: "
                    "a folder's npz files must be parts of one dataset"
                )
    return homes


@dataclass(frozen=True, kw_only=True)
class Npz(VideoImporter):
    actions: Names | None = None
    states: Names | None = None
    group_by: str | None = None  # an array with one value an episode

    @contextmanager
    def open(self, path: Path) -> Iterator[Recording]:
        try:
            with ExitStack() as stack:
                files = (sorted(path.glob("*.npz")) if path.is_dir() else None) or [path]
                archives = [stack.enter_context(zipfile.ZipFile(file)) for file in files]
                yield self._recording(_homes(archives), stack)
        except (zipfile.BadZipFile, zlib.error, EOFError, IsADirectoryError) as error:
            raise PackError(f"{path} is not a complete npz file") from error

    def _recording(self, homes: dict[str, zipfile.ZipFile], stack: ExitStack) -> Recording:
        present = list(homes)

        def member(name: str) -> _Member:
            if name not in present:
                raise PackError(f"the npz has no array `{name}`; found {listing(present)}")
            return _Member(name, stack.enter_context(homes[name].open(f"{name}.npy")))

        chosen = {key: [n for n in names if n in present][:1] for key, names in _USUAL.items()}
        for key, wanted in (("actions", self.actions), ("states", self.states)):
            if wanted is not None:
                chosen[key] = select(key, wanted, present)
        chosen["actions"] = chosen["actions"] or ["actions"]
        fields = {key: [member(name) for name in names] for key, names in chosen.items()}
        candidates = map(member, present if self.video else ())
        colour = [a.name for a in candidates if a.dtype == np.uint8 and a.shape[3:] == (3,)]
        cameras = [member(name) for name in self.cameras(colour)]
        ends = member("episode_ends").all().ravel()
        if ends.dtype.kind not in "iuf" or (ends != np.round(ends)).any():
            raise PackError("episode_ends must hold whole numbers")
        edges = [0, *ends.astype(int).tolist()]
        if (np.diff(edges) <= 0).any():
            raise PackError(f"episode_ends must be positive and rising, got {listing(edges[1:])}")
        for array in (array for arrays in (*fields.values(), cameras) for array in arrays):
            if array.dtype.kind not in "biuf" or array.shape[:1] != (edges[-1],):
                raise PackError(
                    f"{array.name} is {array.dtype} {list(array.shape)}, but episode_ends "
                    f"(exclusive) calls for {edges[-1]} rows of numbers"
                )
        labels = member(self.group_by).all().tolist() if self.group_by else range(len(ends))
        if np.shape(labels) != ends.shape:
            raise PackError(f"data.group_by: {self.group_by} must have one value an episode")
        groups = [str(label) for label in labels]

        def load(number: int) -> Episode:
            span = edges[number : number + 2]
            read = {
                k: side_by_side([a.rows(*span) for a in arrays]) for k, arrays in fields.items()
            }
            if (rewards := read["rewards"]) is not None:
                read["rewards"] = rewards.squeeze(1) if rewards.shape[1] == 1 else rewards
            videos = {c.name: self.to_video(c.rows(*span), c.name) for c in cameras}
            return unsplit(str(number), groups[number], videos=videos or None, **read)

        fps = None
        if "fps" in present and self.fps is None:
            stated = member("fps").all()
            if stated.size != 1 or stated.dtype.kind not in "iuf" or not stated.item() > 0:
                raise PackError(f"fps must be one positive number, got {listing(stated.ravel())}")
            fps = float(stated.item())
        return Recording(groups=groups, load=load, fps=fps)
