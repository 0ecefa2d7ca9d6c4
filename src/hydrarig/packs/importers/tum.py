"""The TUM RGB-D layout (Sturm et al., 2012): three unsynchronised streams, matched by time."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from hydrarig.packs.importers.base import inside, read_text
from hydrarig.packs.importers.columns import measured_rate
from hydrarig.packs.importers.scenes import (
    Capture,
    Intrinsics,
    SceneImporter,
    check_intrinsics,
    numbers,
    text_rows,
)
from hydrarig.packs.importers.views import CameraModel, View, picture
from hydrarig.packs.problems import PackError
from hydrarig.packs.shards import Array

MAX_GAP = 0.02  # seconds
_FREIBURG = {
    "1": (517.3, 516.5, 318.6, 255.3),
    "2": (520.9, 521.0, 325.1, 249.7),
    "3": (535.4, 539.2, 320.1, 247.6),
}


@dataclass(frozen=True, kw_only=True)
class Tum(SceneImporter):
    intrinsics: Intrinsics | None = None
    depth_scale: float = 1 / 5000

    marker = "rgb.txt"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_intrinsics(self.intrinsics)

    def captures(self, root: Path, folder: Path) -> list[Capture]:
        times, colours = _stream(root, folder / "rgb.txt")
        depth_times, depths = _stream(root, folder / "depth.txt")
        partner = _nearest(depth_times, times)
        # Each must be the other's nearest, or a dropped depth frame would borrow its neighbour.
        paired = _nearest(times, depth_times)[partner] == np.arange(len(times))
        poses, tracked = _poses(folder / "groundtruth.txt", times)
        kept = np.flatnonzero(paired & tracked & (np.abs(depth_times[partner] - times) <= MAX_GAP))
        if len(kept) < len(times):
            print(
                f"Left out {len(times) - len(kept)} frame(s) with no depth or pose in {MAX_GAP} s."
            )
        camera = self._camera(folder, colours[0])
        names = [colour.relative_to(root).as_posix() for colour in colours]
        views = [View(names[n], colours[n], camera, poses[n], depths[partner[n]]) for n in kept]
        return [Capture(views, fps=measured_rate([times]))]

    def _camera(self, folder: Path, first: Path) -> CameraModel:
        if self.intrinsics is not None:
            fx, fy, cx, cy = self.intrinsics
            return CameraModel(fx, fy, cx, cy, picture(first).size)
        # The header names the camera. So may the folder, but its name is not in the stage's key.
        if named := re.search("freiburg([123])", read_text(folder / "rgb.txt"), re.IGNORECASE):
            return CameraModel(*_FREIBURG[named[1]], (640, 480))
        raise PackError(
            f"{folder / 'rgb.txt'} names no Freiburg camera: set data.intrinsics=[fx,fy,cx,cy]"
        )


def _stream(root: Path, path: Path) -> tuple[Array, list[Path]]:
    files = {}
    for line, (stamp, *name) in text_rows(path):
        [time] = numbers(path, line, [stamp], 1)
        if not name:
            raise PackError(f"{path}, line {line}: expected a timestamp and a path")
        files[time] = inside(root, str(path.parent / " ".join(name)))
    if not files:
        raise PackError(f"{path} lists no frames")
    return np.array(sorted(files)), [files[time] for time in sorted(files)]


def _nearest(times: Array, wanted: Array) -> Array:
    return np.searchsorted((times[1:] + times[:-1]) / 2, wanted)


def _poses(path: Path, times: Array) -> tuple[Array, Array]:
    """Poses [N, 4, 4] at `times`, and whether a measurement lies close enough to each."""
    rows = np.array([numbers(path, line, words, 8) for line, words in text_rows(path)]).reshape(
        -1, 8
    )
    rows = rows[np.isfinite(rows).all(1) & rows[:, 4:].any(1)]
    stamps, first = np.unique(rows[:, 0], return_index=True)
    rows = rows[first]
    if len(rows) < 2 or np.abs(np.linalg.norm(rows[:, 4:], axis=1) - 1).max() > 0.02:
        raise PackError(f"{path} must list `timestamp tx ty tz qx qy qz qw`, with unit quaternions")
    closest = stamps[_nearest(stamps, times)]
    after = np.searchsorted(stamps, times).clip(1, len(stamps) - 1)
    dense = stamps[after] - stamps[after - 1] <= 2 * MAX_GAP
    at = np.where(dense, times.clip(stamps[0], stamps[-1]), closest)
    poses = np.tile(np.eye(4), (len(times), 1, 1))
    poses[:, :3, :3] = Slerp(stamps, Rotation.from_quat(rows[:, 4:]))(at).as_matrix()
    poses[:, :3, 3] = np.stack([np.interp(at, stamps, axis) for axis in rows[:, 1:4].T], 1)
    return poses, np.abs(closest - times) <= MAX_GAP
