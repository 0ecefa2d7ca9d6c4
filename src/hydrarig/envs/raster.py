"""The camera's kernels: each draws shapes into a z-buffer, exactly along every pixel's ray.

All work in a shape's own frame. `turn` [3, 3] takes camera directions into it, `eye` is the
camera's place in it, and `intrinsics` are (fx, fy, cx, cy). Pixel (u, v) looks along
((u - cx) / fx, (v - cy) / fy, 1), so the distance t at which that ray hits is the hit's z.
"""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

PLANE, HEIGHT_FIELD, SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX = range(7)  # as mjtGeom
AMBIENT = 0.65
NEAR = 1e-6
CHECKER_METRES = 0.5

Floats = NDArray[np.float64]
Triple = tuple[float, float, float]
Intrinsics = tuple[float, float, float, float]
Hit = tuple[float, Triple]  # distance (infinite for a miss), and a normal of any length

kernel = njit(cache=True, error_model="numpy")


@kernel
def _dot(a: Triple, b: Triple) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def _cross(a: Triple, b: Triple) -> Triple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@kernel
def _along(start: Triple, t: float, ray: Triple) -> Triple:
    return start[0] + t * ray[0], start[1] + t * ray[1], start[2] + t * ray[2]


@kernel
def _row(table: Floats, index: int) -> Triple:
    return table[index, 0], table[index, 1], table[index, 2]


@kernel
def _hit_quadric(eye: Triple, ray: Triple, weights: Triple) -> Hit:
    """Where the ray enters sum(weights * p**2) = 1: an ellipsoid, or an endless tube."""
    weighted = (weights[0] * ray[0], weights[1] * ray[1], weights[2] * ray[2])
    a, b = _dot(weighted, ray), _dot(weighted, eye)
    c = weights[0] * eye[0] ** 2 + weights[1] * eye[1] ** 2 + weights[2] * eye[2] ** 2 - 1.0
    discriminant = b * b - a * c
    if discriminant < 0.0 or a == 0.0:
        return math.inf, ray
    t = (-b - math.sqrt(discriminant)) / a
    x, y, z = _along(eye, t, ray)
    return t, (weights[0] * x, weights[1] * y, weights[2] * z)


@kernel
def _hit_rod(eye: Triple, ray: Triple, radius: float, half: float, rounded: bool) -> Hit:
    """A cylinder along z, or with `rounded` ends a capsule."""
    weight = 1.0 / (radius * radius)
    t, normal = _hit_quadric(eye, ray, (weight, weight, 0.0))
    parallel = ray[0] == 0.0 and ray[1] == 0.0
    height = eye[2] if parallel else eye[2] + t * ray[2]
    if not parallel and (t == math.inf or abs(height) <= half):
        return t, normal
    end = math.copysign(half, height)
    if rounded:
        return _hit_quadric((eye[0], eye[1], eye[2] - end), ray, (weight, weight, weight))
    t = (end - eye[2]) / ray[2]
    x, y, _ = _along(eye, t, ray)
    return (t if (x * x + y * y) * weight <= 1.0 else math.inf), (0.0, 0.0, end)


@kernel
def _hit_box(eye: Triple, ray: Triple, half: Triple) -> Hit:
    enter, leave, face = -math.inf, math.inf, 0
    for axis in range(3):
        inverse = 1.0 / ray[axis]
        middle, reach = -eye[axis] * inverse, half[axis] * abs(inverse)
        if ray[axis] == 0.0:
            if abs(eye[axis]) > half[axis]:
                return math.inf, ray
            continue
        if middle - reach > enter:
            enter, face = middle - reach, axis
        leave = min(leave, middle + reach)
    normal = (-ray[0] * (face == 0), -ray[1] * (face == 1), -ray[2] * (face == 2))
    return (enter if enter <= leave else math.inf), normal


@kernel
def _hit_plane(eye: Triple, ray: Triple, half: Triple) -> Hit:
    t = -eye[2] / ray[2]
    x, y, _ = _along(eye, t, ray)
    outside = ray[2] >= 0.0 or 0.0 < half[0] < abs(x) or 0.0 < half[1] < abs(y)
    return (math.inf if outside else t), (0.0, 0.0, 1.0)


@kernel
def _project(point: Triple, turn: Floats, eye: Triple, intrinsics: Intrinsics) -> Triple:
    """A point's (u, v, z); u and v mean nothing unless z is positive."""
    p, q, r = point[0] - eye[0], point[1] - eye[1], point[2] - eye[2]
    x = turn[0, 0] * p + turn[1, 0] * q + turn[2, 0] * r
    y = turn[0, 1] * p + turn[1, 1] * q + turn[2, 1] * r
    z = turn[0, 2] * p + turn[1, 2] * q + turn[2, 2] * r
    inverse = 1.0 / max(z, NEAR)
    fx, fy, cx, cy = intrinsics
    return fx * x * inverse + cx, fy * y * inverse + cy, z


@kernel
def _pixels(low: float, high: float, count: int) -> tuple[int, int]:
    """The half-open range of pixel centres between two image coordinates."""
    return int(np.ceil(min(max(low, 0.0), count))), int(min(max(high + 1.0, 0.0), count))


@kernel
def _ray(u: int, v: int, turn: Floats, intrinsics: Intrinsics) -> Triple:
    fx, fy, cx, cy = intrinsics
    pixel = ((u - cx) * (1.0 / fx), (v - cy) * (1.0 / fy), 1.0)
    return _dot(_row(turn, 0), pixel), _dot(_row(turn, 1), pixel), _dot(_row(turn, 2), pixel)


