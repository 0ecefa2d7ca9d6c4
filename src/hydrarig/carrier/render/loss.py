"""The rendering loss, by the fused kernel on a CPU and by the torch renderer elsewhere."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hydrarig.carrier.geometry import Floats
from hydrarig.carrier.render.march import BLOCK, march
from hydrarig.carrier.render.volume import Rays, Scene, composite
from hydrarig.frames import Frames

# Below this many samples the torch renderer takes milliseconds: not worth compiling for.
FUSE_FROM = 2**15


class Loss(NamedTuple):
    total: Tensor
    terms: dict[str, float]


def target_of(frames: Frames, index: int) -> Floats:
    """One frame's colour in [0, 1] and depth, [4, H * W]."""
    target = np.empty((4, frames.depth[index].size), np.float32)
    np.divide(frames.rgb[index].reshape(-1, 3).T, np.float32(255), out=target[:3])
    target[3] = frames.depth[index].ravel()
    return target


def errors(rgb: Tensor, depth: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Mean sqrt(error^2 + 1e-6) of colour [3, R]; mean |error| / truth of the valid depths [R]."""
    valid = target[3] > 0
    relative = (depth - target[3]).abs() / target[3].clamp_min(1e-3)
    colour = ((rgb - target[:3]).square() + 1e-6).sqrt().mean()
    return colour, (relative * valid).sum() / valid.sum().clamp_min(1)


def torch_loss(scene: Scene, rays: Rays, target: Floats) -> Loss:
    rgb, depth = errors(*composite(scene, rays), torch.as_tensor(target).to(scene.logit))
    return Loss(rgb + depth, {"rgb": rgb.item(), "depth": depth.item()})


def fused_loss(scene: Scene, rays: Rays, target: Floats) -> Loss:
    volume = _bordered(scene)
    _, gradient, (rgb, depth) = _march(volume, scene, rays, target)
    # Zero in value, with the kernel's gradient; NaN if the volume is not finite.
    link = torch.dot((volume - volume.detach()).view(-1), torch.from_numpy(gradient).view(-1))
    return Loss(link + (rgb + depth), {"rgb": rgb, "depth": depth})


def rendering_loss(scene: Scene, rays: Rays, target: Floats) -> Loss:
    """Colour error plus relative depth error against a target [4, R]."""
    return (fused_loss if _fuses(scene, rays) else torch_loss)(scene, rays, target)


@torch.no_grad()
def colour_and_depth(
    scene: Scene, intrinsics: Floats, pose: Floats, size: tuple[int, ...]
) -> Floats:
    """An image [4, H * W] by the fastest route, without gradients."""
    rays = Rays.cast(scene.box, intrinsics, pose, size)
    if _fuses(scene, rays):
        return _march(_bordered(scene), scene, rays, np.empty((4, 0), np.float32))[0]
    rgb, depth = composite(scene, rays)
    return torch.cat([rgb, depth[None]]).cpu().numpy()


def _fuses(scene: Scene, rays: Rays) -> bool:
    native = scene.logit.is_cpu and scene.logit.dtype == torch.float32
    return native and rays.number * scene.samples >= FUSE_FROM


def _bordered(scene: Scene) -> Tensor:
    return F.pad(scene.radiance().permute(1, 2, 3, 0), (0, 0, 1, 1, 1, 1, 1, 1)).contiguous()


def _march(
    volume: Tensor, scene: Scene, rays: Rays, target: Floats
) -> tuple[Floats, Floats, list[float]]:
    """The image, the gradient with respect to the volume, and the loss's two terms."""
    field, density = volume.detach().numpy(), 1 / scene.box.spacing
    origin = (rays.origin - scene.box.low) * density + 0.5
    camera = np.column_stack([rays.unprojection, origin, density]).astype(np.float32, order="C")
    counts = 3 * rays.number, max(np.count_nonzero(target[3] > 0), 1)
    scales = np.reciprocal(np.array(counts, np.float32))
    image, gradient = np.empty((4, rays.number), np.float32), np.zeros_like(field)
    sums, target = np.zeros((2, BLOCK), np.float32), np.ascontiguousarray(target)
    march(field, camera, rays.pixels, scene.samples, target, scales, image, gradient, sums)
    return image, gradient, sums.sum(1, float).tolist()
