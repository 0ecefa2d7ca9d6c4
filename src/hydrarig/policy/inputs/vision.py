"""A camera image as a few points of interest."""

import torch
from torch import Tensor, nn

POINTS = 32


class SpatialSoftmax(nn.Module):
    """Maps [B, C, H, W] to the expected places [B, 2 * POINTS], in (-1, 1), of learned heat maps
    (Levine et al., 2016). So narrow a summary holds little but where things are."""

    size = 2 * POINTS

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.heat = nn.Conv2d(channels, POINTS, 1)

    def forward(self, maps: Tensor) -> Tensor:
        heat = self.heat(maps).float()
        axes = [torch.linspace(-1, 1, side, device=heat.device) for side in heat.shape[2:]]
        with torch.autocast(heat.device.type, enabled=False):
            return (heat.flatten(2).softmax(-1) @ torch.cartesian_prod(*axes)).flatten(1)


class SmallCamera(nn.Module):
    """Three convolutions, trained with the policy, on images [B, 3, H, W] from 0 to 1."""

    size = SpatialSoftmax.size

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for shape in ((3, 24, 4, 4, 0), (24, 48, 3, 2, 1), (48, 48, 3, 1, 1)):
            layers += [nn.Conv2d(*shape, bias=False), nn.BatchNorm2d(shape[1]), nn.ReLU()]
        self.net = nn.Sequential(*layers, SpatialSoftmax(48))

    def forward(self, images: Tensor) -> Tensor:
        return self.net(images)
