"""Depth reprojection: the control that learns nothing.

The latest frame wins: a point is dropped once a later frame sees through it. What remains is
z-buffered, the points near the front of a pixel are averaged to lessen noise, and holes are filled.
"""

import numpy as np
from numpy.typing import NDArray

from hydrarig.carrier.geometry import Floats, nearest_pixels, surface_points
from hydrarig.frames import Frames

# Depths that differ by less than this share belong to one surface.
SAME_SURFACE = 0.1


class PointCloud:
    def __init__(self, frames: Frames) -> None:
        """Rows of `values` [6, N] are world xyz and colour."""
        size = frames.depth.shape[1:]
        self.values = np.empty((6, 0), np.float32)
        for index, points in enumerate(surface_points(frames)):
            depth = frames.depth[index]
            inside, pixel, distance = nearest_pixels(
                frames.lens[index], frames.pose[index], self.values[:3], size
            )
            # The least depth around each pixel, so that points on silhouettes are not dropped.
            nearest = _around(np.where(depth > 0, depth, np.inf)).min(0).ravel()[pixel]
            gone = (distance < nearest * (1 - SAME_SURFACE)) & np.isfinite(nearest)
            fresh = np.concatenate([points, frames.rgb[index].reshape(-1, 3).T / np.float32(255)])
            kept = np.delete(self.values, inside[gone], axis=1)
            self.values = np.concatenate([kept, fresh[:, depth.ravel() > 0]], axis=1)

    def render(self, intrinsics: Floats, pose: Floats, size: tuple[int, ...]) -> Floats | None:
        """Colour and depth [4, H * W], or None if no point is near the view.

        The canvas is wider than the image, so that points just outside it help to fill holes.
        """
        height, width = size
        wider = intrinsics.copy()
        wider[:2, 2] += width // 2, height // 2
        if (canvas := self._draw(wider, pose, (2 * height, 2 * width))) is None:
            return None
        return canvas[:, height // 2 :, width // 2 :][:, :height, :width].reshape(4, -1)

    def _draw(self, intrinsics: Floats, pose: Floats, size: tuple[int, int]) -> Floats | None:
        inside, pixel, distance = nearest_pixels(intrinsics, pose, self.values[:3], size)
        if not len(inside):
            return None
        front = np.full(size[0] * size[1], np.inf, np.float32)
        np.minimum.at(front, pixel, distance)
        # A far point that shows through a gap in a nearer surface has mostly nearer neighbours.
        cover = np.sort(_around(front.reshape(size)), axis=0)[4].ravel()
        visible = distance < np.minimum(front, cover)[pixel] * (1 + SAME_SURFACE)
        rows = np.vstack([self.values[3:, inside], 1 / distance, np.ones_like(distance)]) * visible
        sums = np.stack([np.bincount(pixel, row, len(front)) for row in rows])
        image = _fill(sums.reshape(5, *size)).astype(np.float32)
        image[3] = 1 / image[3]
        return image


def _around(image: NDArray) -> NDArray:
    """Each pixel's 3x3 neighbourhood, [9, ..., H, W]."""
    height, width = image.shape[-2:]
    padded = np.pad(image, [(0, 0)] * (image.ndim - 2) + [(1, 1)] * 2, mode="edge")
    return np.stack([padded[..., i : i + height, j : j + width] for i, j in np.ndindex(3, 3)])


def _fill(sums: NDArray) -> NDArray:
    """Means from sums [C + 1, H, W] whose last row counts, with holes filled by pull and push
    (Gortler et al., 1996)."""
    known = sums[-1] > 0
    means = sums / np.maximum(sums[-1], 1e-9)
    if known.all():
        return means[:-1]
    _, height, width = sums.shape
    even = np.pad(means, ((0, 0), (0, height % 2), (0, width % 2)))
    coarse = _fill(np.sum([even[:, i::2, j::2] for i, j in np.ndindex(2, 2)], axis=0))
    smooth = _around(coarse.repeat(2, 1).repeat(2, 2)[:, :height, :width]).mean(0)
    return np.where(known, means[:-1], smooth)
