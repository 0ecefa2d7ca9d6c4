"""Gymnasium-Robotics, with scripted experts for Fetch's reach and pick tasks and the point maze."""

from collections import deque
from types import SimpleNamespace
from typing import Any

import mujoco
import numpy as np
from gymnasium_robotics.envs.fetch.fetch_env import MujocoFetchEnv
from gymnasium_robotics.envs.maze.point_maze import PointMazeEnv
from gymnasium_robotics.utils import mujoco_utils
from numpy.typing import ArrayLike, NDArray

from hydrarig.envs.base import Vector
from hydrarig.envs.camera import pinhole
from hydrarig.envs.gym import GymEnv
from hydrarig.envs.mujoco_camera import FOVY_DEGREES

# That module tests NumPy integers for membership among mjtJoint members, which fails from
# MuJoCo 3.12 on. It alone gets a view of MuJoCo in which they are integers.
_JOINTS = {name: int(member) for name, member in mujoco.mjtJoint.__members__.items()}
mujoco_utils.mujoco = SimpleNamespace(**{**vars(mujoco), "mjtJoint": SimpleNamespace(**_JOINTS)})

FETCH_WORKSPACE = np.array([[1.05, 0.45, 0.4], [1.6, 1.05, 0.9]])
FETCH_ARC = np.radians(240)  # from further behind, the robot hides the table
FETCH_GAIN = 12.0  # a unit action moves the gripper's target 5 cm, so 20 would arrive at once
GRASP_RADIUS = 0.02
CLOSED_WIDTH = 0.055  # the block is 5 cm wide, the open gripper 10 cm


class RoboticsEnv(GymEnv):
    """Any of the package's ids. Those without a script here learn from relabelled goals."""

    def physics(self) -> tuple[mujoco.MjModel, mujoco.MjData] | None:
        core = self._core
        if isinstance(core, MujocoFetchEnv):
            # Fetch moves its marker only while rendering, in a way that alters the episode.
            marker = core.model.site("target0")
            marker.pos = core.goal - core.model.body(marker.bodyid.item()).pos
        return super().physics()

    def expert(self) -> Vector:
        core = self._core
        if isinstance(core, PointMazeEnv):
            return self.clip(_steer(core.maze, core.data.qpos, core.data.qvel, core.goal))
        if isinstance(core, MujocoFetchEnv) and not (core.has_object and core.block_gripper):
            state = self.full_observation[6:]  # after the achieved and desired goals
            if core.has_object:
                return self.clip(_pick_and_place(state, core.goal))
            return self.clip([*FETCH_GAIN * (core.goal - state[:3]), 0])
        return super().expert()

    def _extent(self, data: mujoco.MjData) -> NDArray[np.float64]:
        return FETCH_WORKSPACE if isinstance(self._core, MujocoFetchEnv) else super()._extent(data)

    def _arc(self) -> float:
        return FETCH_ARC if isinstance(self._core, MujocoFetchEnv) else super()._arc()

    def _view(self, data: mujoco.MjData, size: int) -> tuple[ArrayLike, ArrayLike]:
        if isinstance(self._core, MujocoFetchEnv):  # whose first camera is inside its head
            return self._orbit(-0.6), pinhole(size, FOVY_DEGREES)
        return super()._view(data, size)


def _pick_and_place(state: Vector, goal: np.ndarray) -> list[float]:
    """Needs no memory of its phase, so it recovers from a push or a dropped block."""
    block, offset, width = state[3:6], state[6:9].copy(), state[9] + state[10]
    if np.linalg.norm(offset) < GRASP_RADIUS:
        return [*FETCH_GAIN * (goal - block if width < CLOSED_WIDTH else offset), -1]
    # A funnel: stay above the block until over it.
    offset[2] += np.clip(3 * (np.linalg.norm(offset[:2]) - 0.01), 0, 0.07)
    return [*FETCH_GAIN * offset, 1]


def _steer(maze: Any, place: np.ndarray, velocity: np.ndarray, goal: np.ndarray) -> np.ndarray:
    """Head for the next cell of a shortest path, found breadth first from the goal."""
    here, end = (tuple(maze.cell_xy_to_rowcol(xy)) for xy in (place, goal))
    waypoints, frontier = {end: goal}, deque([end])
    while frontier and here not in waypoints:
        row, column = cell = frontier.popleft()
        for r, c in ((row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)):
            inside = 0 <= r < maze.map_length and 0 <= c < maze.map_width
            if inside and maze.maze_map[r][c] != 1 and (r, c) not in waypoints:
                waypoints[r, c] = waypoints[end] if cell == end else maze.cell_rowcol_to_xy(cell)
                frontier.append((r, c))
    return 4 * (waypoints.get(here, goal) - place) - velocity
