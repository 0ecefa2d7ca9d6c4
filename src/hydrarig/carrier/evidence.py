"""What one RGB-D frame says about each voxel. Nothing here is learned.

Truncated signed distance follows Curless and Levoy (1996), measured along the camera's rays.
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
TRUNCATION, SHELL, EDGE = 3.0, 1.5, 2.0
f32 = np.float32


def measure(frames: Frames, box: Box) -> Floats:
    """Evidence [F, 6, Z * Y * X]. A voxel hidden far behind a surface has distance -1, weight 0."""
    cells = np.diag([*box.spacing, 1.0])
    cells[:3, 3] = box.low + box.spacing / 2
    to_camera = (np.linalg.inv(box.place(frames.pose)) @ cells).astype(np.float32)
    evidence = np.zeros((len(frames), CHANNELS, *box.grid), np.float32)
    # Fresh copies give numba one signature to compile, whatever the arrays' layout and flags.
    rgb, depth = np.array(frames.rgb, order="C"), np.array(frames.depth, np.float32, order="C")
    lens = np.array(frames.lens, np.float32, order="C")
    _measure(rgb, depth, lens, to_camera, f32(box.voxel_size), evidence)
    return evidence.reshape(len(frames), CHANNELS, -1)


@njit(cache=True, error_model="numpy")
def _measure(
    rgb: NDArray[np.uint8], depth: Floats, lens: Floats, to_camera: Floats, voxel: f32, out: Floats
) -> None:
    count, height, width = depth.shape
    for f in range(count):
        m, k, image = to_camera[f], lens[f], depth[f]
        for iz in range(out.shape[2]):
            for iy in range(out.shape[3]):
                x0 = m[0, 1] * f32(iy) + m[0, 2] * f32(iz) + m[0, 3]
                y0 = m[1, 1] * f32(iy) + m[1, 2] * f32(iz) + m[1, 3]
                z0 = m[2, 1] * f32(iy) + m[2, 2] * f32(iz) + m[2, 3]
                for ix in range(out.shape[4]):
                    x, y = x0 + m[0, 0] * f32(ix), y0 + m[1, 0] * f32(ix)
                    z = z0 + m[2, 0] * f32(ix)
                    u, v = (k[0, 0] * x + k[0, 1] * y) / z + k[0, 2], k[1, 1] * y / z + k[1, 2]
                    if not (z > 0 and 0 <= u < width - 1 and 0 <= v < height - 1):
                        continue
                    col, row = np.uint32(u + f32(0.5)), np.uint32(v + f32(0.5))
                    nearest = image[row, col]
                    if not nearest > 0:
                        continue
                    reach = np.sqrt(x * x + y * y + z * z)
                    if abs(nearest - reach) > f32(TRUNCATION + 1) * voxel:
                        out[f, DISTANCE, iz, iy, ix] = 1 if nearest > reach else -1
                        out[f, WEIGHT, iz, iy, ix] = nearest > reach
                        continue

                    # Interpolate, leaving out holes and pixels across an edge.
                    total = seen = red = green = blue = f32(0)
                    for corner in range(4):
                        col, row = np.uint32(int(u) + corner % 2), np.uint32(int(v) + corner // 2)
                        value = image[row, col]
                        share = (f32(1) - abs(u - f32(col))) * (f32(1) - abs(v - f32(row)))
                        share *= f32((value > 0) & (abs(value - nearest) < f32(EDGE) * voxel))
                        total += share
                        seen += share * value
                        red += share * f32(rgb[f, row, col, 0])
                        green += share * f32(rgb[f, row, col, 1])
                        blue += share * f32(rgb[f, row, col, 2])
                    gap = (seen / total - reach) / voxel
                    distance = min(max(gap * f32(1 / TRUNCATION), f32(-1)), f32(1))
                    surface = max(f32(1) - abs(gap) * f32(1 / SHELL), f32(0))
                    tint = surface / (f32(255) * total)
                    out[f, DISTANCE, iz, iy, ix] = distance
                    out[f, SURFACE, iz, iy, ix] = surface
                    out[f, 2, iz, iy, ix] = red * tint
                    out[f, 3, iz, iy, ix] = green * tint
                    out[f, 4, iz, iy, ix] = blue * tint
                    # What lies behind a surface is a guess, and a worse one the deeper it is.
                    out[f, WEIGHT, iz, iy, ix] = total * min(f32(1) + distance, f32(1)) ** 2
