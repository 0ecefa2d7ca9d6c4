"""The U-Net's layers, over channels-last volumes, [..., Z, Y, X, C]."""

import torch.nn.functional as F
from torch import Tensor, nn

from hydrarig.carrier.convolution import convolve


def pool(volume: Tensor, side: int) -> Tensor:
    """Means over cubes of side^3 voxels of [..., Z, Y, X]; faster than avg_pool3d on a CPU."""
    for axis in (-3, -2):
        volume = volume.unflatten(axis, (-1, side)).sum(axis)
    return volume.unflatten(-1, (-1, side)) @ volume.new_full((side,), side**-3)


def fold(volume: Tensor, side: int) -> Tensor:
    """Stack each cube of side^3 voxels of [B, Z, Y, X, C] into the channels of one cell."""
    b, z, y, x, _ = volume.shape
    cubes = volume.reshape(b, z // side, side, y // side, side, x // side, side, -1)
    return cubes.permute(0, 1, 3, 5, 2, 4, 6, 7).flatten(4)


def unfold(volume: Tensor, side: int) -> Tensor:
    """The inverse of `fold`."""
    b, z, y, x, _ = volume.shape
    cubes = volume.reshape(b, z, y, x, side, side, side, -1).permute(0, 1, 4, 2, 5, 3, 6, 7)
    return cubes.reshape(b, z * side, y * side, x * side, -1)


class Block(nn.Module):
    """A residual convolution that also pools over every line and plane through a cell.

    Strip pooling (Hou et al., 2020) in three dimensions: part of a wall or a table informs its
    whole plane in a single layer.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.conv = nn.Conv3d(width, width, 3)
        self.lines = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(3))
        self.planes = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(3))
        self.mix = nn.Linear(width, width)

    def forward(self, volume: Tensor) -> Tensor:
        normed = self.norm(volume)
        total = convolve(normed, self.conv)
        active = F.relu(normed).square()
        for axis in range(3):
            line = active.mean(axis - 4, keepdim=True)
            plane = line.mean((axis + 1) % 3 - 4, keepdim=True)
            strips = self.lines[axis]((line + 0.01).sqrt()) + self.planes[axis](
                (plane + 0.01).sqrt()
            )
            total = total + strips
        return volume + self.mix(F.silu(total))
