"""The parameter-free volume renderer that reads every carrier's scene."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hydrarig.carrier.geometry import (
    Box,
    Floats,
    clip_rays,
    normalised,
    pixel_grid,
    transform,
    unprojection,
)

CHUNK = 2048


@dataclass(frozen=True)
class Scene:
    """Fields at the voxel centres of a box, and the number of samples along a ray through it."""

    logit: Tensor  # [Z, Y, X]; softplus gives density per metre
    colour: Tensor  # [3, Z, Y, X]
    log_variance: Tensor  # [Z, Y, X]
    box: Box
    samples: int

    def radiance(self) -> Tensor:
        """Logit and colour together, [4, Z, Y, X]."""
        return torch.cat([self.logit[None], self.colour])

    def normals(self) -> Tensor:
        """Unit vectors against the density's slope, [3, Z, Y, X], in the box's axes."""
        density = F.softplus(self.logit)
        slopes = density.new_zeros(3, *density.shape)
        for axis, spacing in enumerate(self.box.spacing.tolist()):
            along = density.movedim(2 - axis, 0)
            slopes[axis].movedim(2 - axis, 0)[1:-1] = (along[:-2] - along[2:]) / (2 * spacing)
        return _unit(slopes)

    def opacity(self) -> Tensor:
        """The share of light that each voxel stops, [Z, Y, X]."""
        return 1 - torch.exp(-F.softplus(self.logit) * self.box.voxel_size)


class Rays(NamedTuple):
    """R rays from one camera, in a box's coordinates."""

    origin: Floats  # [3]
    unprojection: Floats  # [3, 3]
    pixels: Floats  # [3, R], (u, v, 1)

    @classmethod
    def cast(cls, box: Box, intrinsics: Floats, pose: Floats, size: tuple[int, ...]) -> "Rays":
        placed = box.place(pose)
        return cls(placed[:3, 3].copy(), unprojection(intrinsics, placed), pixel_grid(tuple(size)))

    @property
    def number(self) -> int:
        return self.pixels.shape[1]

    def directions(self) -> Floats:
        return normalised(self.unprojection @ self.pixels)

    def pick(self, which: slice | np.ndarray) -> "Rays":
        return self._replace(pixels=np.ascontiguousarray(self.pixels[:, which]))


class Measurements(NamedTuple):
    """What a camera measures. Points and normals are in world coordinates."""

    rgb: Tensor  # [H, W, 3]
    depth: Tensor  # [H, W], along the ray and not divided by visibility
    visibility: Tensor  # [H, W]
    point: Tensor  # [H, W, 3]
    normal: Tensor  # [H, W, 3]
    uncertainty: Tensor  # [H, W]


def _unit(vectors: Tensor) -> Tensor:
    length = torch.linalg.vector_norm(vectors, dim=0)
    return vectors / length.clamp_min(1e-6) * (length > 1e-6)


def sample(fields: Tensor, scene: Scene, rays: Rays) -> tuple[Tensor, Tensor, Tensor]:
    """March through fields [1 + C, Z, Y, X], of which the first is the logit.

    Returns each sample's weight [R, S], its distance [R, S] and the other fields there [C, R, S].
    Sample j has weight a_j * prod_{i<j}(1 - a_i), where a = 1 - exp(-softplus(logit) * step).
    """
    line, corners = (rays.origin, rays.directions()), (scene.box.low, scene.box.high)
    origin, direction, low, high, near, far = (
        torch.as_tensor(array).to(fields)
        for array in (*line, *corners, *clip_rays(*line, *corners))
    )
    step = ((far - near) / scene.samples)[:, None]
    distance = near[:, None] + step * (torch.arange(scene.samples).to(fields) + 0.5)
    scale = 2 / (high - low)
    where = (origin - low) * scale - 1 + (direction.T * scale)[:, None] * distance[..., None]
    values = F.grid_sample(fields[None], where[None, None], align_corners=False)[0, :, 0]
    passed = torch.exp(-F.softplus(values[0]) * step)
    reached = F.pad(passed[:, :-1] + 1e-10, (1, 0), value=1.0).cumprod(1)
    return (1 - passed) * reached, distance, values[1:]


def composite(scene: Scene, rays: Rays) -> tuple[Tensor, Tensor]:
    """Colour [3, R] and depth [R] alone, in one lookup."""
    weight, distance, colour = sample(scene.radiance(), scene, rays)
    return (weight * colour).sum(-1), (weight * distance).sum(-1)


def render(
    scene: Scene, intrinsics: Floats, pose: Floats, size: tuple[int, int], chunk: int = CHUNK
) -> Measurements:
    """All six measurements of a camera with an image of (H, W), differentiable in the fields."""
    rays = Rays.cast(scene.box, intrinsics, pose, size)
    fields = torch.cat([scene.radiance(), scene.normals(), scene.log_variance[None]])
    parts = []
    for start in range(0, rays.number, chunk):
        weight, distance, values = sample(fields, scene, rays.pick(slice(start, start + chunk)))
        others = torch.stack([values[6].exp(), distance, torch.ones_like(distance)])
        parts.append((weight * torch.cat([values[:6], others])).sum(-1))
    rgb, normal, uncertainty, depth, visibility = torch.cat(parts, 1).split([3, 3, 1, 1, 1])
    to_world, origin, direction = (
        torch.as_tensor(array).to(fields)
        for array in (np.linalg.inv(scene.box.from_world), rays.origin, rays.directions())
    )
    point = transform(to_world, origin[:, None] + direction * depth)
    normal = to_world[:3, :3] @ _unit(normal)
    images = (rgb, depth, visibility, point, normal, uncertainty)
    return Measurements(*(image.T.reshape(*size, -1).squeeze(-1) for image in images))
