"""The CPU kernel: march, training loss and its gradient in one pass over blocks of rays.

It computes what `volume.composite` and `loss.errors` do. Every inner loop runs over the rays of a
block, so that it vectorises, and a block's samples stay in cache until its gradient is written.

`_gather` and `_scatter` are portable LLVM IR for vector code that numba does not find itself. In
a flat volume of [Z, Y, X, 4], two neighbours along x are one 8-lane vector, so a trilinear lookup
is four loads. They share this file because numba's cache notices edits only to a kernel's own.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from hydrarig.carrier.geometry import Floats

BLOCK = 64
# Rows of the scratch array, for each sample.
FX, FY, FZ, LOGIT, RED, GREEN, BLUE, PASSED, REACHED, SLOPE = range(10)
# Rows for each ray: the line in voxel units, then the running sums and their gradients.
NEAR, STEP, DX, DY, DZ, LIGHT, SUM_R, SUM_G, SUM_B, SUM_T, BEHIND = range(11)

f32 = np.float32
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_FAST = ("contract",)
_intrinsic: Any = intrinsic  # numba's annotation mistakes how an intrinsic is called


def _lanes(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT, len(picks))(picks))


def _spread(builder: Any, value: Any, count: int) -> Any:
    single = builder.insert_element(ir.VectorType(_FLOAT, 1)(ir.Undefined), value, _INT(0))
    return _lanes(builder, single, single, [0] * count)


def _rows(context: Any, builder: Any, signature: Any, args: Any) -> Iterator[tuple[Any, Any]]:
    """The address and weight of each of the four x-rows of a cell."""
    volume, corner, row, plane, _, fy, fz = args[:7]
    data = context.make_array(signature.args[0])(context, builder, volume).data
    fy, fz = _spread(builder, fy, 8), _spread(builder, fz, 8)
    one = ir.VectorType(_FLOAT, 8)([1.0] * 8)
    for start, wz in ((corner, builder.fsub(one, fz)), (builder.add(corner, plane), fz)):
        for offset, wy in ((start, builder.fsub(one, fy)), (builder.add(start, row), fy)):
            address = builder.bitcast(builder.gep(data, [offset]), one.type.as_pointer())
            yield address, builder.fmul(wz, wy, flags=_FAST)


def _along_x(builder: Any, fx: Any) -> Any:
    left = _spread(builder, builder.fsub(_FLOAT(1), fx), 4)
    return _lanes(builder, left, _spread(builder, fx, 4), list(range(8)))


_PLACE = (types.int64,) * 3 + (types.float32,) * 3
_CHANNELS = types.UniTuple(types.float32, 4)


@_intrinsic
def _gather(typing, volume, corner, row, plane, fx, fy, fz):  # type: ignore[no-untyped-def]
    """The four channels at fractions (fx, fy, fz) of the cell that starts at `corner`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = None
        for address, weight in _rows(context, builder, signature, args):
            term = builder.fmul(builder.load(address, align=4), weight, flags=_FAST)
            total = term if total is None else builder.fadd(total, term, flags=_FAST)
        total = builder.fmul(total, _along_x(builder, args[4]))
        total = builder.fadd(*(_lanes(builder, total, total, [*range(i, i + 4)]) for i in (0, 4)))
        channels = [builder.extract_element(total, _INT(i)) for i in range(4)]
        return context.make_tuple(builder, _CHANNELS, channels)

    return _CHANNELS(volume, *_PLACE), emit


@_intrinsic
def _scatter(typing, volume, corner, row, plane, fx, fy, fz, values):  # type: ignore[no-untyped-def]
    """The transpose of `_gather`: add four values to the cell's corners."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(_FLOAT, 4)(ir.Undefined)
        for i in range(4):
            vector = builder.insert_element(vector, builder.extract_value(args[7], i), _INT(i))
        pair = _lanes(builder, vector, vector, [0, 1, 2, 3] * 2)
        pair = builder.fmul(pair, _along_x(builder, args[4]))
        for address, weight in _rows(context, builder, signature, args):
            term = builder.fmul(pair, weight, flags=_FAST)
            total = builder.fadd(builder.load(address, align=4), term, flags=_FAST)
            builder.store(total, address, align=4)
        return context.get_dummy_value()

    return types.none(volume, *_PLACE, _CHANNELS), emit


@njit(fastmath={"contract"}, error_model="numpy")
def _decay(x: np.float32) -> np.float32:
    """exp(-x) for x >= 0, to float32 accuracy, without the libm call that stops vectorisation."""
    x = min(x, f32(40))
    halvings = np.floor(x * f32(1.442695041) + f32(0.5))
    r = halvings * f32(0.6931471806) - x
    tail = f32(1 / 24) + r * (f32(1 / 120) + r * (f32(1 / 720) + r * f32(1 / 5040)))
    series = f32(1) + r * (f32(1) + r * (f32(1 / 2) + r * (f32(1 / 6) + r * tail)))
    # The exponent's bits are worked out in floats: numba would widen integers, halving the lanes.
    return series * np.int32((f32(127) - halvings) * f32(2**23)).view(np.float32)


@njit(fastmath={"contract"}, error_model="numpy")
def _log1p(x: np.float32) -> np.float32:
    """log(1 + x) for x in [0, 1], as 2 atanh(x / (2 + x))."""
    s = x / (f32(2) + x)
    q = s * s
    tail = f32(2 / 7) + q * (f32(2 / 9) + q * (f32(2 / 11) + q * f32(2 / 13)))
    return s * (f32(2) + q * (f32(2 / 3) + q * (f32(2 / 5) + q * tail)))


@njit(error_model="numpy")
def _clip(origin: f32, direction: f32, side: int, near: f32, far: f32) -> tuple[f32, f32]:
    """Narrow a ray's span to the box along one axis of a bordered volume."""
    inverse = f32(1) / (direction if direction != 0 else f32(1e-30))
    first, second = (f32(0.5) - origin) * inverse, (f32(side - 1.5) - origin) * inverse
    return max(near, min(first, second)), min(far, max(first, second))


