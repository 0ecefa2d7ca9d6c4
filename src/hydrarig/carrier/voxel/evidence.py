"""What one RGB-D frame says about each voxel. Nothing here is learned.

Truncated signed distance follows Curless and Levoy (1996), measured along the camera's rays. That
overstates it beside silhouettes and on slanted surfaces, which would shrink objects, so next to
measured points it is capped by the distance to their centroid.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from hydrarig.carrier.geometry import Box, Floats, cell_grid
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
    from_cells = np.diag([*box.spacing, 1.0])
    from_cells[:3, 3] = box.low + box.spacing / 2
    to_cells, cells = np.linalg.inv(from_cells) @ box.place(frames.pose), cell_grid(box.grid)
    # Fresh copies give numba one signature to compile, whatever the arrays' layout and flags.
    depth, intrinsics, to_cells, to_camera = (
        np.array(array, np.float32, order="C")
        for array in (frames.depth, frames.lens, to_cells, np.linalg.inv(to_cells))
    )
    rgb, size = np.array(frames.rgb, order="C"), f32(box.voxel_size)
    evidence = np.zeros((len(frames), CHANNELS, cells.shape[1]), np.float32)
    points = np.empty((*(side + 2 for side in box.grid), 8), np.float32)
    for f, out in enumerate(evidence):
        points.fill(0)
        _splat(rgb[f], depth[f], intrinsics[f], to_cells[f], points)
        _fill(_gaps(depth[f], intrinsics[f], to_camera[f], cells, size), points, out)
    return evidence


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
def _gaps(depth: Floats, k: Floats, m: Floats, cells: Floats, voxel: f32) -> Floats:
    """How many voxels ahead of the surface each of cells [3, V] lies; NaN where unknown.

    Only the middle loop reads at scattered places, so the other two vectorise.
    """
    (height, width), count = depth.shape, cells.shape[1]
    us, vs, gaps = np.empty(count, f32), np.empty(count, f32), np.empty(count, f32)
    m0, m1, m2 = _row(m, 0), _row(m, 1), _row(m, 2)
    fx, skew, cx, fy, cy = k[0, 0], k[0, 1], k[0, 2], k[1, 1], k[1, 2]
    for i in range(count):
        x = m0[0] * cells[0, i] + m0[1] * cells[1, i] + m0[2] * cells[2, i] + m0[3]
        y = m1[0] * cells[0, i] + m1[1] * cells[1, i] + m1[2] * cells[2, i] + m1[3]
        z = m2[0] * cells[0, i] + m2[1] * cells[1, i] + m2[2] * cells[2, i] + m2[3]
        u, v = (fx * x + skew * y) / z + cx, fy * y / z + cy
        inside = (z > 0) & (u >= 0) & (u < f32(width - 1)) & (v >= 0) & (v < f32(height - 1))
        us[i] = u if inside else f32(0)
        vs[i] = v if inside else f32(0)
        gaps[i] = np.sqrt(x * x + y * y + z * z) if inside else f32(np.nan)
    flat, last = depth.reshape(-1), depth.size - 1
    a, b, c, d = np.empty_like(us), np.empty_like(us), np.empty_like(us), np.empty_like(us)
    for i in range(count):
        at = int(vs[i]) * width + int(us[i])
        a[i], b[i] = flat[u32(at)], flat[u32(min(at + 1, last))]
        c[i], d[i] = flat[u32(min(at + width, last))], flat[u32(min(at + width + 1, last))]
    for i in range(count):
        right, down = us[i] - np.floor(us[i]), vs[i] - np.floor(vs[i])
        upper = a[i] if right < f32(0.5) else b[i]
        lower = c[i] if right < f32(0.5) else d[i]
        nearest = upper if down < f32(0.5) else lower
        # Interpolate, leaving out holes and pixels across an edge.
        left, up, edge = f32(1) - right, f32(1) - down, f32(EDGE) * voxel
        wa, wb = _share(left * up, a[i], nearest, edge), _share(right * up, b[i], nearest, edge)
        wc, wd = _share(left * down, c[i], nearest, edge), _share(right * down, d[i], nearest, edge)
        seen = (wa * a[i] + wb * b[i] + wc * c[i] + wd * d[i]) / (wa + wb + wc + wd)
        close = abs(nearest - gaps[i]) < f32(TRUNCATION + 1) * voxel
        gap = ((seen if close else nearest) - gaps[i]) / voxel
        gaps[i] = gap if nearest > 0 else f32(np.nan)
    return gaps


@njit(inline="always")
def _row(m: Floats, r: int) -> tuple[f32, f32, f32, f32]:
    return m[r, 0], m[r, 1], m[r, 2], m[r, 3]


@njit
def _share(share: f32, value: f32, nearest: f32, edge: f32) -> f32:
    return share if (value > 0) & (abs(value - nearest) < edge) else f32(0)


@njit(cache=True, error_model="numpy")
def _fill(gaps: Floats, points: Floats, out: Floats) -> None:
    """Write the channels of out [6, V], which starts as zeros."""
    for i in range(len(gaps)):
        known = gaps[i] == gaps[i]
        distance = min(max(gaps[i] * f32(1 / TRUNCATION), f32(-1)), f32(1))
        # What lies behind a surface is a guess, and a worse one the deeper it is.
        confidence = min(f32(1) + distance, f32(1))
        out[DISTANCE, i] = distance if known else f32(0)
        out[WEIGHT, i] = confidence * confidence if known else f32(0)
    i = 0
    for iz in range(1, points.shape[0] - 1):
        for iy in range(1, points.shape[1] - 1):
            line = points[iz, iy]
            for ix in range(1, len(line) - 1):
                gap = gaps[i]
                if line[ix, 4] > 0 and gap == gap:
                    dx, dy, dz = line[ix, 1], line[ix, 2], line[ix, 3]
                    offset = min(np.sqrt(dx * dx + dy * dy + dz * dz) / line[ix, 0], abs(gap))
                    surface = max(f32(1) - offset * f32(1 / SHELL), f32(0))
                    tint = surface / (f32(255) * line[ix, 4])
                    out[DISTANCE, i] = np.copysign(offset * f32(1 / TRUNCATION), gap)
                    out[SURFACE, i] = surface
                    for c in range(3):
                        out[2 + c, i] = line[ix, 5 + c] * tint
                i += 1
