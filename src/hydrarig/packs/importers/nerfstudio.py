"""nerfstudio's transforms.json, and the Blender variant with one file a split."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydrarig.packs.importers.base import HELD_OUT_NAMES, inside, natural, read_object
from hydrarig.packs.importers.scenes import Capture, SceneImporter
from hydrarig.packs.importers.views import CameraModel, View, picture, rigid
from hydrarig.packs.problems import PackError

_OPENGL_TO_OPENCV = [1, -1, -1, 1]
_MODELS = ("OPENCV", "OPENCV_FISHEYE", "PINHOLE", "SIMPLE_PINHOLE", "RADIAL", "SIMPLE_RADIAL")


@dataclass(frozen=True, kw_only=True)
class Nerfstudio(SceneImporter):
    marker = "transforms*.json"
    scale_slack = 1.3

    def captures(self, root: Path, folder: Path) -> list[Capture]:
        if (single := folder / "transforms.json").exists():
            return [Capture(self._views(root, single))]
        files = {p.stem.removeprefix("transforms").strip("_-"): p for p in folder.glob(self.marker)}
        return [
            Capture(self._views(root, files[name]), name, HELD_OUT_NAMES.get(name, "train"))
            for name in sorted(files)
        ]

    def _views(self, root: Path, path: Path) -> list[View]:
        shared = read_object(path)
        frames = shared.pop("frames", None)
        if not isinstance(frames, list) or not all(isinstance(frame, dict) for frame in frames):
            raise PackError(f"{path} must list its cameras under `frames`")
        views = []
        for number, frame in enumerate(frames):
            where = f"{path}, frame {number}"
            try:
                views.append(_view(root, path.parent, shared | frame, where))
            except PackError:
                raise
            except KeyError as error:
                raise PackError(f"{where} has no {error}") from None
            except (ArithmeticError, TypeError, ValueError) as error:
                raise PackError(f"{where} has a value of the wrong kind: {error}") from None
        from_colmap = "applied_scale" in shared or any("colmap_im_id" in frame for frame in frames)
        if from_colmap and self.pose_scale is None and any(view.depth for view in views):
            raise PackError(
                f"{path} has depth, but its poses come from COLMAP at an arbitrary scale: "
                "state data.pose_scale (metres per pose unit)"
            )
        if len({view.colour for view in views}) < len(views):
            raise PackError(f"{path} lists the same file_path twice")
        return sorted(views, key=lambda view: natural(view.name))


def _view(root: Path, folder: Path, frame: dict[str, Any], where: str) -> View:
    def file(key: str) -> Path:
        return inside(root, str(folder / frame[key]))

    colour = file("file_path")
    if not colour.is_file() and (png := colour.with_name(f"{colour.name}.png")).is_file():
        colour = png
    model = frame.get("camera_model", "OPENCV")
    if model not in _MODELS:
        raise PackError(f"{where}: camera_model must be one of {', '.join(_MODELS)}, got {model}")
    stated = "w" in frame and "h" in frame
    width, height = (int(frame["w"]), int(frame["h"])) if stated else picture(colour).size

    def focal(axis: str, side: int) -> float | None:
        if (angle := frame.get(f"camera_angle_{axis}")) and f"fl_{axis}" not in frame:
            return side / 2 / math.tan(angle / 2)
        return frame.get(f"fl_{axis}")

    fx = float(focal("x", width) or frame["fl_x"])
    listed = dict(zip(("k1", "k2", "k3", "k4", "p1", "p2"), frame.get("distortion_params", ())))
    bend = {
        key: float(frame.get(key, listed.get(key, 0)))
        for key in ("k1", "k2", "k3", "k4", "p1", "p2")
    }
    camera = CameraModel(
        fx,
        float(focal("y", height) or fx),
        float(frame.get("cx", width / 2)) - 0.5,  # nerfstudio puts pixel centres at halves
        float(frame.get("cy", height / 2)) - 0.5,
        (width, height),
        radial=(bend["k1"], bend["k2"], bend["k3"], bend["k4"]),
        tangential=(bend["p1"], bend["p2"]),
        fisheye=model == "OPENCV_FISHEYE",
    )
    return View(
        colour.relative_to(root).as_posix(),
        colour,
        camera,
        rigid(frame["transform_matrix"], where) * _OPENGL_TO_OPENCV,
        depth=file("depth_file_path") if frame.get("depth_file_path") else None,
        mask=file("mask_path") if frame.get("mask_path") else None,
    )
