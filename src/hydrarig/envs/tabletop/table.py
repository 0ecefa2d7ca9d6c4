"""What both tasks share: the MuJoCo table, its survey, and a position-controlled tool."""

from abc import abstractmethod
from typing import Any

import mujoco
import numpy as np
from numpy.typing import ArrayLike, NDArray

from hydrarig.envs.base import Env, Outcome, RawObservation, Vector
from hydrarig.envs.camera import Camera, look_at, pinhole
from hydrarig.envs.tabletop.scenes import SPREAD, WALL_HALF_WIDTH, WALL_HEIGHT, Array, draw_scene
from hydrarig.frames import Frames, SurveyLayout

FPS = 10
HOVER = 0.21  # the height at which the tool clears the wall
TOOL_LOW, TOOL_HIGH = (-0.3, -0.3, 0.01), (0.3, 0.3, 0.35)
DEPTH_NOISE = 0.003

WORLD = f"""
<mujoco>
  <option timestep="{{timestep}}" integrator="implicitfast" cone="elliptic" impratio="10"/>
  <default><geom rgba="0.25 0.25 0.3 1"/></default>
  <worldbody>
    <geom type="box" size="0.36 0.36 0.02" pos="0 0 -0.02" rgba="0.72 0.7 0.64 1"/>
    <body name="tool" gravcomp="1">
      <inertial pos="0 0 0" mass="1" diaginertia="0.01 0.01 0.01"/>
      <joint name="x" type="slide" axis="1 0 0"/>
      <joint name="y" type="slide" axis="0 1 0"/>
      <joint name="z" type="slide" axis="0 0 1"/>
      {{tool}}
    </body>
    <body mocap="true">
      <geom type="box" size="0.006 {WALL_HALF_WIDTH} {WALL_HEIGHT / 2}"
            pos="0 0 {WALL_HEIGHT / 2}" rgba="0.45 0.47 0.5 1"/>
    </body>
    <body mocap="true">
      <geom type="box" size="0.02 0.02 0.02" pos="0 0 0.02" rgba="0.1 0.7 0.2 1"/>
    </body>
    <body mocap="true">
      <geom type="cylinder" size="0.022 0.02" pos="0 0 0.02" rgba="0.15 0.3 0.9 1"/>
    </body>
    <body mocap="true">
      <geom type="sphere" size="0.022" pos="0 0 0.022" rgba="0.9 0.8 0.1 1"/>
    </body>
    {{target}}
  </worldbody>
  <actuator>
    <position joint="x" kp="900" kv="60"/>
    <position joint="y" kp="900" kv="60"/>
    <position joint="z" kp="900" kv="60"/>
    {{actuators}}
  </actuator>
  {{linkage}}
</mujoco>
"""


def yaw_quaternion(yaw: float | Array) -> Array:
    return np.array([np.cos(yaw / 2), 0 * yaw, 0 * yaw, np.sin(yaw / 2)]).T


def glide(command: Array, goal: ArrayLike, velocity: Array, top_speed: float) -> Array:
    """The next command on a smooth path to `goal`; speeds are per second."""
    pull = 0.3 * (np.asarray(goal) - command)
    limit = 0.65 * top_speed / FPS
    return command + pull * limit / max(float(np.linalg.norm(pull)), limit) + 0.35 * velocity / FPS


class Tabletop(Env):
    """An action is the actuators' set points, the first three being the tool's world position."""

    def __init__(self, world: str, **env: Any) -> None:
        self.model = mujoco.MjModel.from_xml_string(world)
        self.data = mujoco.MjData(self.model)
        self._substeps = round(1 / (FPS * self.model.opt.timestep))
        self._camera = Camera(self.model)
        self._survey_data = mujoco.MjData(self.model)  # for surveys, with the tool out of sight
        self._survey_data.qpos[2] = 10
        super().__init__(observation=self._observe(), fps=FPS, **env)

    @abstractmethod
    def _put_target(self, data: mujoco.MjData, place: Array) -> None:
        """Stand the red object at (x, y, yaw)."""

    @abstractmethod
    def _observe(self) -> Array:
        """The robot's own state, which starts with the tool's position."""

    @abstractmethod
    def _score(self) -> tuple[float, bool]:
        """Reward and success in the present state."""

    def _start_tool(self, rng: np.random.Generator) -> None:
        start = rng.uniform((-SPREAD, -SPREAD, HOVER), (SPREAD, SPREAD, 0.3))
        self.data.qpos[:3] = self.data.ctrl[:3] = start

    def _reset(self, seed: int) -> RawObservation:
        rng = np.random.default_rng(seed)
        self.scene = draw_scene(rng)
        mujoco.mj_resetData(self.model, self.data)
        self._place_objects(self.data, self.scene.target)
        self._start_tool(rng)
        self._start = self.data.ctrl.astype(np.float32)
        return self._observe()

    def _step(self, action: Vector) -> Outcome:
        self.data.ctrl[:] = action
        mujoco.mj_step(self.model, self.data, self._substeps)
        reward, success = self._score()
        return Outcome(self._observe(), reward, success=success)

    def _place_objects(self, data: mujoco.MjData, target: Array) -> None:
        places = np.vstack([self.scene.wall, self.scene.distractors])
        data.mocap_pos[: len(places), :2] = places[:, :2]
        data.mocap_quat[: len(places)] = yaw_quaternion(places[:, 2])
        self._put_target(data, target)

    def previous_action(self) -> Vector:
        return self._start.copy()

    @property
    def bounds(self) -> NDArray[np.float32]:
        return np.array([[-0.28, -0.28, -0.03], [0.28, 0.28, 0.17]], dtype=np.float32)

    def describe(self) -> dict[str, Any]:
        return {"kind": self.scene.kind, "target": self.scene.target.tolist()}

    def survey(self, layout: SurveyLayout, image_size: int) -> Frames:
        """The table before the tool arrives. Queries show it as the episode finds it."""
        poses = look_at(self.scene.eyes(layout), np.zeros(3))
        intrinsics = pinhole(image_size, 42)
        shots = []
        for target, part in zip(
            (self.scene.earlier_target, self.scene.target),
            np.split(poses, [self.scene.frames_before_move(layout)]),
        ):
            self._place_objects(self._survey_data, target)
            shots.append(self._camera.film(self._survey_data, part, intrinsics, image_size))
        rgb, depth = (np.concatenate(parts) for parts in zip(*shots))
        assert self.seed is not None
        noise = np.random.default_rng([self.seed, 1]).standard_normal(depth.shape, np.float32)
        return Frames(
            rgb=rgb,
            depth=depth + DEPTH_NOISE * noise * (depth > 0),
            lens=np.tile(intrinsics.astype(np.float32), (layout.total, 1, 1)),
            pose=poses,
            ids=np.arange(layout.total),
        )

    def picture(self, size: int) -> NDArray[np.uint8]:
        # From the end of the arc, where the wall never hides the target.
        eye = self.scene.eyes(SurveyLayout(warmup=1, stream=1))[1] * (1.2, 1.2, 1.4)
        pose = look_at(eye, np.array([0, 0, 0.08]))
        return self._camera.render(self.data, pose, pinhole(size, 45), size)[0]
