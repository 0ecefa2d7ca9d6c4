"""Folders of frame-NNNNNN.color.png, .depth.png and .pose.txt, as in 7-Scenes and ScanNet."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hydrarig.packs.importers.base import listing, natural
from hydrarig.packs.importers.scenes import (
    Capture,
    Intrinsics,
    SceneImporter,
    check_intrinsics,
    numbers,
    text_rows,
)
from hydrarig.packs.importers.views import CameraModel, View, picture, rigid
from hydrarig.packs.problems import PackError
from hydrarig.packs.shards import Array


@dataclass(frozen=True, kw_only=True)
class FrameFolder(SceneImporter):
    intrinsics: Intrinsics | None = None

    marker = "frame*.pose.txt"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_intrinsics(self.intrinsics)

    def captures(self, root: Path, folder: Path) -> list[Capture]:
        files = {path.name.lower(): path for path in folder.iterdir()}
        any_depth = any(name.endswith(".depth.png") for name in files)
        sources = sorted(folder.glob(self.marker), key=natural)
        views: list[View] = []
        for source in sources:
            stem = source.name.lower().removesuffix(".pose.txt")
            names = [f"{stem}.color.{suffix}" for suffix in ("png", "jpg", "jpeg")]
            colour = next((files[name] for name in names if name in files), None)
            depth, pose = files.get(f"{stem}.depth.png"), _matrix(source)
            if colour is None or (any_depth and depth is None) or not np.isfinite(pose).all():
                continue
            camera = views[0].camera if views else self._camera(root, folder, colour, depth)
            name = colour.relative_to(root).as_posix()
            views.append(View(name, colour, camera, rigid(pose, source), depth))
        if lost := len(sources) - len(views):
            print(f"Left out {lost} frame(s) with no colour, depth or finite pose.")
        return [Capture(views)]

    def _camera(self, root: Path, folder: Path, colour: Path, depth: Path | None) -> CameraModel:
        fx, fy, cx, cy = self.intrinsics or _read_intrinsics(root, folder)
        # Colour and depth may differ in size, and the matrix is for the one that it centres on.
        sizes = [picture(path).size for path in (colour, depth) if path]
        size = min(sizes, key=lambda size: abs(size[0] / 2 - cx) + abs(size[1] / 2 - cy))
        return CameraModel(fx, fy, cx, cy, size)


def _read_intrinsics(root: Path, folder: Path) -> Intrinsics:
    for place in (folder, root):
        found = sorted(p for p in place.glob("[!.]*") if p.name.lower().endswith(".txt"))
        if found := [path for path in found if "intrinsic" in path.name.lower()]:
            break
    matrices = [_matrix(path) for path in found]
    if any(k.shape not in ((3, 3), (4, 4)) or k[2, 2] != 1 or k[2, :2].any() for k in matrices):
        raise PackError(f"{listing(found)} must hold the rows fx 0 cx, 0 fy cy and 0 0 1")
    values = {tuple(k[[0, 1, 0, 1], [0, 1, 2, 2]].tolist()) for k in matrices}
    if len(values) != 1:
        raise PackError(
            f"{folder} needs one *intrinsics*.txt, found {listing(path.name for path in found)}: "
            "set data.intrinsics=[fx,fy,cx,cy] (7-Scenes has [585,585,320,240])"
        )
    return values.pop()


def _matrix(path: Path) -> Array:
    # ScanNet's Windows tools spell lost tracking as -1.#INF.
    rows = text_rows(path) if b".#I" not in path.read_bytes() else [(1, ["inf"])]
    return np.array([numbers(path, line, words, len(rows[0][1])) for line, words in rows])
