"""What one RGB-D frame says about each voxel. Nothing here is learned.

Truncated signed distance follows Curless and Levoy (1996), measured along the camera's rays. That
overstates it beside silhouettes and on slanted surfaces, which would shrink objects, so next to
measured points it is capped by the distance to their centroid.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from hydrarig.carrier.geometry import Box, Floats
from hydrarig.frames import Frames

# Channels: distance in [-1, 1], positive in free space; nearness to the surface in [0, 1]; colour
# times nearness; and the weight of all these, 0 where the frame says nothing.
DISTANCE, SURFACE, COLOUR, WEIGHT, CHANNELS = 0, 1, slice(2, 5), 5, 6
# In voxels: where distance saturates, how far colour reaches from a surface, and the jump in depth
# between neighbouring pixels that counts as an edge.
TRUNCATION, SHELL, EDGE = 3.0, 1.25, 2.0
f32 = np.float32
u32 = np.uint32


def measure(frames: Frames, box: Box) -> Floats:
    """Evidence [F, 6, Z * Y * X]. A voxel hidden far behind a surface has distance -1, weight 0."""
    cells = np.diag([*box.spacing, 1.0])
    cells[:3, 3] = box.low + box.spacing / 2
    to_cells = np.linalg.inv(cells) @ box.place(frames.pose)
    # Fresh copies give numba one signature to compile, whatever the arrays' layout and flags.
    depth, lens, to_cells, to_camera = (
        np.array(array, np.float32, order="C")
        for array in (frames.depth, frames.lens, to_cells, np.linalg.inv(to_cells))
    )
    rgb, size = np.array(frames.rgb, order="C"), f32(box.voxel_size)
    evidence = np.zeros((len(frames), CHANNELS, *box.grid), np.float32)
    points = np.empty((*(side + 2 for side in box.grid), 8), np.float32)
    for f, out in enumerate(evidence):
        points.fill(0)
        _splat(rgb[f], depth[f], lens[f], to_cells[f], points)
        _measure(depth[f], lens[f], to_camera[f], points, size, out)
    return evidence.reshape(len(frames), CHANNELS, -1)


@njit(cache=True, error_model="numpy")
def _splat(rgb: NDArray[np.uint8], depth: Floats, k: Floats, m: Floats, points: Floats) -> None:
    """Add each pixel's point to its eight voxels in points [Z + 2, Y + 2, X + 2, 8].

    The sums are of 1, the offset (3), the trilinear share, and colour times that share (3).
    """
    top_z, top_y, top_x = points.shape[0] - 1, points.shape[1] - 1, points.shape[2] - 1
    for row in range(depth.shape[0]):
        b = (f32(row) - k[1, 2]) / k[1, 1]
        for col in range(depth.shape[1]):
            a = (f32(col) - k[0, 2] - k[0, 1] * b) / k[0, 0]
            t = depth[row, col] / np.sqrt(a * a + b * b + f32(1))
            x = (m[0, 0] * a + m[0, 1] * b + m[0, 2]) * t + m[0, 3] + f32(1)
            y = (m[1, 0] * a + m[1, 1] * b + m[1, 2]) * t + m[1, 3] + f32(1)
            z = (m[2, 0] * a + m[2, 1] * b + m[2, 2]) * t + m[2, 3] + f32(1)
            if not (t > 0 and 0 <= x < top_x and 0 <= y < top_y and 0 <= z < top_z):
                continue
            red, green, blue = f32(rgb[row, col, 0]), f32(rgb[row, col, 1]), f32(rgb[row, col, 2])
            for corner in range(8):
                ix, iy = u32(int(x) + corner % 2), u32(int(y) + corner // 2 % 2)
                iz = u32(int(z) + corner // 4)
                dx, dy, dz = x - f32(ix), y - f32(iy), z - f32(iz)
                share = (f32(1) - abs(dx)) * (f32(1) - abs(dy)) * (f32(1) - abs(dz))
                terms = (f32(1), dx, dy, dz, share, share * red, share * green, share * blue)
                for c in range(8):
                    points[iz, iy, ix, c] += terms[c]


@njit(cache=True, error_model="numpy")
def _measure(depth: Floats, k: Floats, m: Floats, points: Floats, voxel: f32, out: Floats) -> None:
    height, width = depth.shape
    for iz in range(out.shape[1]):
        for iy in range(out.shape[2]):
            x0 = m[0, 1] * f32(iy) + m[0, 2] * f32(iz) + m[0, 3]
            y0 = m[1, 1] * f32(iy) + m[1, 2] * f32(iz) + m[1, 3]
            z0 = m[2, 1] * f32(iy) + m[2, 2] * f32(iz) + m[2, 3]
            for ix in range(out.shape[3]):
                x, y, z = x0 + m[0, 0] * f32(ix), y0 + m[1, 0] * f32(ix), z0 + m[2, 0] * f32(ix)
                u, v = (k[0, 0] * x + k[0, 1] * y) / z + k[0, 2], k[1, 1] * y / z + k[1, 2]
                if not (z > 0 and 0 <= u < width - 1 and 0 <= v < height - 1):
                    continue
                nearest = depth[u32(v + f32(0.5)), u32(u + f32(0.5))]
                if not nearest > 0:
                    continue
                reach = np.sqrt(x * x + y * y + z * z)
                gap = (nearest - reach) / voxel
                if abs(gap) < TRUNCATION + 1:
                    # Interpolate, leaving out holes and pixels across an edge.
                    total = seen = f32(0)
                    for corner in range(4):
                        col, row = u32(int(u) + corner % 2), u32(int(v) + corner // 2)
                        value = depth[row, col]
                        share = (f32(1) - abs(u - f32(col))) * (f32(1) - abs(v - f32(row)))
                        share *= f32((value > 0) & (abs(value - nearest) < f32(EDGE) * voxel))
                        total += share
                        seen += share * value
                    gap = (seen / total - reach) / voxel
                distance = min(max(gap * f32(1 / TRUNCATION), f32(-1)), f32(1))
                # What lies behind a surface is a guess, and a worse one the deeper it is.
                out[WEIGHT, iz, iy, ix] = min(f32(1) + distance, f32(1)) ** 2
                at = iz + 1, iy + 1, ix + 1
                if points[(*at, 4)] > 0:
                    dx, dy, dz = points[(*at, 1)], points[(*at, 2)], points[(*at, 3)]
                    offset = np.sqrt(dx * dx + dy * dy + dz * dz) / points[(*at, 0)]
                    offset = min(offset, abs(gap))
                    distance = np.copysign(offset * f32(1 / TRUNCATION), gap)
                    surface = max(f32(1) - offset * f32(1 / SHELL), f32(0))
                    tint = surface / (f32(255) * points[(*at, 4)])
                    out[SURFACE, iz, iy, ix] = surface
                    for c in range(3):
                        out[2 + c, iz, iy, ix] = points[(*at, 5 + c)] * tint
                out[DISTANCE, iz, iy, ix] = distance
