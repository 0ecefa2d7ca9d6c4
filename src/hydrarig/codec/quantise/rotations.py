"""The closed-loop quantiser on SO(3). Kernels work on scalar-last unit quaternions."""

import math
import warnings
from typing import Any

import numpy as np
from numba import njit

from hydrarig.codec.arrays import Floats, Ints
from hydrarig.codec.profile import Space
from hydrarig.codec.quantise.axes import ESCAPE, MOMENTUM_LAZY, NEAREST, REFUSE, Axes

Quaternion = tuple[float, float, float, float]
Triple = tuple[float, float, float]


def to_rotation(values: Floats, space: Space) -> Any:
    """A SciPy rotation for each of `values` [..., 3 or 4], flattened."""
    from scipy.spatial.transform import Rotation

    flat = np.array(values, np.float64).reshape(-1, values.shape[-1])
    if space == "rotvec":
        return Rotation.from_rotvec(flat)
    if space == "euler":
        return Rotation.from_euler("xyz", flat)
    return Rotation.from_quat(flat, scalar_first=space == "quaternion_wxyz")


def to_quaternions(values: Floats, space: Space) -> Floats:
    return np.ascontiguousarray(to_rotation(values, space).as_quat()).reshape(*values.shape[:-1], 4)


def from_quaternions(quaternions: Floats, space: Space) -> Floats:
    rotation = to_rotation(quaternions, "quaternion_xyzw")
    if space == "rotvec":
        flat = rotation.as_rotvec()
    elif space == "euler":
        with warnings.catch_warnings():
            # At gimbal lock the angles are not unique, but they still give the right rotation.
            warnings.filterwarnings("ignore", "Gimbal lock")
            flat = rotation.as_euler("xyz")
    else:
        flat = rotation.as_quat(scalar_first=space == "quaternion_wxyz")
    return flat.reshape(*quaternions.shape[:-1], flat.shape[-1])


def increments(before: Floats, after: Floats, space: Space, left: bool) -> Floats:
    """The rotations that lead from `before` to `after`, all in the format `space`."""
    inverse, then = to_rotation(before, space).inv(), to_rotation(after, space)
    turn = then * inverse if left else inverse * then
    return from_quaternions(turn.as_quat(canonical=True), space).reshape(after.shape)


@njit(cache=True)
def _load(q: Floats) -> Quaternion:
    return q[0], q[1], q[2], q[3]


@njit(cache=True)
def _compose(a: Quaternion, b: Quaternion, left: bool) -> Quaternion:
    if left:
        a, b = b, a
    return (
        a[3] * b[0] + a[0] * b[3] + a[1] * b[2] - a[2] * b[1],
        a[3] * b[1] + a[1] * b[3] + a[2] * b[0] - a[0] * b[2],
        a[3] * b[2] + a[2] * b[3] + a[0] * b[1] - a[1] * b[0],
        a[3] * b[3] - a[0] * b[0] - a[1] * b[1] - a[2] * b[2],
    )


@njit(cache=True)
def _exp(cell: Triple, axis: np.record) -> Quaternion:
    length = math.sqrt(cell[0] ** 2 + cell[1] ** 2 + cell[2] ** 2)
    half = min(length * axis.up, axis.ceiling) / 2
    gain = math.sin(half) / length if length > 0 else 0.0
    return cell[0] * gain, cell[1] * gain, cell[2] * gain, math.cos(half)


@njit(cache=True)
def _log(q: Quaternion) -> tuple[Triple, float]:
    """The shortest rotation vector, and its length."""
    sine = math.sqrt(q[0] ** 2 + q[1] ** 2 + q[2] ** 2)
    angle = 2 * math.atan2(sine, abs(q[3]))
    gain = math.copysign(angle / sine, q[3]) if sine > 0 else 0.0
    return (q[0] * gain, q[1] * gain, q[2] * gain), angle


@njit(cache=True)
def _error(cell: Triple, wanted: Quaternion, axis: np.record) -> float:
    x, y, z, w = _exp(cell, axis)
    return _log(_compose((-x, -y, -z, w), wanted, False))[1]


