"""ActionCodec2's profiles for 15 Hz arms, in metres and radians, with the gripper last."""

import math
from typing import Any

from hydrarig.codec.profile import (
    LIMIT_NAMES,
    Bound,
    Boundary,
    Component,
    Overflow,
    Profile,
    check_choice,
)

JOINT_TOLERANCES = (0.004, 0.004, 0.006, 0.0075, 0.015, 0.02, 0.02)


def _motion(
    name: str, columns: range, tolerance: Bound, order: int, limits: tuple, **fields: Any
) -> Component:
    """`limits` bound the magnitude of the position, the increment and its change."""
    fields |= {key: (-limit, limit) for key, limit in zip(LIMIT_NAMES, limits)}
    fields.update(order=order, selection="smooth")
    return Component(name=name, columns=tuple(columns), tolerance=tolerance, **fields)


def _arm(motion: list[Component], order: int, overflow: Overflow) -> Profile:
    check_choice("order", order, (1, 2))
    last = (motion[-1].columns[-1] + 1,)
    gripper = Component(
        name="gripper", columns=last, tolerance=0.5, order=0, position=(0.0, 1.0), clip=True
    )
    boundary: Boundary = "increment" if order == 2 else "position"
    return Profile(components=(*motion, gripper), overflow=overflow, boundary=boundary)


def end_effector(order: int = 1, overflow: Overflow = "refuse") -> Profile:
    """Position, rotation vector and gripper: 7 columns."""
    translation = _motion("translation", range(3), 0.005, order, (2.0, 0.08, 0.025))
    rotation = _motion("rotation", range(3, 6), 0.02, order, (math.pi, 0.25, 0.08), space="rotvec")
    return _arm([translation, rotation], order, overflow)


def joint(order: int = 1, overflow: Overflow = "refuse", joints: int = 7) -> Profile:
    """Joint angles and gripper: `joints` + 1 columns."""
    check_choice("joints", joints, tuple(range(1, 8)))
    limits = 2 * math.pi, 0.35, 0.25
    angles = _motion("joints", range(joints), JOINT_TOLERANCES[:joints], order, limits)
    return _arm([angles], order, overflow)
