"""A chunk regressed under the absolute error, which gives the median of what was demonstrated."""

from typing import Any

import torch
from torch import Tensor

from hydrarig.policy.continuous import ContinuousPolicy
from hydrarig.policy.layers import ResidualMlp
from hydrarig.policy.observation import Batch, Floats, Observation


class Regression(ContinuousPolicy):
    def __init__(self, *, blocks: int = 3, **given: Any) -> None:
        super().__init__(**given)
        self.net = ResidualMlp(self.encoder.size, self.settings.width, self.cells, blocks)

    def loss(self, batch: Batch) -> Tensor:
        targets, happened = self.targets(batch)
        return ((self.net(self.encoder(batch.observation)) - targets).abs() * happened).mean()

    @torch.no_grad()
    def predict(self, observation: Observation) -> Floats:
        return self.actions(observation, self.net(self.encoder(observation)))