@njit(cache=True)
def _select(wanted: Quaternion, last: Triple, heading: Triple, axis: np.record) -> Triple:
    """The cell for one request. `last` is the previous cell, `heading` the last nonzero one."""
    edge = np.inf if axis.overflow == ESCAPE else float(axis.high)
    request = _log(wanted)[0]
    x, y, z = request[0] / axis.up, request[1] / axis.up, request[2] / axis.up
    best = (
        min(max(np.ceil(x - 0.5), -edge), edge),
        min(max(np.ceil(y - 0.5), -edge), edge),
        min(max(np.ceil(z - 0.5), -edge), edge),
    )
    if axis.selection == NEAREST:
        return best
    lazy = axis.selection == MOMENTUM_LAZY
    limit = axis.tolerance - 2e-6  # room for float32 rounding of the decoded angles
    if lazy and _error(last, wanted, axis) <= limit:
        return last
    reach = 2 * axis.tolerance / axis.up
    lowest = (2.0, 0.0, 0.0, 0.0)
    for i in range(math.ceil(x - reach), math.floor(x + reach) + 1):
        for j in range(math.ceil(y - reach), math.floor(y + reach) + 1):
            for k in range(math.ceil(z - reach), math.floor(z + reach) + 1):
                cell = (float(i), float(j), float(k))
                rank = (
                    1.0 * (i * heading[0] + j * heading[1] + k * heading[2] < 0),
                    lazy * (1.0 * (i != 0) + (j != 0) + (k != 0)),
                    lazy * float(abs(i) + abs(j) + abs(k)),
                    0.0,
                )
                if rank < lowest and max(abs(i), abs(j), abs(k)) <= edge:
                    rank = (rank[0], rank[1], rank[2], _error(cell, wanted, axis))
                    if rank[3] <= limit and rank < lowest:
                        best, lowest = cell, rank
    return best


@njit(cache=True, nogil=True)
def accumulate(turns: Floats, left: bool) -> None:
    """Replace increments [B, T, 4] by the orientations that they reach from the identity."""
    for row in range(turns.shape[0]):
        for step in range(1, turns.shape[1]):
            reached = _compose(_load(turns[row, step - 1]), _load(turns[row, step]), left)
            for part in range(4):
                turns[row, step, part] = reached[part]


@njit(cache=True, nogil=True)
def quantise(
    targets: Floats, start: Floats, speed: Floats, axes: Axes, left: bool, cells: Ints
) -> int:
    """Fill `cells` [B, T, 3] for `targets` [B, T, 4]; return the first refused frame, or -1."""
    axis = axes[0]
    rows, horizon = targets.shape[:2]
    for row in range(rows):
        pose, turn = _load(start[row]), _load(speed[row])
        cell = heading = (0.0, 0.0, 0.0)
        for step in range(horizon):
            x, y, z, w = _compose(pose, turn, left) if axis.order == 2 else pose
            wanted = _compose((-x, -y, -z, w), _load(targets[row, step]), left)
            cell = _select(wanted, cell, heading, axis)
            if axis.overflow == REFUSE and _error(cell, wanted, axis) > axis.tolerance - 1e-6:
                return row * horizon + step
            if cell[0] != 0 or cell[1] != 0 or cell[2] != 0:
                heading = cell
            turn = _compose(turn, _exp(cell, axis), left) if axis.order == 2 else _exp(cell, axis)
            pose = _compose(pose, turn, left)
            for part in range(3):
                cells[row, step, part] = cell[part]
    return -1


@njit(cache=True, nogil=True)
def integrate(cells: Floats, start: Floats, speed: Floats, axes: Axes, left: bool) -> Floats:
    """Orientations [B, T, 4] from `cells` [B, T, 3]."""
    axis = axes[0]
    poses = np.empty((cells.shape[0], cells.shape[1], 4))
    for row in range(cells.shape[0]):
        pose, turn = _load(start[row]), _load(speed[row])
        for step in range(cells.shape[1]):
            delta = _exp((cells[row, step, 0], cells[row, step, 1], cells[row, step, 2]), axis)
            turn = _compose(turn, delta, left) if axis.order == 2 else delta
            pose = _compose(pose, turn, left)
            for part in range(4):
                poses[row, step, part] = pose[part]
    return poses
