"""Where things stand on the table, and the arc from which a camera surveys them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from hydrarig.frames import SurveyLayout

Array = NDArray[np.float64]
Kind = Literal["static", "moved", "hidden"]

SHARES: dict[Kind, float] = {"static": 0.40, "moved": 0.45, "hidden": 0.15}
SPREAD = 0.2  # objects stand within this many metres of the centre, along x and y
SPACING = 0.1  # the least distance between two objects, and the shortest move of the target
OBJECT_HEIGHT = 0.04
OBJECT_RADIUS = 0.045
DISTRACTORS = 3
WALL_HALF_WIDTH, WALL_HEIGHT = 0.13, 0.17
WALL_CLEARANCE = 0.08  # room for an open gripper

CAMERA_RADIUS, CAMERA_HEIGHT = 0.64, 0.48
WARMUP_END, STREAM_END = np.radians(40), np.radians(220)  # along the arc


@dataclass(frozen=True, kw_only=True)
class Scene:
    """Places are (x, y, yaw)."""

    kind: Kind
    target: Array
    earlier_target: Array  # differs from `target` only in moved scenes
    move_time: float  # as a share of the stream
    distractors: Array  # [DISTRACTORS, 3]
    wall: Array  # its yaw is that of its normal
    azimuth: float  # where the arc starts

    def eyes(self, layout: SurveyLayout) -> Array:
        """The camera's position in each frame, [F, 3]. Queries look from all round the table."""
        arc = np.concatenate(
            [
                np.linspace(0, WARMUP_END, layout.warmup),
                np.linspace(WARMUP_END, STREAM_END, layout.stream + 1)[1:],
                (np.arange(layout.queries) + 0.25) * 2 * np.pi / layout.queries,
            ]
        )
        return _eyes(self.azimuth + arc)

    def frames_before_move(self, layout: SurveyLayout) -> int:
        return layout.warmup + int(self.move_time * layout.stream)


def draw_scene(rng: np.random.Generator) -> Scene:
    kind = list(SHARES)[rng.choice(len(SHARES), p=list(SHARES.values()))]
    target = _place(rng)
    earlier = _place_clear_of(rng, [target]) if kind == "moved" else target
    azimuth, wall = _draw_view(rng, kind, target, earlier)
    places = [target, earlier]
    while len(places) < 2 + DISTRACTORS:
        place = _place_clear_of(rng, places)
        if _distance_to_wall(wall, place) > OBJECT_RADIUS:
            places.append(place)
    return Scene(
        kind=kind,
        target=target,
        earlier_target=earlier,
        move_time=rng.uniform(0, 0.5),
        distractors=np.array(places[2:]),
        wall=wall,
        azimuth=azimuth,
    )


def _draw_view(
    rng: np.random.Generator, kind: Kind, target: Array, earlier: Array
) -> tuple[float, Array]:
    """An arc and a wall such that the late frames show the target, and the warm-up frames
    show all of it or, in hidden scenes, none."""
    while True:
        azimuth = rng.uniform(-np.pi, np.pi)
        early = _eyes(azimuth + np.linspace(0, WARMUP_END, 3))
        late = _eyes(azimuth + np.linspace(0.7, 1, 3) * STREAM_END)
        wall = _place(rng)
        if kind == "hidden":
            yaw = np.arctan2(*(early[1, :2] - target[:2])[::-1])
            wall = np.append(target[:2] + 1.01 * WALL_CLEARANCE * _direction(yaw), yaw)
        blocked = _blocked(wall, earlier, early)
        if (
            (blocked.all() if kind == "hidden" else not blocked.any())
            and not _blocked(wall, target, late).any()
            and min(_distance_to_wall(wall, p) for p in (target, earlier)) > WALL_CLEARANCE
        ):
            return azimuth, wall


def _place(rng: np.random.Generator) -> Array:
    return rng.uniform(-1, 1, 3) * (SPREAD, SPREAD, np.pi / 2)


def _place_clear_of(rng: np.random.Generator, others: list[Array]) -> Array:
    while True:
        place = _place(rng)
        if np.hypot(*(np.array(others) - place).T[:2]).min() > SPACING:
            return place


def _direction(angle: float | Array) -> Array:
    return np.array([np.cos(angle), np.sin(angle)]).T


def _eyes(azimuths: Array) -> Array:
    height = np.full(len(azimuths), CAMERA_HEIGHT)
    return np.column_stack([CAMERA_RADIUS * _direction(azimuths), height])


def _in_wall_frame(wall: Array, points: Array) -> Array:
    """Points [..., 3] as (along the wall's normal, along the wall, height)."""
    cos, sin = _direction(wall[2])
    return (points - (*wall[:2], 0)) @ np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def _distance_to_wall(wall: Array, place: Array) -> float:
    across, along, _ = _in_wall_frame(wall, place)
    return float(np.hypot(across, max(abs(along) - WALL_HALF_WIDTH, 0)))


_RIM = OBJECT_RADIUS * _direction(np.arange(8) * np.pi / 4)
_OUTLINE = np.array([(*xy, z) for xy in _RIM for z in (0, OBJECT_HEIGHT)])


def _blocked(wall: Array, place: Array, eyes: Array) -> NDArray[np.bool_]:
    """Whether the wall cuts the line from each eye to each point of an object's outline."""
    start = _in_wall_frame(wall, _OUTLINE + np.append(place[:2], 0))
    line = _in_wall_frame(wall, eyes)[:, None] - start
    share = -start[:, 0] / line[..., 0]
    crossing = start + share[..., None] * line
    return (
        (share > 0) & (abs(crossing[..., 1]) < WALL_HALF_WIDTH) & (crossing[..., 2] < WALL_HEIGHT)
    )
