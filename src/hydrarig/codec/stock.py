"""ActionCodec2's profiles for 15 Hz arms, in metres and radians, with the gripper last."""

from __future__ import annotations

import math

from hydrarig.codec.profile import Boundary, Component, Overflow, Profile, check_choice

JOINT_TOLERANCES = (0.004, 0.004, 0.006, 0.0075, 0.015, 0.02, 0.02)


def _arm(motion: list[Component], order: int, overflow: Overflow) -> Profile:
    check_choice("order", order, (1, 2))
    gripper = Component(
        name="gripper",
        columns=(motion[-1].columns[-1] + 1,),
        tolerance=0.5,
        order=0,
        position=(0.0, 1.0),
        clip=True,
    )
    boundary: Boundary = "increment" if order == 2 else "position"
    return Profile(components=(*motion, gripper), overflow=overflow, boundary=boundary)


def end_effector(order: int = 1, overflow: Overflow = "refuse") -> Profile:
    """Position, rotation vector and gripper: 7 columns."""
    translation = Component(
        name="translation",
        columns=(0, 1, 2),
        tolerance=0.005,
        order=order,
        selection="smooth",
        position=(-2.0, 2.0),
        increment=(-0.08, 0.08),
        change=(-0.025, 0.025),
    )
    rotation = Component(
        name="rotation",
        columns=(3, 4, 5),
        space="rotvec",
        tolerance=0.02,
        order=order,
        selection="smooth",
        position=(-math.pi, math.pi),
        increment=(-0.25, 0.25),
        change=(-0.08, 0.08),
    )
    return _arm([translation, rotation], order, overflow)


def joint(order: int = 1, overflow: Overflow = "refuse", joints: int = 7) -> Profile:
    """Joint angles and gripper: `joints` + 1 columns."""
    check_choice("joints", joints, tuple(range(1, 8)))
    angles = Component(
        name="joints",
        columns=tuple(range(joints)),
        tolerance=JOINT_TOLERANCES[:joints],
        order=order,
        selection="smooth",
        position=(-2 * math.pi, 2 * math.pi),
        increment=(-0.35, 0.35),
        change=(-0.25, 0.25),
    )
    return _arm([angles], order, overflow)
