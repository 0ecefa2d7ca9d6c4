"""Two ways to sum up a carrier's volume in a few numbers.

Both take features [B, N, C] of N voxels, and the voxels' world positions [B, N, 3].
"""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor, nn

from hydrarig.carrier.deploy import SceneVolume
from hydrarig.policy.layers import Standardise, mlp
from hydrarig.policy.observation import Floats

CANDIDATES, LANDMARKS = 96, 4
NEIGHBOURS = 128  # voxels round the peak that place a goal exactly
SHAPE_MAPS = 4
BINS = 32


def voxels(scenes: list[SceneVolume]) -> tuple[Tensor, Tensor]:
    """Both lie channel by channel in memory, where sums over so few channels are fastest."""
    features = torch.stack([scene.features.flatten(1) for scene in scenes])
    return features.mT, torch.stack([scene.points.flatten(0, 2).T for scene in scenes]).mT


class Landmarks(nn.Module):
    """The world positions of whatever, in a scene, foretells how its demonstration ends.

    Each candidate is a spatial soft-argmax (Levine et al., 2016) along a random direction of the
    whitened features, which finds things of an unusual look. Regression then keeps the few that
    matter, perhaps none. Gradient descent on the directions would collapse: a small object is too
    little of a volume to draw a gradient.
    """

    size = 3 * LANDMARKS
    directions: Tensor
    kept: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.places = Standardise(self.size)
        self.register_buffer("directions", torch.zeros(LANDMARKS, channels))
        self.register_buffer("kept", torch.zeros(LANDMARKS))

    def fit(
        self,
        scenes: Callable[[range], Iterable[SceneVolume]],
        starts: Floats,
        outcomes: Floats,
        rng: np.random.Generator,
    ) -> Tensor:
        """Keep what tells more of `outcomes` [E, K] than the first states [E, S] do; return
        what `forward` then says of each of the E scenes."""
        sample = voxels(list(scenes(range(min(8, len(outcomes))))))[0].flatten(0, 1)
        variance, axes = torch.linalg.eigh(torch.atleast_2d(sample.T.double().cov()))
        whiten = axes / (variance + 1e-6 * variance.max() + 1e-12).sqrt()
        draws = torch.from_numpy(rng.normal(size=(CANDIDATES, len(axes))))
        directions = (draws.to(whiten) @ whiten.T).float()
        places = torch.cat(
            [_soft_argmax(directions, *voxels([scene])) for scene in scenes(range(len(outcomes)))]
        )
        chosen = _foretelling(places.double().cpu().numpy(), starts, outcomes)
        self.kept[: len(chosen)] = 1
        chosen += [0] * (LANDMARKS - len(chosen))
        self.directions.copy_(directions[chosen])
        self.places.fit(places[:, chosen].flatten(1))
        return self._percept(places[:, chosen])

    def forward(self, features: Tensor, points: Tensor) -> Tensor:
        return self._percept(_soft_argmax(self.directions, features, points))

    def _percept(self, places: Tensor) -> Tensor:
        return self.places(places.flatten(1)) * self.kept.repeat_interleave(3)


def _soft_argmax(directions: Tensor, features: Tensor, points: Tensor) -> Tensor:
    """For directions [K, C], the centre [B, K, 3] of the voxels that lie furthest along each."""
    heat = directions @ features.mT
    halfway = (heat.amax(-1, keepdim=True) + heat.mean(-1, keepdim=True)) / 2
    weights = heat.sub_(halfway).relu_().square_()
    return weights @ points / weights.sum(-1, keepdim=True).clamp(min=1e-12)


def _foretelling(places: Floats, starts: Floats, outcomes: Floats) -> list[int]:
    """Forward selection among places [E, K, 3], by the likelihood ratio of linear regressions."""
    count, candidates, _ = places.shape
    outcomes = outcomes[:, np.ptp(outcomes, axis=0) > 1e-6].astype(np.float64)
    # What the luckiest pair of a useless candidate and an outcome gains, with room to spare.
    chance = np.log(candidates * max(outcomes.shape[1], 1)) + 6

    def misfit(which: list[int]) -> Floats:
        inputs = np.column_stack([np.ones(count), starts, places[:, which].reshape(count, -1)])
        left = outcomes - inputs @ np.linalg.lstsq(inputs, outcomes)[0]
        # The floor keeps a second landmark from being chosen just to polish the first.
        return np.log(left.var(axis=0) + 0.02 * outcomes.var(axis=0))

    chosen: list[int] = []
    while (
        len(chosen) < LANDMARKS and (freedom := count - starts.shape[1] - 3 * len(chosen) - 4) > 0
    ):
        ratios = freedom / 2 * (misfit(chosen) - [misfit([*chosen, k]) for k in range(candidates)])
        gains = (ratios - chance).clip(0).sum(axis=1)
        if not gains.any():
            break
        chosen.append(int(gains.argmax()))
    return chosen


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

    def nearness(self, points: Tensor, goals: Tensor) -> Tensor:
        """How well each voxel would do as its scene's goal, in (0, 1]; [B, N]."""
        distance = ((points - goals[:, None, :3]) * (self.varies / self.voxel)).square().sum(-1)
        return (-distance.clamp(max=60) / 2).exp()

    def loss(self, features: Tensor, points: Tensor, goals: Tensor, nearness: Tensor) -> Tensor:
        heat, point, logits = self._look(features, points)
        scale = self.varies / self.voxel
        # The floor stops scenes that cannot show their goal from blurring the map.
        likelihood = (heat.softmax(-1) * nearness).sum(-1) + 0.01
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
        distance = (points - peak).square().sum(-1)
        near = distance.topk(min(NEIGHBOURS, heat.shape[1]), largest=False, sorted=False).indices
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
