"""Procedural rooms that are hard to survey: a noisy sensor, partial coverage, furniture that moves.

A room is an upright, axis-aligned box of random size and place, with turned cuboids and balls on
its floor. Observed frames come from a faulty depth sensor carried through part of a turn. Queries
look in any direction, show the room as the stream leaves it, and have exact depth.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hydrarig.envs.base import Env, Outcome, RawObservation, Vector
from hydrarig.envs.camera import LIGHT, look_at, pinhole
from hydrarig.frames import Frames, SurveyLayout

Array = NDArray[np.float64]

BOUNDS = ((-3.2, -3.2, -0.3), (3.2, 3.2, 2.9))
FIELD_OF_VIEW = 65  # degrees
PIECES, MOVERS = 6, 3
SWEEP = np.radians([170, 240])  # how far the sensor turns
NOISE = 0.02  # standard deviation, as a share of depth
DROPPED_PIXELS = 0.1
DROPPED_PATCHES = 2  # in each frame, up to a quarter of its side across


@dataclass(frozen=True)
class Piece:
    centre: Array
    half: Array  # half sides; a ball's radius three times
    yaw: float
    round: bool
    paint: Array


class Rooms(Env):
    """Scenes to survey, with nothing to do in them."""

    def __init__(self) -> None:
        super().__init__(observation=[], action_low=[], action_high=[], time_limit=1, fps=1)

    def _reset(self, seed: int) -> RawObservation:
        return []

    def _step(self, action: Vector) -> Outcome:
        return Outcome([], 0.0)

    @property
    def bounds(self) -> NDArray[np.float32]:
        return np.array(BOUNDS, np.float32)

    def survey(self, layout: SurveyLayout, image_size: int) -> Frames:
        return _survey(np.random.default_rng(self.seed), layout, image_size)


def _survey(rng: np.random.Generator, layout: SurveyLayout, image_size: int) -> Frames:
    half = rng.uniform(1.9, 2.9, 2)
    centre = rng.uniform(-1, 1, 2) * (2.9 - half)
    low, high = np.append(centre - half, 0), np.append(centre + half, rng.uniform(2.2, 2.7))
    poses = _walk(rng, layout, centre, half)
    eyes = poses[:, :2, 3]
    paints = rng.uniform(0.25, 0.95, (6, 3))
    pieces = [_place(rng, _draw_piece(rng), low, high, eyes) for _ in range(PIECES)]
    moves = layout.warmup + rng.integers(layout.stream // 2 + 1, size=MOVERS)

    intrinsics = pinhole(image_size, FIELD_OF_VIEW)
    rows, cols = np.indices((image_size, image_size)).reshape(2, -1)
    rays = np.linalg.inv(intrinsics) @ np.stack([cols, rows, np.ones_like(rows)])
    rays = (rays / np.linalg.norm(rays, axis=0)).astype(np.float32)
    rgb = np.empty((layout.total, image_size, image_size, 3), np.uint8)
    depth = np.empty(rgb.shape[:3], np.float32)
    for index, pose in enumerate(poses):
        for mover in np.flatnonzero(moves == index):
            pieces[mover] = _place(rng, pieces[mover], low, high, eyes)
        colour, distance = _trace(pose[:3, 3], pose[:3, :3] @ rays, low, high, paints, pieces)
        rgb[index], depth[index] = (
            255 * colour.reshape(rgb.shape[1:]),
            distance.reshape(-1, image_size),
        )
    for image in depth[: layout.observed]:
        _corrupt(rng, image)
    return Frames(
        rgb, depth, np.tile(intrinsics, (layout.total, 1, 1)), poses, np.arange(layout.total)
    )


def _walk(rng: np.random.Generator, layout: SurveyLayout, centre: Array, half: Array) -> NDArray:
    """Poses [F, 4, 4]: a short walk while turning, then queries from new places."""
    start, end, *others = centre + rng.uniform(-0.35, 0.35, (2 + layout.queries, 2)) * half
    along = np.linspace(0, 1, layout.observed)
    places = np.vstack([start + along[:, None] * (end - start), *others])
    turn = rng.uniform(0, 2 * np.pi) + along * rng.choice([-1, 1]) * rng.uniform(*SWEEP)
    yaw = np.append(turn, rng.uniform(0, 2 * np.pi, layout.queries))
    pitch = rng.uniform(-0.45, -0.05, layout.total)
    eyes = np.column_stack([places, rng.uniform(1.3, 1.7, layout.total)])
    return look_at(eyes, eyes + np.column_stack([np.cos(yaw), np.sin(yaw), np.tan(pitch)]))


def _draw_piece(rng: np.random.Generator) -> Piece:
    ball = bool(rng.random() < 0.25)
    half = np.full(3, rng.uniform(0.25, 0.5)) if ball else rng.uniform(0.2, (0.55, 0.55, 0.6))
    return Piece(np.zeros(3), half, 0.0, ball, rng.uniform(0.1, 1, 3))


def _place(rng: np.random.Generator, piece: Piece, low: Array, high: Array, eyes: Array) -> Piece:
    """Somewhere on the floor, clear of every camera where there is room. Pieces may overlap."""
    spots = rng.uniform(low[:2] + 0.3, high[:2] - 0.3, (64, 2))
    clearance = np.linalg.norm(spots[:, None] - eyes, axis=-1).min(1)
    spot = spots[np.minimum(clearance, np.hypot(*piece.half[:2]) + 0.3).argmax()]
    return replace(piece, centre=np.append(spot, piece.half[2]), yaw=rng.uniform(0, np.pi))


def _trace(
    eye: Array, rays: Array, low: Array, high: Array, paints: Array, pieces: list[Piece]
) -> tuple[Array, Array]:
    """Colour [R, 3] and depth [R] along rays [3, R]."""
    rays = np.where(rays == 0, 1e-12, rays)
    exits = (np.where(rays > 0, high[:, None], low[:, None]) - eye[:, None]) / rays
    axis, depth = exits.argmin(0), exits.min(0)
    colour = paints[2 * axis + (np.take_along_axis(rays, axis[None], 0)[0] > 0)]
    for piece in pieces:
        offset = eye - piece.centre
        # Only rays through the piece's bounding sphere can meet it.
        closest = -offset @ rays
        radius = piece.half[0] if piece.round else np.linalg.norm(piece.half)
        chord = radius**2 - offset @ offset + closest**2
        near = np.flatnonzero((chord > 0) & (closest > -radius))
        if piece.round:
            enter = closest[near] - np.sqrt(chord[near])
            facing = LIGHT @ (offset[:, None] + rays[:, near] * enter) / radius
        else:
            enter, facing = _enter_cuboid(piece, offset, rays[:, near])
        hit = (enter > 0) & (enter < depth[near])
        depth[near[hit]] = enter[hit]
        colour[near[hit]] = piece.paint * (0.7 + 0.3 * facing[hit, None])
    return colour, depth


def _enter_cuboid(piece: Piece, offset: Array, rays: Array) -> tuple[Array, Array]:
    """Where each ray enters (-1 on a miss), and how squarely that face meets the light."""
    cos, sin = np.cos(piece.yaw), np.sin(piece.yaw)
    axes = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    local = axes @ rays
    middle, spread = -(axes @ offset)[:, None] / local, piece.half[:, None] / np.abs(local)
    entries = middle - spread
    enter = np.where(entries.max(0) < (middle + spread).min(0), entries.max(0), -1)
    facing = -np.sign(local) * (axes @ LIGHT)[:, None]
    return enter, np.take_along_axis(facing, entries.argmax(0)[None], 0)[0]


def _corrupt(rng: np.random.Generator, depth: NDArray[np.float32]) -> None:
    side = len(depth)
    depth *= 1 + NOISE * rng.standard_normal(depth.shape)
    depth[rng.random(depth.shape) < DROPPED_PIXELS] = 0
    for _ in range(DROPPED_PATCHES):
        (row, col), (rows, cols) = rng.integers(side, size=2), rng.integers(side // 4 + 1, size=2)
        depth[row : row + rows, col : col + cols] = 0
