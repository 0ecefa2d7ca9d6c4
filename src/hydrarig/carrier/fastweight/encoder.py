"""The fast-weight carrier's image encoder, evaluated only where its features are read."""

import functools

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from hydrarig.carrier.geometry import Floats

# A bilinear sample reads 2x2 features, which read 4x4 hidden ones, which read 6x6 pixels.
PATCH = 6
PATCH_COST = 32  # in pixels of a whole image that could be encoded instead


class Encoder(nn.Module):
    """Two 3x3 convolutions with zero padding, each followed by SiLU."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(3, features, 3, padding=1)
        self.second = nn.Conv2d(features, features, 3, padding=1)

    def forward(self, rgb: NDArray[np.uint8], uv: Floats, seen: NDArray[np.bool_]) -> Tensor:
        """Features [T, N, F] of images [T, H, W, 3] at uv [T, 2, N]; zero where not seen [T, N]."""
        sparse = np.count_nonzero(seen) * PATCH_COST < rgb.size // 3
        return (self.from_patches if sparse else self.from_images)(rgb, uv, seen)

    def from_images(self, rgb: NDArray[np.uint8], uv: Floats, seen: NDArray[np.bool_]) -> Tensor:
        images = self._tensor(rgb).permute(0, 3, 1, 2) / 255
        maps = F.silu(self.second(F.silu(self.first(images))))
        size = np.array(rgb.shape[2:0:-1], np.float32)[:, None]
        where = self._tensor(np.where(seen[:, None], (2 * uv + 1) / size - 1, -4))
        values = F.grid_sample(maps, where.transpose(1, 2)[:, None], align_corners=False)
        return values[:, :, 0].transpose(1, 2)

    def from_patches(self, rgb: NDArray[np.uint8], uv: Floats, seen: NDArray[np.bool_]) -> Tensor:
        _, height, width, _ = rgb.shape
        frame, point = np.nonzero(seen)
        fraction, corner = np.modf(uv[frame, :, point])
        cols, rows = corner.astype(np.intp).T[..., None] + np.arange(PATCH) - 2
        inside = ((rows >= 0) & (rows < height))[..., None] & ((cols >= 0) & (cols < width))[
            :, None
        ]
        index = (frame[:, None] * height + rows)[..., None] * width + cols[:, None]
        pixels = rgb.reshape(-1, 3).take(index, axis=0, mode="clip")
        mask = self._tensor(inside[..., None])
        hidden = _convolve(self._tensor(pixels) * (mask / 255), self.first) * mask[:, 1:-1, 1:-1]
        across, down = np.stack([1 - fraction.T, fraction.T], -1)
        shares = self._tensor(down[:, :, None, None] * across[:, None, :, None])
        values = (_convolve(hidden, self.second) * shares).sum((1, 2))
        slots = torch.as_tensor(np.flatnonzero(seen), device=values.device)
        dense = values.new_zeros(seen.size, values.shape[1]).index_copy_(0, slots, values)
        return dense.unflatten(0, seen.shape)

    def _tensor(self, array: NDArray) -> Tensor:
        return torch.from_numpy(array.astype(np.float32)).to(self.first.weight)


def _convolve(patches: Tensor, conv: nn.Conv2d) -> Tensor:
    """SiLU of an unpadded convolution of [P, n, n, C], as one product with a Toeplitz matrix.

    P changes at every step, and torch would prepare a new convolution for each.
    """
    count, side, _, channels = patches.shape
    taps = _taps(side).to(patches) @ conv.weight.flatten(2).permute(2, 1, 0).flatten(1)
    matrix = taps.unflatten(2, (channels, -1)).transpose(1, 2).flatten(2).flatten(0, 1)
    product = (patches.flatten(1) @ matrix).view(count, side - 2, side - 2, conv.out_channels)
    return F.silu(product + conv.bias)


@functools.cache
def _taps(side: int) -> Tensor:
    """[input pixel, output pixel, tap]: 1 where that tap of the kernel joins the two."""
    line = np.stack([np.eye(side, side - 2, -tap, np.float32) for tap in range(3)], -1)
    return torch.from_numpy(np.kron(line, line))
