"""Bring a pointer to rest above the red cube."""

import mujoco
import numpy as np

from hydrarig.envs.base import Vector
from hydrarig.envs.tabletop.scenes import Array
from hydrarig.envs.tabletop.table import (
    HOVER,
    TOOL_HIGH,
    TOOL_LOW,
    WORLD,
    Tabletop,
    glide,
    yaw_quaternion,
)

SUCCESS_RADIUS = 0.03

POINTER = """
<geom type="sphere" size="0.014"/>
<geom type="cylinder" size="0.007 0.05" pos="0 0 0.05"/>
"""
CUBE = """
<body mocap="true">
  <geom type="box" size="0.02 0.02 0.02" pos="0 0 0.02" rgba="0.9 0.1 0.1 1"/>
</body>
"""


class Reach(Tabletop):
    """State: the tool's position and velocity. Action: the position to move it to."""

    def __init__(
        self,
        episode_length: int | None = None,
        action_repeat: int = 1,
        hide: tuple[int, ...] = (),
    ) -> None:
        super().__init__(
            WORLD.format(timestep=0.02, tool=POINTER, target=CUBE, actuators="", linkage=""),
            action_low=TOOL_LOW,
            action_high=TOOL_HIGH,
            time_limit=32,
            episode_length=episode_length,
            action_repeat=action_repeat,
            hide=hide,
        )

    @property
    def goal(self) -> Array:
        return np.append(self.scene.target[:2], HOVER)

    def expert(self) -> Vector:
        return self.clip(glide(self.data.ctrl, self.goal, self.data.qvel, top_speed=0.4))

    def _put_target(self, data: mujoco.MjData, place: Array) -> None:
        data.mocap_pos[-1, :2] = place[:2]
        data.mocap_quat[-1] = yaw_quaternion(place[2])

    def _observe(self) -> Array:
        return np.concatenate([self.data.qpos, self.data.qvel])

    def _score(self) -> tuple[float, bool]:
        distance = float(np.linalg.norm(self.data.qpos - self.goal))
        return 1 - np.tanh(10 * distance), distance < SUCCESS_RADIUS
