"""Surveys and pictures for tasks that were not built with a camera in mind."""

import functools
import math
from abc import abstractmethod

import mujoco
import numpy as np
from numpy.typing import ArrayLike, NDArray

from hydrarig.envs.base import Env
from hydrarig.envs.camera import Camera, look_at, pinhole
from hydrarig.frames import Frames, SurveyLayout

FOVY_DEGREES = 50.0
ELEVATION = math.radians(35)
GOLDEN_SHARE = (3 - math.sqrt(5)) / 2
FRAMING_EPISODES = 12
MARGIN = 0.1  # of the scene's longest side, on every side


class MujocoCameraEnv(Env):
    """An env that gets a camera if it runs on MuJoCo."""

    @abstractmethod
    def physics(self) -> tuple[mujoco.MjModel, mujoco.MjData] | None:
        """The live simulation, with its markers in place; None if it is not MuJoCo's."""

    def _fit_bounds(self) -> None:
        """Fix the box that surveys circle, from a few episodes' starts. Call it once."""
        self._bounds = None
        if physics := self.physics():
            corners: list[NDArray[np.float64]] = []
            for seed in range(FRAMING_EPISODES):
                self._reset(seed)
                corners.extend(self._extent(physics[1]))
            low, high = np.min(corners, axis=0), np.max(corners, axis=0)
            margin = MARGIN * (high - low).max()
            self._bounds = np.array([low - margin, high + margin], dtype=np.float32)

    def _extent(self, data: mujoco.MjData) -> NDArray[np.float64]:
        return self._camera.extent(data)

    def _arc(self) -> float:
        """The angle that surveys cover, centred on the x axis."""
        return 2 * math.pi

    @functools.cached_property
    def _camera(self) -> Camera:
        physics = self.physics()
        assert physics is not None
        return Camera(physics[0])

    @property
    def bounds(self) -> NDArray[np.float32] | None:
        return self._bounds

    def survey(self, layout: SurveyLayout, image_size: int) -> Frames | None:
        if not (physics := self.physics()):
            return None
        # Golden-ratio steps spread every run of frames, warm-up or query, over the whole arc.
        ids = np.arange(layout.total, dtype=np.int64)
        shares = (np.random.default_rng(self.seed).uniform() + GOLDEN_SHARE * ids) % 1
        poses = self._orbit((shares - 0.5) * self._arc())
        intrinsics = pinhole(image_size, FOVY_DEGREES)
        rgb, depth = self._camera.film(physics[1], poses, intrinsics, image_size)
        return Frames(rgb, depth, np.tile(intrinsics, (len(ids), 1, 1)), poses, ids)

    def picture(self, size: int) -> NDArray[np.uint8] | None:
        if not (physics := self.physics()):
            return None
        return self._camera.render(physics[1], *self._view(physics[1], size), size)[0]

    def _view(self, data: mujoco.MjData, size: int) -> tuple[ArrayLike, ArrayLike]:
        """The pose and intrinsics of pictures: the model's first camera, which tracks the body."""
        if self._camera.model.ncam:
            return self._camera.model_view(data, 0, size)
        return self._orbit(-math.pi / 2), pinhole(size, FOVY_DEGREES)

    def _orbit(self, azimuth: ArrayLike) -> NDArray[np.float32]:
        """Poses [..., 4, 4] from which the scene's box about fills the image."""
        assert self._bounds is not None
        low, high = self._bounds
        distance = 0.4 * np.linalg.norm(high - low) / math.tan(math.radians(FOVY_DEGREES) / 2)
        x, y = math.cos(ELEVATION) * np.cos(azimuth), math.cos(ELEVATION) * np.sin(azimuth)
        outward = np.stack([x, y, np.full_like(x, math.sin(ELEVATION))], axis=-1)
        centre = (low + high) / 2
        return look_at(centre + distance * outward, centre)
