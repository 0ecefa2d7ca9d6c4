"""RGB-D pictures of any MuJoCo model, with no GL library.

Cameras follow `hydrarig.frames`: x right, y down, z forward, pixel centres at integers.
"""

import functools
import math
from typing import NamedTuple

import mujoco
import numpy as np
from numpy.typing import ArrayLike, NDArray

from hydrarig.envs import raster
from hydrarig.envs.raster import Floats

LIGHT = np.array([0.36, -0.48, 0.8])  # fixed in the world: a surface looks the same from all sides
SKY = (24, 28, 36)
VISIBLE_GROUPS = 3  # as in MuJoCo's own viewer
DEFAULT_RGBA = np.array([0.5, 0.5, 0.5, 1.0])


def look_at(eye: ArrayLike, target: ArrayLike) -> NDArray[np.float32]:
    """Camera-to-world poses [..., 4, 4] of upright cameras at `eye` [..., 3] facing `target`."""
    forward = np.subtract(target, eye, dtype=np.float64)
    forward /= np.linalg.norm(forward, axis=-1, keepdims=True)
    # The heading is 0 for a camera that looks straight down, where "upright" says nothing.
    heading = np.arctan2(forward[..., 1], forward[..., 0])
    right = np.stack([np.sin(heading), -np.cos(heading), np.zeros_like(heading)], axis=-1)
    columns = np.broadcast_arrays(right, np.cross(forward, right), forward, np.asarray(eye))
    pose = np.zeros((*forward.shape[:-1], 4, 4), dtype=np.float32)
    pose[..., :3, :] = np.stack(columns, axis=-1)
    pose[..., 3, 3] = 1
    return pose


def pinhole(size: int, fovy_degrees: float) -> NDArray[np.float32]:
    """The intrinsics [3, 3] of a square image."""
    focal = size / (2 * math.tan(math.radians(fovy_degrees) / 2))
    centre = (size - 1) / 2
    return np.array([[focal, 0, centre], [0, focal, centre], [0, 0, 1]], dtype=np.float32)


class _Shapes(NamedTuple):
    """What a model's N visible geoms and sites look like, wherever they are."""

    shown: NDArray[np.intp]  # [N], counting geoms and then sites
    kinds: NDArray[np.int32]  # [N]
    sizes: Floats  # [N, 3]
    colours: Floats  # [N, 3], up to 255
    checkered: NDArray[np.bool_]  # [N]
    meshes: dict[int, tuple[Floats, NDArray[np.int32]]]  # vertices and faces, by shape


