"""The CPU kernel: march, training loss and its gradient in one pass over blocks of rays.

It computes what `render.composite` and `loss.errors` do. Every inner loop runs over the rays of a
block, so that it vectorises, and a block's samples stay in cache until its gradient is written.
"""

import numpy as np
from numba import njit

from hydrarig.carrier.geometry import Floats
from hydrarig.carrier.simd import decay, f32, gather, log1p, scatter

BLOCK = 64
# Rows of the scratch array, for each sample.
FX, FY, FZ, LOGIT, RED, GREEN, BLUE, PASSED, REACHED, SLOPE = range(10)
# Rows for each ray: the line in voxel units, then the running sums and their gradients.
NEAR, STEP, DX, DY, DZ, LIGHT, SUM_R, SUM_G, SUM_B, SUM_T, BEHIND = range(11)


@njit(cache=True, fastmath={"contract"}, error_model="numpy")
def march(
    volume: Floats,
    origin: Floats,
    rays: Floats,
    samples: int,
    truth: Floats,
    scales: Floats,
    image: Floats,
    gradient: Floats,
) -> None:
    """Fill image [4, R] with colour and depth; add the loss's gradient unless `truth` is empty.

    volume, gradient: [Z, Y, X, 4], logit and colour inside a border of zeros.
    origin [3], rays [5, R]: near, step and direction; origin and direction are in voxels.
    truth: [4, R], colour and depth. scales: the weights of a ray's colour and depth errors.
    """
    depth, height, width, _ = volume.shape
    row, plane = 4 * width, 4 * width * height
    field, field_gradient = volume.reshape(-1), gradient.reshape(-1)
    ox, oy, oz = origin[0], origin[1], origin[2]
    top_x, top_y, top_z = f32(width - 1.25), f32(height - 1.25), f32(depth - 1.25)
    scratch = np.empty((samples, 10 * BLOCK), np.float32)
    corners = np.empty((samples, BLOCK), np.int32)
    ray = np.empty(11 * BLOCK, np.float32)

    for start in range(0, rays.shape[1], BLOCK):
        count = min(BLOCK, rays.shape[1] - start)
        for i in range(11 * BLOCK):
            ray[i] = LIGHT * BLOCK <= i < SUM_R * BLOCK
        for c in range(5):
            for i in range(count):
                ray[c * BLOCK + i] = rays[c, start + i]

        marched = 0
        for j in range(samples):
            at, corner, tick = scratch[j], corners[j], f32(j + 0.5)
            for i in range(BLOCK):
                t = ray[NEAR * BLOCK + i] + ray[STEP * BLOCK + i] * tick
                # In this order min and max also turn NaN into an index inside the volume.
                x = min(top_x, max(f32(0), ox + ray[DX * BLOCK + i] * t))
                y = min(top_y, max(f32(0), oy + ray[DY * BLOCK + i] * t))
                z = min(top_z, max(f32(0), oz + ray[DZ * BLOCK + i] * t))
                ix, iy, iz = np.int32(x), np.int32(y), np.int32(z)
                at[FX * BLOCK + i] = x - f32(ix)
                at[FY * BLOCK + i] = y - f32(iy)
                at[FZ * BLOCK + i] = z - f32(iz)
                corner[i] = iz * plane + iy * row + ix * 4
            for i in range(BLOCK):
                fx, fy, fz = at[FX * BLOCK + i], at[FY * BLOCK + i], at[FZ * BLOCK + i]
                logit, red, green, blue = gather(field, corner[i], row, plane, fx, fy, fz)
                at[LOGIT * BLOCK + i], at[RED * BLOCK + i] = logit, red
                at[GREEN * BLOCK + i], at[BLUE * BLOCK + i] = green, blue
            lit = 0
            for i in range(BLOCK):
                logit, step = at[LOGIT * BLOCK + i], ray[STEP * BLOCK + i]
                small = decay(abs(logit))
                passed = decay((max(logit, f32(0)) + log1p(small)) * step)
                sigmoid = (f32(1) if logit > 0 else small) / (f32(1) + small)
                reached = ray[LIGHT * BLOCK + i]
                weight = (f32(1) - passed) * reached
                at[PASSED * BLOCK + i], at[REACHED * BLOCK + i] = passed, reached
                at[SLOPE * BLOCK + i] = sigmoid * step * passed * reached
                ray[SUM_R * BLOCK + i] += weight * at[RED * BLOCK + i]
                ray[SUM_G * BLOCK + i] += weight * at[GREEN * BLOCK + i]
                ray[SUM_B * BLOCK + i] += weight * at[BLUE * BLOCK + i]
                ray[SUM_T * BLOCK + i] += weight * (ray[NEAR * BLOCK + i] + step * tick)
                light = reached * passed
                ray[LIGHT * BLOCK + i] = light if light > f32(1e-9) else f32(0)
                lit |= light > f32(1e-9)
            marched += 1
            if not lit:
                break

        for c in range(4):
            for i in range(count):
                image[c, start + i] = ray[(SUM_R + c) * BLOCK + i]
        if truth.size == 0:
            continue

        # From here on the sums' rows hold the loss's gradient with respect to them.
        for c in range(3):
            for i in range(count):
                error = image[c, start + i] - truth[c, start + i]
                slope = error / np.sqrt(error * error + f32(1e-6))
                ray[(SUM_R + c) * BLOCK + i] = scales[0] * slope
        for i in range(count):
            true = truth[3, start + i]
            slope = np.sign(image[3, start + i] - true) / max(true, f32(1e-3))
            ray[SUM_T * BLOCK + i] = scales[1] * slope if true > 0 else f32(0)

        for j in range(marched - 1, -1, -1):
            at, corner, tick = scratch[j], corners[j], f32(j + 0.5)
            for i in range(BLOCK):
                red, green = ray[SUM_R * BLOCK + i], ray[SUM_G * BLOCK + i]
                blue, passed = ray[SUM_B * BLOCK + i], at[PASSED * BLOCK + i]
                t = ray[NEAR * BLOCK + i] + ray[STEP * BLOCK + i] * tick
                here = ray[SUM_T * BLOCK + i] * t + red * at[RED * BLOCK + i]
                here += green * at[GREEN * BLOCK + i] + blue * at[BLUE * BLOCK + i]
                behind = ray[BEHIND * BLOCK + i]
                ray[BEHIND * BLOCK + i] = here + passed * (behind - here)
                weight = (f32(1) - passed) * at[REACHED * BLOCK + i]
                at[LOGIT * BLOCK + i] = at[SLOPE * BLOCK + i] * (here - behind)
                at[RED * BLOCK + i], at[GREEN * BLOCK + i] = weight * red, weight * green
                at[BLUE * BLOCK + i] = weight * blue
            for i in range(count):
                fx, fy, fz = at[FX * BLOCK + i], at[FY * BLOCK + i], at[FZ * BLOCK + i]
                logit, red = at[LOGIT * BLOCK + i], at[RED * BLOCK + i]
                values = (logit, red, at[GREEN * BLOCK + i], at[BLUE * BLOCK + i])
                scatter(field_gradient, corner[i], row, plane, fx, fy, fz, values)
