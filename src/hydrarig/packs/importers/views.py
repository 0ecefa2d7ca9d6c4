"""One posed picture on disk, and how it becomes a frame: undistorted, shrunk, depth along rays."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hydrarig.packs.images import open_image
from hydrarig.packs.importers.pictures import shrunk, to_rgb
from hydrarig.packs.problems import PackError
from hydrarig.packs.shards import Array


@dataclass(frozen=True)
class CameraModel:
    """A pinhole for pictures of `size` (width, height); pixel centres have integer coordinates."""

    fx: float
    fy: float
    cx: float
    cy: float
    size: tuple[int, int]
    radial: tuple[float, ...] = ()  # OpenCV's k1, k2, ...
    tangential: tuple[float, float] = (0, 0)
    fisheye: bool = False

    def __post_init__(self) -> None:
        values = (self.fx, self.fy, self.cx, self.cy)
        if not (np.isfinite(values).all() and min(self.fx, self.fy, *self.size) > 0):
            raise PackError(f"fx, fy, cx, cy = {values} for size {self.size} is not a camera")

    def matrix(self, size: tuple[int, int]) -> Array:
        """K for the same view resampled to `size`."""
        across, down = np.divide(size, self.size)
        return np.array(
            [
                [self.fx * across, 0, (self.cx + 0.5) * across - 0.5],
                [0, self.fy * down, (self.cy + 0.5) * down - 0.5],
                [0, 0, 1],
            ]
        )

    @property
    def distorts(self) -> bool:
        return self.fisheye or any(self.radial) or any(self.tangential)

    def locate(self, x: Array, y: Array) -> tuple[Array, Array]:
        """Where the rays (x, y, 1) land, as shares of the picture's width and height."""
        squared = x * x + y * y
        if self.fisheye:
            radius = np.sqrt(squared).clip(1e-12)
            angle = np.arctan(radius)
            gain = np.polyval([*self.radial[::-1], 1], angle**2) * angle / radius
        else:
            gain = np.polyval([*self.radial[::-1], 1], squared)
        p1, p2 = self.tangential
        bent_x = x * gain + 2 * p1 * x * y + p2 * (squared + 2 * x * x)
        bent_y = y * gain + 2 * p2 * x * y + p1 * (squared + 2 * y * y)
        return (
            (self.fx * bent_x + self.cx + 0.5) / self.size[0],
            (self.fy * bent_y + self.cy + 0.5) / self.size[1],
        )


@dataclass(frozen=True)
class View:
    name: str
    colour: Path
    camera: CameraModel
    pose: Array  # [4, 4], camera to world; x right, y down, z forward
    depth: Path | None = None  # along z, covering the colour picture's field of view
    mask: Path | None = None


def picture(path: Path) -> Image.Image:
    try:
        return open_image(path)
    except PackError as error:
        raise PackError(f"{path} {error}") from error


def rigid(matrix: Any, where: object) -> Array:
    """A 3x4 or 4x4 pose as 4x4, its rotation made exactly orthonormal."""
    pose = np.eye(4)
    try:
        stated = np.array(matrix, float).reshape(-1, 4)
        pose[: max(len(stated), 3)] = stated if len(stated) > 2 else np.nan
    except (TypeError, ValueError):
        pose[:] = np.nan
    if not np.isfinite(pose).all() or not np.allclose(pose[3], [0, 0, 0, 1], atol=1e-3):
        raise PackError(f"{where}: a pose must be a 4x4 matrix whose last row is 0 0 0 1")
    left, stretch, right = np.linalg.svd(pose[:3, :3])
    if np.abs(stretch - 1).max() > 0.02 or np.linalg.det(pose[:3, :3]) < 0:
        raise PackError(f"{where}: the pose scales or mirrors; it must be a rotation and a shift")
    pose[:3, :3], pose[3] = left @ right, [0, 0, 0, 1]
    return pose


def rays(intrinsics: Array, size: tuple[int, int]) -> Array:
    """[H, W, 3]: the ray (x, y, 1) of each pixel."""
    u, v = np.meshgrid(np.arange(size[0]), np.arange(size[1]))
    x, y = (u - intrinsics[0, 2]) / intrinsics[0, 0], (v - intrinsics[1, 2]) / intrinsics[1, 1]
    return np.stack([x, y, np.ones_like(x)], -1)


def load_view(view: View, longest: int | None, depth_scale: float) -> tuple[Array, Array, Array]:
    """RGB [H, W, 3], metres along each ray [H, W], and the pinhole [3, 3] of both."""
    image = to_rgb(picture(view.colour))
    _check_aspect(view.colour, image.size, view.camera.size)
    size = shrunk(image.size, longest)
    intrinsics = view.camera.matrix(size)
    directions = rays(intrinsics, size)
    across, down = view.camera.locate(directions[..., 0], directions[..., 1])
    covered = (np.minimum(across, down) >= 0) & (np.maximum(across, down) <= 1)

    def nearest(plane: Array, path: Path) -> Array:
        # Averaging depth would invent surfaces between near and far ones.
        height, width = plane.shape
        _check_aspect(path, (width, height), image.size)
        rows = (down * height).astype(int).clip(0, height - 1)
        return np.where(covered, plane[rows, (across * width).astype(int).clip(0, width - 1)], 0)

    if view.camera.distorts:
        from scipy.ndimage import map_coordinates

        fine = np.asarray(image.resize(shrunk(image.size, 2 * max(size)), Image.Resampling.BOX))
        at = [down * fine.shape[0] - 0.5, across * fine.shape[1] - 0.5]
        planes = [map_coordinates(fine[..., c], at, order=1, mode="nearest") for c in range(3)]
        rgb = np.stack(planes, -1) * covered[..., None]
    else:
        rgb = np.asarray(image.resize(size, Image.Resampling.BOX))
    depth = np.zeros(size[::-1])
    if view.depth is not None:
        stored = nearest(_stored_depth(view.depth), view.depth)
        unknown = np.inf if view.depth.suffix == ".npy" else 65535
        depth = np.where((stored > 0) & (stored < unknown), stored, 0) * depth_scale
        depth *= np.linalg.norm(directions, axis=-1)
    if view.mask is not None:
        depth *= nearest(np.asarray(picture(view.mask).convert("L")) > 0, view.mask)
    return rgb, depth, intrinsics


def _check_aspect(path: Path, size: tuple[int, int], wanted: tuple[int, int]) -> None:
    if abs(size[0] * wanted[1] / (size[1] * wanted[0]) - 1) > 0.03:
        raise PackError(f"{path} is {size[0]}x{size[1]}, not shaped like {wanted[0]}x{wanted[1]}")


def _stored_depth(path: Path) -> Array:
    """[H, W] in the file's own unit."""
    if path.suffix == ".npy":
        try:
            depth = np.load(path, mmap_mode="r").astype(np.float32).squeeze()
        except (OSError, ValueError, EOFError) as error:
            raise PackError(f"{path} is missing, or is not an array of numbers") from error
    else:
        depth = np.asarray(picture(path))
        if depth.itemsize == 1:
            raise PackError(f"{path} is an 8-bit picture, but depth must be a 16-bit PNG")
    if depth.ndim != 2:
        raise PackError(f"{path} must have one channel, got shape {depth.shape}")
    return depth