@njit(cache=True, fastmath={"contract"}, error_model="numpy")
def march(
    volume: Floats,
    camera: Floats,
    pixels: Floats,
    samples: int,
    truth: Floats,
    scales: Floats,
    image: Floats,
    gradient: Floats,
    errors: Floats,
) -> None:
    """Fill image [4, R] with colour and depth; add the loss and its gradient if there is `truth`.

    volume, gradient: [Z, Y, X, 4], logit and colour inside a border of zeros.
    camera: [3, 5], the unprojection of pixels [3, R], the origin in voxels, and voxels per metre.
    truth: [4, R], colour and depth. scales: the weights of a ray's colour and depth errors.
    errors: [2, BLOCK], partial sums of the two terms.
    """
    depth, height, width, _ = volume.shape
    row, plane = 4 * width, 4 * width * height
    field, field_gradient = volume.reshape(-1), gradient.reshape(-1)
    ox, oy, oz = camera[0, 3], camera[1, 3], camera[2, 3]
    top_x, top_y, top_z = f32(width - 1.25), f32(height - 1.25), f32(depth - 1.25)
    colour_scale, depth_scale = scales[0], scales[1]
    scratch = np.empty((samples, 10 * BLOCK), np.float32)
    corners = np.empty((samples, BLOCK), np.int32)
    ray = np.empty(11 * BLOCK, np.float32)

    for start in range(0, pixels.shape[1], BLOCK):
        start = max(start, 0)  # so that the compiler knows that no index is negative
        count = min(BLOCK, pixels.shape[1] - start)
        for i in range(11 * BLOCK):
            ray[i] = LIGHT * BLOCK <= i < SUM_R * BLOCK
        for c in range(3):
            along_u, along_v, ahead = camera[c, 0], camera[c, 1], camera[c, 2]
            for i in range(count):
                u, v = pixels[0, start + i], pixels[1, start + i]
                ray[(DX + c) * BLOCK + i] = along_u * u + along_v * v + ahead
        sx, sy, sz = camera[0, 4], camera[1, 4], camera[2, 4]
        for i in range(count):
            x, y, z = ray[DX * BLOCK + i], ray[DY * BLOCK + i], ray[DZ * BLOCK + i]
            shrink = f32(1) / np.sqrt(x * x + y * y + z * z)
            x, y, z = x * shrink * sx, y * shrink * sy, z * shrink * sz
            near, far = _clip(ox, x, width, f32(0), f32(np.inf))
            near, far = _clip(oy, y, height, near, far)
            near, far = _clip(oz, z, depth, near, far)
            ray[DX * BLOCK + i], ray[DY * BLOCK + i], ray[DZ * BLOCK + i] = x, y, z
            ray[NEAR * BLOCK + i] = near if far >= near else f32(0)
            ray[STEP * BLOCK + i] = max(far - near, f32(0)) / f32(samples)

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
                logit, red, green, blue = _gather(field, corner[i], row, plane, fx, fy, fz)
                at[LOGIT * BLOCK + i], at[RED * BLOCK + i] = logit, red
                at[GREEN * BLOCK + i], at[BLUE * BLOCK + i] = green, blue
            for i in range(BLOCK):
                logit, step = at[LOGIT * BLOCK + i], ray[STEP * BLOCK + i]
                small = _decay(abs(logit))
                passed = _decay((max(logit, f32(0)) + _log1p(small)) * step)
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
            marched += 1
            for i in range(count):
                if ray[LIGHT * BLOCK + i] > 0:
                    break
            else:
                break  # every ray has ended

        for c in range(4):
            for i in range(count):
                image[c, start + i] = ray[(SUM_R + c) * BLOCK + i]
        if truth.size == 0:
            continue

        # From here on the sums' rows hold the loss's gradient with respect to them.
        for c in range(3):
            for i in range(count):
                error = image[c, start + i] - truth[c, start + i]
                smooth = np.sqrt(error * error + f32(1e-6))
                errors[0, i] += colour_scale * smooth
                ray[(SUM_R + c) * BLOCK + i] = colour_scale * error / smooth
        for i in range(count):
            error, true = image[3, start + i] - truth[3, start + i], truth[3, start + i]
            scale = depth_scale / max(true, f32(1e-3)) if true > 0 else f32(0)
            errors[1, i] += scale * abs(error)
            ray[SUM_T * BLOCK + i] = scale * np.sign(error)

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
                _scatter(field_gradient, corner[i], row, plane, fx, fy, fz, values)
