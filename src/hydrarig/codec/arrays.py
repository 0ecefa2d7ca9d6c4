"""Array types, and checks of the arrays that callers pass."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int32]
Longs = NDArray[np.int64]
Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]
Records = NDArray[np.void]


def finite(name: str, values: ArrayLike, axes: tuple[str, ...], width: int | None) -> NDArray:
    """`values` as an array with the named axes, the last of them `width` long."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must be one array, but its rows differ in length") from error
    if array.dtype.kind not in "fiub":
        raise ValueError(f"{name} must hold real numbers, got {array.dtype}")
    if array.ndim != len(axes):
        raise ValueError(f"{name} must have shape [{', '.join(axes)}], got {list(array.shape)}")
    if width is not None and array.shape[-1] != width:
        raise ValueError(f"{name} has width {array.shape[-1]}, but {width} columns are expected")
    if not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(array))[0]
        kind = "NaN" if np.isnan(array[tuple(index)]) else "an infinite value"
        place = ", ".join(f"{axis} {at}" for axis, at in zip(axes, index))
        raise ValueError(f"{name} must be finite, but has {kind} at {place}")
    return array


def per_column(name: str, value: ArrayLike, width: int) -> Floats:
    """Spread one finite number, or one for each column, to `[width]`."""
    numbers = np.asarray(value, np.float64)
    if numbers.shape not in ((), (1,), (width,)):
        raise ValueError(f"{name} must be one number or {width}, one a column; got {numbers.size}")
    if not np.isfinite(numbers).all():
        raise ValueError(f"{name} must be finite, got {numbers.tolist()}")
    return np.broadcast_to(numbers, width).copy()
