"""Pinhole cameras and voxel boxes. Arrays of points and rays put their three coordinates first."""

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hydrarig.frames import Frames

Floats = NDArray[np.float32]
EPS = float(np.finfo(np.float32).eps)


@dataclass(frozen=True)
class Box:
    """A grid of voxels between two corners, which are given in the box's own coordinates."""

    low: Floats  # [3], xyz
    high: Floats
    grid: tuple[int, int, int]  # voxels along z, y, x
    from_world: NDArray[np.float64] = field(default_factory=lambda: np.eye(4))

    @property
    def spacing(self) -> Floats:
        """A voxel's sides along x, y, z."""
        return (self.high - self.low) / np.array(self.grid[::-1], np.float32)

    @property
    def voxel_size(self) -> float:
        return float(self.spacing.prod() ** (1 / 3))

    def centres(self) -> Floats:
        """Voxel centres in the box's coordinates, [3, Z * Y * X]."""
        return self.low[:, None] + (cell_grid(self.grid) + 0.5) * self.spacing[:, None]

    def world_centres(self) -> Floats:
        """Voxel centres in world coordinates, [Z, Y, X, 3]."""
        points = transform(np.linalg.inv(self.from_world), self.centres())
        return np.ascontiguousarray(points.T, np.float32).reshape(*self.grid, 3)

    def place(self, pose: ArrayLike) -> Floats:
        """Camera-to-world poses [..., 4, 4] as camera-to-box poses."""
        return (self.from_world @ np.asarray(pose)).astype(np.float32)


def transform(matrix: Any, points: Any) -> Any:
    """Apply matrices [..., 4, 4] to points [3, N], giving [..., 3, N]; arrays or tensors."""
    return matrix[..., :3, :3] @ points + matrix[..., :3, 3:]


@functools.lru_cache(maxsize=2)
def cell_grid(grid: tuple[int, int, int]) -> Floats:
    """(x, y, z) for each voxel of a grid of (Z, Y, X), [3, V]. Shared: do not write to it."""
    return np.indices(grid, np.float32).reshape(3, -1)[::-1].copy()


@functools.lru_cache(maxsize=4)
def pixel_grid(size: tuple[int, ...]) -> Floats:
    """(u, v, 1) for each pixel of an image of (H, W), [3, H * W]. Shared: do not write to it."""
    rows, cols = np.indices(size, np.float32).reshape(2, -1)
    return np.stack([cols, rows, np.ones_like(rows)])


def unprojection(intrinsics: Floats, pose: Floats) -> Floats:
    """The matrices [..., 3, 3] that take (u, v, 1) to a vector along that pixel's ray."""
    return (pose[..., :3, :3] @ np.linalg.inv(intrinsics)).astype(np.float32)


def pixel_rays(intrinsics: Floats, pose: Floats, size: tuple[int, ...]) -> Floats:
    """Unit directions [..., 3, H * W] through the pixels of cameras with images of (H, W)."""
    return normalised(unprojection(intrinsics, pose) @ pixel_grid(size))


def normalised(vectors: NDArray) -> NDArray:
    return vectors / np.maximum(lengths(vectors), 1e-8)[..., None, :]


def lengths(vectors: NDArray) -> NDArray:
    """Euclidean lengths of vectors [..., 3, N]."""
    return np.sqrt(np.square(vectors).sum(-2))


def surface_points(frames: Frames) -> Floats:
    """Where each pixel's ray ends in the world, [F, 3, H * W]; the camera where depth is 0."""
    rays = pixel_rays(frames.lens, frames.pose, frames.depth.shape[1:])
    return frames.pose[:, :3, 3:] + rays * frames.depth.reshape(len(frames), 1, -1)


def project(intrinsics: Floats, pose: Floats, points: Floats) -> tuple[Floats, Floats]:
    """Pixel coordinates (u, v) [..., 2, N] of points [3, N], and the points in the camera's frame.

    The coordinates mean nothing where the camera's z is not above EPS.
    """
    local = transform(np.linalg.inv(pose), points)
    return (intrinsics[..., :2, :] @ local) / np.maximum(local[..., 2:, :], EPS), local


def nearest_pixels(
    intrinsics: Floats, pose: Floats, points: Floats, size: tuple[int, ...]
) -> tuple[NDArray[np.intp], NDArray[np.intp], Floats]:
    """Which of points [3, N] fall in one image, the flat index of their pixels, and their depth."""
    uv, local = project(intrinsics, pose, points)
    u, v = np.rint(uv)
    inside = np.flatnonzero((local[2] > EPS) & (u >= 0) & (u < size[1]) & (v >= 0) & (v < size[0]))
    pixel = v[inside].astype(np.intp) * size[1] + u[inside].astype(np.intp)
    return inside, pixel, lengths(local)[inside]


def clip_rays(origin: NDArray, rays: NDArray, low: NDArray, high: NDArray) -> tuple[Floats, Floats]:
    """Distances at which rays [3, N] from one origin enter and leave a box; both 0 on a miss."""
    inverse = 1 / np.where(rays == 0, np.float32(1e-30), rays)
    first, second = (low - origin)[:, None] * inverse, (high - origin)[:, None] * inverse
    near = np.maximum(np.minimum(first, second).max(0), 0)
    far = np.maximum(first, second).min(0)
    hit = far >= near
    return near * hit, far * hit


def fit_bounds(frames: Frames, margin: float = 0.15) -> Floats:
    """Corners [2, 3] around what the frames saw, less stray points, with room to complete it."""
    points = surface_points(frames).transpose(1, 0, 2)[:, frames.depth.reshape(len(frames), -1) > 0]
    if not points.size:
        raise ValueError("cannot fit a box to frames without valid depth")
    low, high = np.percentile(points, [0.5, 99.5], axis=1)
    room = margin * max(float((high - low).max()), 0.01)
    return np.array([low - room, high + room], np.float32)