class Camera:
    """Draws a model's geoms and sites, following changes to their sizes and colours.

    Poses are computed in a scratch `MjData`: those of a live one lag a step behind, and
    refreshing them would change some tasks' trajectories.
    """

    def __init__(self, model: mujoco.MjModel, *, sites: bool = True) -> None:
        self.model = model
        self._scratch = mujoco.MjData(model)
        self._sources = ("geom", "site") if sites else ("geom",)
        # One row a material and a last one for none, which index -1 finds.
        textures = model.mat_texid[:, mujoco.mjtTextureRole.mjTEXROLE_RGB.value]
        self._textured = np.append(textures >= 0, False)
        self._tints = np.array([_mean_colour(model, texture) for texture in (*textures, -1)])
        fields = ("type", "size", "rgba", "matid", "group", "dataid")
        self._appearance = [
            getattr(model, f"{s}_{field}") for s in self._sources for field in fields
        ]
        self._appearance += [model.mat_rgba, model.hfield_data, model.hfield_size]
        self._known: tuple[bytes, _Shapes] | None = None

    def render(
        self, data: mujoco.MjData, pose: ArrayLike, intrinsics: ArrayLike, size: int
    ) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
        """Colour [size, size, 3] and distance along each ray [size, size], 0 where it misses."""
        rgb, depth = self.film(data, np.asarray(pose)[None], intrinsics, size)
        return rgb[0], depth[0]

    def film(
        self, data: mujoco.MjData, poses: ArrayLike, intrinsics: ArrayLike, size: int
    ) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
        """`render` from each of `poses` [F, 4, 4], sharing the work that no view changes."""
        self._place(data)
        shown, kinds, sizes, colours, checkered, meshes = self._shapes()
        axes = self._gather(self._scratch, "xmat")[shown].reshape(-1, 3, 3).mT
        places = self._gather(self._scratch, "xpos")[shown]
        poses = np.asarray(poses, dtype=np.float64)
        turns = np.ascontiguousarray(axes @ poses[:, None, :3, :3])
        eyes = np.ascontiguousarray((axes @ (poses[:, None, :3, 3] - places)[..., None])[..., 0])
        lights = axes @ LIGHT

        (fx, _, cx), (_, fy, cy), _ = np.asarray(intrinsics, dtype=np.float64).tolist()
        optics = (fx, fy, cx, cy)
        sky, ray_lengths = _blank(optics, size)
        rgb = np.repeat(sky[None], len(poses), axis=0)
        depth = np.full((len(poses), size, size), np.inf)
        for turn, eye, *image in zip(turns, eyes, rgb, depth):
            raster.draw_primitives(
                kinds, sizes, colours, checkered, turn, eye, lights, optics, *image
            )
            for shape, triangles in meshes.items():
                colour, place, light = (tuple(x[shape].tolist()) for x in (colours, eye, lights))
                raster.draw_mesh(*triangles, colour, turn[shape], place, light, optics, *image)
        depth[depth == np.inf] = 0
        return rgb, (depth * ray_lengths).astype(np.float32)

    def model_view(
        self, data: mujoco.MjData, camera: int | str, size: int
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The pose and intrinsics of one of the model's own cameras, which may track a body."""
        self._place(data)
        mujoco.mj_comPos(self.model, self._scratch)
        mujoco.mj_camlight(self.model, self._scratch)
        view = self._scratch.camera(camera)
        pose = np.eye(4, dtype=np.float32)
        pose[:3, :3] = view.xmat.reshape(3, 3) * (1, -1, -1)  # MuJoCo looks along -z, with y up
        pose[:3, 3] = view.xpos
        return pose, pinhole(size, self.model.camera(camera).fovy.item())

    def extent(self, data: mujoco.MjData) -> Floats:
        """The world box [low xyz, high xyz] round every visible geom but the ground."""
        self._place(data)
        shown = self._shapes().shown
        geoms = shown[shown < self.model.ngeom]
        geoms = geoms[self.model.geom_type[geoms] > raster.HEIGHT_FIELD]
        if not len(geoms):
            return self.model.stat.center + np.array([[-0.5], [0.5]]) * self.model.stat.extent
        axes = self._scratch.geom_xmat[geoms].reshape(-1, 3, 3)
        boxes = self.model.geom_aabb[geoms]
        centres = self._scratch.geom_xpos[geoms] + np.einsum("nij,nj->ni", axes, boxes[:, :3])
        reach = np.einsum("nij,nj->ni", np.abs(axes), boxes[:, 3:])
        return np.array([(centres - reach).min(axis=0), (centres + reach).max(axis=0)])

    def _place(self, data: mujoco.MjData) -> None:
        self._scratch.qpos[:] = data.qpos
        self._scratch.mocap_pos[:] = data.mocap_pos
        self._scratch.mocap_quat[:] = data.mocap_quat
        mujoco.mj_kinematics(self.model, self._scratch)

    def _gather(self, holder: mujoco.MjModel | mujoco.MjData, field: str) -> NDArray:
        return np.concatenate([getattr(holder, f"{source}_{field}") for source in self._sources])

    def _shapes(self) -> _Shapes:
        appearance = b"".join(map(np.ndarray.tobytes, self._appearance))
        if not self._known or self._known[0] != appearance:
            self._known = appearance, self._read_shapes()
        return self._known[1]

    def _read_shapes(self) -> _Shapes:
        model = self.model
        rgba, materials = self._gather(model, "rgba"), self._gather(model, "matid")
        inherits = (materials >= 0) & (rgba == DEFAULT_RGBA).all(axis=1)
        rgba[inherits] = model.mat_rgba[materials[inherits]]
        shown = np.flatnonzero((self._gather(model, "group") < VISIBLE_GROUPS) & (rgba[:, 3] > 0))
        kinds, sizes, assets = (self._gather(model, f)[shown] for f in ("type", "size", "dataid"))
        colours = 255.0 * np.clip(rgba[shown, :3] * self._tints[materials[shown]], 0, 1)
        meshes = {
            shape: (_terrain if kind == raster.HEIGHT_FIELD else _mesh)(model, assets[shape])
            for shape, kind in enumerate(kinds.tolist())
            if kind == raster.HEIGHT_FIELD or kind > raster.BOX
        }
        return _Shapes(shown, kinds, sizes, colours, self._textured[materials[shown]], meshes)


@functools.lru_cache(maxsize=8)
def _blank(intrinsics: raster.Intrinsics, size: int) -> tuple[NDArray[np.uint8], Floats]:
    """An empty image, and the length of each pixel's ray at unit z."""
    fx, fy, cx, cy = intrinsics
    v, u = np.mgrid[:size, :size]
    lengths = np.sqrt(((u - cx) / fx) ** 2 + ((v - cy) / fy) ** 2 + 1)
    return np.full((size, size, 3), SKY, dtype=np.uint8), lengths


def _mean_colour(model: mujoco.MjModel, texture: int) -> Floats:
    if texture < 0:
        return np.ones(3)
    shape = (model.tex_height[texture] * model.tex_width[texture], model.tex_nchannel[texture])
    texels = model.tex_data[model.tex_adr[texture] :][: math.prod(shape)].reshape(shape)
    return np.resize(texels.mean(axis=0), 3) / 255


def _mesh(model: mujoco.MjModel, index: int) -> tuple[Floats, NDArray[np.int32]]:
    vertices = model.mesh_vert[model.mesh_vertadr[index] :][: model.mesh_vertnum[index]]
    faces = model.mesh_face[model.mesh_faceadr[index] :][: model.mesh_facenum[index]]
    return vertices.astype(np.float64), faces.copy()


def _terrain(model: mujoco.MjModel, index: int) -> tuple[Floats, NDArray[np.int32]]:
    rows, columns = model.hfield_nrow[index], model.hfield_ncol[index]
    heights = model.hfield_data[model.hfield_adr[index] :][: rows * columns]
    x, y = np.meshgrid(np.linspace(-1, 1, columns), np.linspace(-1, 1, rows))
    vertices = np.stack([x.ravel(), y.ravel(), heights], axis=1) * model.hfield_size[index, :3]
    cells = np.arange(rows * columns).reshape(rows, columns)[:-1, :-1].reshape(-1, 1, 1)
    faces = cells + np.array([[0, 1, columns + 1], [0, columns + 1, columns]])
    return vertices, faces.reshape(-1, 3).astype(np.int32)
