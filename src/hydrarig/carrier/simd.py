"""Vector arithmetic that numba does not find for itself, for the fused march.

A volume is a flat float32 array of [Z, Y, X, 4], so two neighbours along x are one 8-lane vector
and a trilinear lookup is four loads. The code is portable LLVM IR. Nothing checks bounds.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

f32 = np.float32
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_FAST = ("contract",)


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


@intrinsic
def gather(typing, volume, corner, row, plane, fx, fy, fz):  # type: ignore[no-untyped-def]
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


@intrinsic
def scatter(typing, volume, corner, row, plane, fx, fy, fz, values):  # type: ignore[no-untyped-def]
    """The transpose of `gather`: add four values to the cell's corners."""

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
def decay(x: np.float32) -> np.float32:
    """exp(-x) for x >= 0, to float32 accuracy, without the libm call that stops vectorisation."""
    x = min(x, f32(40))
    halvings = np.int32(x * f32(1.442695041) + f32(0.5))
    r = f32(halvings) * f32(0.6931471806) - x
    tail = f32(1 / 24) + r * (f32(1 / 120) + r * (f32(1 / 720) + r * f32(1 / 5040)))
    series = f32(1) + r * (f32(1) + r * (f32(1 / 2) + r * (f32(1 / 6) + r * tail)))
    return series * np.int32((127 - halvings) << 23).view(np.float32)


@njit(fastmath={"contract"}, error_model="numpy")
def log1p(x: np.float32) -> np.float32:
    """log(1 + x) for x in [0, 1], as 2 atanh(x / (2 + x))."""
    s = x / (f32(2) + x)
    q = s * s
    tail = f32(2 / 7) + q * (f32(2 / 9) + q * (f32(2 / 11) + q * f32(2 / 13)))
    return s * (f32(2) + q * (f32(2 / 3) + q * (f32(2 / 5) + q * tail)))