@kernel
def _shade(normal: Triple, light: Triple) -> float:
    """Light that wraps round the shape, so that every face differs and no view is black."""
    return AMBIENT + (1.0 - AMBIENT) * _dot(normal, light) / math.sqrt(_dot(normal, normal))


@kernel
def draw_primitives(
    kinds: NDArray[np.int32],
    sizes: Floats,
    colours: Floats,
    checkered: NDArray[np.bool_],
    turns: Floats,
    eyes: Floats,
    lights: Floats,
    intrinsics: Intrinsics,
    rgb: NDArray[np.uint8],
    depth: Floats,
) -> None:
    """Draw N shapes with MuJoCo's `sizes` [N, 3], skipping meshes and height fields."""
    height, width = depth.shape
    for shape in range(len(kinds)):
        kind, half, turn = kinds[shape], _row(sizes, shape), turns[shape]
        eye, light, colour = _row(eyes, shape), _row(lights, shape), _row(colours, shape)
        if kind == HEIGHT_FIELD or kind > BOX:
            continue
        radius, length = half[0], half[1]
        if kind == SPHERE:
            half = (radius, radius, radius)
        elif kind in (CAPSULE, CYLINDER):
            half = (radius, radius, length + radius * (kind == CAPSULE))
        weights = (1.0 / half[0] ** 2, 1.0 / half[1] ** 2, 1.0 / half[2] ** 2)

        left, right, top, bottom, behind = math.inf, -math.inf, math.inf, -math.inf, 0
        for corner in range(8):
            x = half[0] if corner & 1 else -half[0]
            y = half[1] if corner & 2 else -half[1]
            z = half[2] if corner & 4 else -half[2]
            x, y, z = _project((x, y, z), turn, eye, intrinsics)
            left, right, top, bottom = min(left, x), max(right, x), min(top, y), max(bottom, y)
            behind += z <= NEAR
        if kind == PLANE or 0 < behind < 8:
            left, right, top, bottom = -math.inf, math.inf, -math.inf, math.inf
        elif behind:
            continue

        (u0, u1), (v0, v1) = _pixels(left, right, width), _pixels(top, bottom, height)
        for v in range(v0, v1):
            for u in range(u0, u1):
                ray = _ray(u, v, turn, intrinsics)
                if kind == PLANE:
                    t, normal = _hit_plane(eye, ray, half)
                elif kind == BOX:
                    t, normal = _hit_box(eye, ray, half)
                elif kind in (CAPSULE, CYLINDER):
                    t, normal = _hit_rod(eye, ray, radius, length, kind == CAPSULE)
                else:
                    t, normal = _hit_quadric(eye, ray, weights)
                if not NEAR < t < depth[v, u]:
                    continue
                depth[v, u] = t
                shade = _shade(normal, light)
                if kind == PLANE and checkered[shape]:
                    x, y, _ = _along(eye, t, ray)
                    if (math.floor(x / CHECKER_METRES) + math.floor(y / CHECKER_METRES)) & 1:
                        shade *= 0.8
                for channel in range(3):
                    rgb[v, u, channel] = int(colour[channel] * shade + 0.5)


@kernel
def draw_mesh(
    vertices: Floats,
    faces: NDArray[np.int32],
    colour: Triple,
    turn: Floats,
    eye: Triple,
    light: Triple,
    intrinsics: Intrinsics,
    rgb: NDArray[np.uint8],
    depth: Floats,
) -> None:
    """Draw both sides of triangles `faces` [F, 3] over `vertices` [V, 3]."""
    height, width = depth.shape
    # Rounding each vertex once lets most faces, which cover no pixel centre, cost a few compares.
    spans = np.empty((len(vertices), 4), np.int32)
    behind = np.empty(len(vertices), np.bool_)
    for index in range(len(vertices)):
        x, y, z = _project(_row(vertices, index), turn, eye, intrinsics)
        behind[index] = z <= NEAR
        spans[index, 0], spans[index, 1] = (0, width) if z <= NEAR else _pixels(x, x, width)
        spans[index, 2], spans[index, 3] = (0, height) if z <= NEAR else _pixels(y, y, height)

    for face in range(len(faces)):
        i, j, k = faces[face, 0], faces[face, 1], faces[face, 2]
        u0 = min(spans[i, 0], spans[j, 0], spans[k, 0])
        u1 = max(spans[i, 1], spans[j, 1], spans[k, 1])
        v0 = min(spans[i, 2], spans[j, 2], spans[k, 2])
        v1 = max(spans[i, 3], spans[j, 3], spans[k, 3])
        if (u0 >= u1) | (v0 >= v1) or (behind[i] and behind[j] and behind[k]):
            continue
        a = _along(_row(vertices, i), -1.0, eye)
        b = _along(_row(vertices, j), -1.0, eye)
        c = _along(_row(vertices, k), -1.0, eye)
        # A ray hits if it is on one side of all three planes through the eye and an edge,
        # which needs no clipping for faces that reach behind the camera.
        ab, bc, ca = _cross(a, b), _cross(b, c), _cross(c, a)
        volume = _dot(ab, c)
        for v in range(v0, v1):
            for u in range(u0, u1):
                ray = _ray(u, v, turn, intrinsics)
                p, q, r = _dot(ab, ray), _dot(bc, ray), _dot(ca, ray)
                if min(p * volume, q * volume, r * volume) < 0.0:
                    continue
                t = volume / (p + q + r)
                if NEAR < t < depth[v, u]:
                    depth[v, u] = t
                    normal = _along(_along(ab, 1.0, bc), 1.0, ca)
                    shade = _shade(_along((0.0, 0.0, 0.0), -volume, normal), light)
                    for channel in range(3):
                        rgb[v, u, channel] = int(colour[channel] * shade + 0.5)
