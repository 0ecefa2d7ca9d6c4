"""Small pieces that the policy's networks share."""

from itertools import pairwise

import torch
from torch import Tensor, nn


def mlp(*sizes: int) -> nn.Sequential:
    layers = [part for pair in pairwise(sizes) for part in (nn.Linear(*pair), nn.SiLU())]
    return nn.Sequential(*layers[:-1])


class Standardise(nn.Module):
    """Shifts and scales the last axis by statistics that travel with the weights."""

    mean: Tensor
    spread: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("spread", torch.ones(size))

    def fit(self, values: Tensor) -> None:
        if len(self.mean):
            spread, mean = torch.std_mean(values.flatten(0, -2), dim=0, correction=0)
            self.mean.copy_(mean)
            # A constant entry varies by rounding alone, which must not be magnified.
            self.spread.copy_(spread.where(spread > 1e-6 * (1 + mean.abs()), 1))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.spread


class ResidualMlp(nn.Module):
    """[..., inputs] to float32 [..., outputs], through blocks that normalise first."""

    def __init__(self, inputs: int, width: int, outputs: int, blocks: int) -> None:
        super().__init__()
        self.first = nn.Linear(inputs, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), mlp(width, width, width)) for _ in range(blocks)
        )
        self.last = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, outputs))

    def forward(self, values: Tensor) -> Tensor:
        values = self.first(values)
        for block in self.blocks:
            values = values + block(values)
        return self.last(values).float()
