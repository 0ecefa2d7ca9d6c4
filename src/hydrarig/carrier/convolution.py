"""The 3D convolution of both carriers, over channels-last volumes."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LARGE = 2**18  # values in one volume


def convolve(volume: Tensor, conv: nn.Conv3d) -> Tensor:
    """A zero-padded 3x3x3 convolution of [B, Z, Y, X, C].

    On a CPU, torch's own is several times slower for a single small volume than 2D convolutions
    over stacked slices.
    """
    if volume.shape[1:].numel() >= LARGE:
        return F.conv3d(volume.movedim(-1, 1), conv.weight, conv.bias, padding=1).movedim(1, -1)
    depth = volume.shape[-4]
    padded = F.pad(volume, (0, 0, 0, 0, 0, 0, 1, 1))
    stacked = torch.cat([padded.narrow(-4, shift, depth) for shift in range(3)], -1)
    weight = conv.weight.transpose(1, 2).flatten(1, 2)
    slices = F.conv2d(stacked.flatten(0, -4).permute(0, 3, 1, 2), weight, conv.bias, padding=1)
    return slices.permute(0, 2, 3, 1).reshape(*volume.shape[:-1], -1)
