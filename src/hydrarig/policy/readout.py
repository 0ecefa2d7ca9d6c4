"""Two ways to sum up a carrier's volume in a few numbers.

Both take features [B, N, C] of N voxels, and the voxels' world positions [B, N, 3].
"""

import torch
from torch import Tensor, nn

from hydrarig.carrier.deploy import SceneVolume
from hydrarig.policy.layers import Standardise, mlp

NEIGHBOURS = 128  # voxels round the peak that place a goal exactly
SHAPE_MAPS = 4
BINS = 32


def voxels(scenes: list[SceneVolume]) -> tuple[Tensor, Tensor]:
    """Both lie channel by channel in memory, where sums over so few channels are fastest."""
    features = torch.stack([scene.features.flatten(1) for scene in scenes])
    return features.mT, torch.stack([scene.points.flatten(0, 2).T for scene in scenes]).mT


class Keypoints(nn.Module):
    """Spatial soft-argmax (Levine et al., 2016), learned end to end from the actions."""

    def __init__(self, channels: int, count: int = 4) -> None:
        super().__init__()
        self.size = 3 * count
        self.features, self.points = Standardise(channels), Standardise(3)
        self.heat = nn.Linear(channels, count, bias=False)
        # Even attention says the same of every scene, so a useless scene starts out ignored.
        nn.init.normal_(self.heat.weight, std=0.01)

    def fit(self, features: Tensor, points: Tensor) -> None:
        self.features.fit(features)
        self.points.fit(points)

    def forward(self, features: Tensor, points: Tensor) -> Tensor:
        weights = ((self.heat.weight / self.features.spread) @ features.mT).softmax(-1)
        return self.points(weights @ points).flatten(1)


class GoalFinder(nn.Module):
    """Predicts where a demonstration in this scene would end: a world point, then G - 3 more
    numbers (a grasp angle, say) from the shape of what stands there.

    A heat map picks one voxel, and a soft-argmax round it gives the point. Taking the mode and
    not the mean keeps the answer exact in scenes that show it, however many others do not.
    """

    voxel: Tensor
    varies: Tensor
    mean_point: Tensor
    levels: Tensor

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.features = Standardise(channels)
        self.heat = nn.Parameter(torch.zeros(channels))
        self.maps = mlp(channels, 16, 1 + SHAPE_MAPS)
        self.offset = nn.Parameter(torch.zeros(3))
        self.shape = mlp(12 * SHAPE_MAPS, 64, 64, BINS * (size - 3)) if size > 3 else None
        self.register_buffer("voxel", torch.ones(()))
        self.register_buffer("varies", torch.ones(3))
        self.register_buffer("mean_point", torch.zeros(3))
        self.register_buffer("levels", torch.zeros(size - 3, BINS))

    def fit(self, features: Tensor, points: Tensor, goals: Tensor) -> None:
        self.features.fit(features[:32])
        self.voxel.copy_((points[0, 1:] - points[0, 0]).norm(dim=-1).min())
        # An axis on which every demonstration ends alike, such as a hover height, says nothing
        # of where to look.
        self.varies.copy_(goals[:, :3].std(dim=0, correction=0) > self.voxel / 2)
        self.mean_point.copy_(goals[:, :3].mean(dim=0))
        low, high = goals[:, 3:].T[..., None].aminmax(dim=1)
        self.levels.copy_(low + (high - low) * torch.linspace(0, 1, BINS, device=goals.device))

    def forward(self, features: Tensor, points: Tensor) -> Tensor:
        _, point, logits = self._look(features, points)
        near_mode = (torch.arange(BINS, device=logits.device) - logits.argmax(-1, True)).abs() <= 3
        rest = (logits.where(near_mode, -torch.inf).softmax(-1) * self.levels).sum(-1)
        return torch.cat([torch.lerp(self.mean_point, point, self.varies), rest], dim=1)

    def loss(self, features: Tensor, points: Tensor, goals: Tensor) -> Tensor:
        heat, point, logits = self._look(features, points)
        scale = self.varies / self.voxel
        distance = ((points - goals[:, None, :3]) * scale).square().sum(-1)
        # The floor stops scenes that cannot show their goal from blurring the map.
        likelihood = (heat.softmax(-1) * (-distance.clamp(max=60) / 2).exp()).sum(-1) + 0.01
        miss = ((point - goals[:, :3]) * scale).norm(dim=-1)
        spacing = (self.levels[:, 1:2] - self.levels[:, :1]).clamp(min=1e-6)
        labels = (-((goals[:, 3:, None] - self.levels) / spacing).square() / 2).softmax(-1)
        surprise = -(labels * logits.log_softmax(-1)).sum((1, 2))
        found = miss < 3
        return (miss.clamp(max=3) + found * surprise - likelihood.log()).mean()

    def _look(self, features: Tensor, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Heat [B, N], the point [B, 3], and logits [B, G - 3, BINS] over `levels`."""
        heat = (self.heat / self.features.spread) @ features.mT
        rows = torch.arange(len(heat), device=heat.device)[:, None]
        peak = points[rows, heat.argmax(-1, keepdim=True)]
        near = (points - peak).square().sum(-1).topk(NEIGHBOURS, largest=False).indices
        weights = self.maps(self.features(features[rows, near])).mT.softmax(-1)
        place = points[rows, near]
        centre = weights[:, :1] @ place
        point = centre[:, 0] + self.offset * self.voxel
        if self.shape is None:
            return heat, point, heat.new_empty(len(heat), 0, BINS)
        arm = (place - centre.detach()) / self.voxel
        powers = torch.cat([arm, (arm[..., None] * arm[..., None, :]).flatten(2)], dim=-1)
        moments = (weights[:, 1:] @ powers).flatten(1)
        return heat, point, self.shape(moments).unflatten(1, (-1, BINS))
