"""Grasp the red block across its width, and lift it."""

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

SUCCESS_HEIGHT = 0.1
GRASP_HEIGHT, LIFT_HEIGHT = 0.025, 0.16
TRAVEL = 0.037  # of each finger: the open gripper is narrower than the block is long
HALF_LENGTH, HALF_WIDTH, HALF_HEIGHT = 0.04, 0.015, 0.02
TURN_LIMIT = np.array([0.6, 0.6, 2.0])

FINGER = f"""
<body name="{{name}}" gravcomp="1">
  <joint name="{{name}}" type="slide" axis="0 {{sign}}1 0" range="0 {TRAVEL}" armature="0.2"/>
  <geom type="box" size="0.012 0.004 0.03" pos="0 {{sign}}0.004 0.018" friction="1.5"/>
</body>
"""
GRIPPER = f"""
<joint name="wrist" type="ball"/>
<geom type="box" size="0.014 0.045 0.008" pos="0 0 0.056"/>
<geom type="cylinder" size="0.012 0.04" pos="0 0 0.1"/>
{FINGER.format(name="left", sign="+")}
{FINGER.format(name="right", sign="-")}
"""
ACTUATORS = f"""
<position joint="wrist" gear="1 0 0" kp="9" kv="0.6"/>
<position joint="wrist" gear="0 1 0" kp="9" kv="0.6"/>
<position joint="wrist" gear="0 0 1" kp="9" kv="0.6"/>
<position joint="left" gear="{1 / TRAVEL}" kp="0.6" kv="0.04"/>
"""
LINKAGE = """
<equality><joint joint1="left" joint2="right" solref="0.01 1"/></equality>
<contact><exclude body1="left" body2="right"/></contact>
"""
BLOCK = f"""
<body>
  <freejoint/>
  <geom type="box" size="{HALF_LENGTH} {HALF_WIDTH} {HALF_HEIGHT}" rgba="0.9 0.1 0.1 1"/>
</body>
"""


class Pick(Tabletop):
    """Action: the tool's position, its rotation vector, and the gripper (0 closed, 1 open).

    State: the same seven as they are now, then the tool's linear and angular velocity.
    """

    def __init__(
        self,
        episode_length: int | None = None,
        action_repeat: int = 1,
        hide: tuple[int, ...] = (),
    ) -> None:
        super().__init__(
            WORLD.format(
                timestep=0.005, tool=GRIPPER, target=BLOCK, actuators=ACTUATORS, linkage=LINKAGE
            ),
            action_low=(*TOOL_LOW, *-TURN_LIMIT, 0),
            action_high=(*TOOL_HIGH, *TURN_LIMIT, 1),
            time_limit=44,
            episode_length=episode_length,
            action_repeat=action_repeat,
            hide=hide,
        )

    def expert(self) -> Vector:
        state, command = self._observe(), self.data.ctrl
        *place, yaw = self.scene.target
        turn = np.array([0, 0, yaw])
        misfit = np.linalg.norm(state[:2] - place) + 0.05 * np.linalg.norm(state[3:6] - turn)
        closing = command[6] < 0.5 or (misfit < 0.02 and state[2] < GRASP_HEIGHT + 0.015)
        if closing:
            holding = state[6] * TRAVEL < HALF_WIDTH + 0.003
            height = LIFT_HEIGHT if holding else GRASP_HEIGHT
        else:
            height = np.interp(misfit, (0.015, 0.04), (GRASP_HEIGHT, HOVER))
        position = glide(command[:3], (*place, height), state[7:10], top_speed=0.4)
        rotation = glide(command[3:6], turn, state[10:], top_speed=3)
        return self.clip([*position, *rotation, not closing])

    def _start_tool(self, rng: np.random.Generator) -> None:
        super()._start_tool(rng)
        turn = rng.uniform(-1, 1, 3) * (0.3, 0.3, 1)
        mujoco.mju_quatIntegrate(self.data.qpos[3:7], turn, 1)
        self.data.qpos[7:9] = TRAVEL
        self.data.ctrl[3:] = (*turn, 1)

    def _put_target(self, data: mujoco.MjData, place: Array) -> None:
        data.qpos[-7:] = (*place[:2], HALF_HEIGHT, *yaw_quaternion(place[2]))

    def _observe(self) -> Array:
        qpos, turn = self.data.qpos, np.empty(3)
        mujoco.mju_quat2Vel(turn, qpos[3:7], 1)
        return np.concatenate([qpos[:3], turn, qpos[7:8] / TRAVEL, self.data.qvel[:6]])

    def _score(self) -> tuple[float, bool]:
        block = self.data.qpos[-7:-4]
        nearness = 1 - np.tanh(10 * np.linalg.norm(self.data.qpos[:3] - block))
        lift = np.clip((block[2] - HALF_HEIGHT) / (SUCCESS_HEIGHT - HALF_HEIGHT), 0, 1)
        return (nearness + lift) / 2, bool(block[2] > SUCCESS_HEIGHT)
