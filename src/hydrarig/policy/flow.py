"""Flow matching (Lipman et al., 2023): a velocity field that carries noise to a chunk."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hydrarig.policy.continuous import ContinuousPolicy
from hydrarig.policy.layers import ResidualMlp
from hydrarig.policy.observation import Batch, Floats, Observation

FREQUENCIES = 4  # with which the time is encoded
DRAWS_PER_IMAGE = 2  # an image costs far more to encode than a second draw of noise does


class Flow(ContinuousPolicy):
    """Acts by `flow_steps` Euler steps, from noise whose deviation is `temperature`."""

    def __init__(
        self, *, blocks: int = 3, flow_steps: int = 8, temperature: float = 0.5, **given: Any
    ) -> None:
        super().__init__(**given)
        if flow_steps < 1 or temperature < 0:
            raise ValueError(
                "policy.model.flow_steps must be at least 1 and temperature at least 0, "
                f"got {flow_steps} and {temperature}"
            )
        self.flow_steps, self.temperature = flow_steps, temperature
        inputs = self.encoder.size + self.cells + 2 * FREQUENCIES
        self.net = ResidualMlp(inputs, self.settings.width, self.cells, blocks)
        # Noise fills every cell, and need not squeeze through the network to be taken out.
        self.bypass = nn.Linear(2 * FREQUENCIES, self.cells)

    def velocity(self, features: Tensor, chunk: Tensor, time: Tensor) -> Tensor:
        """[B, cells], at `chunk` [B, cells] and `time` [B, 1] from 0 (noise) to 1 (data)."""
        angles = time * math.pi / 2 * 2 ** torch.arange(FREQUENCIES, device=time.device)
        clock = torch.cat([angles.sin(), angles.cos()], 1)
        return self.net(torch.cat([features, chunk, clock], 1)) + self.bypass(clock) * chunk

    def loss(self, batch: Batch) -> Tensor:
        parts = self.encoder(batch.observation), *self.targets(batch)
        draws = DRAWS_PER_IMAGE if self.spec.cameras else 1
        features, targets, happened = (part.repeat(draws, 1) for part in parts)
        noise, time = torch.randn_like(targets), torch.rand_like(targets[:, :1])
        velocity = self.velocity(features, noise.lerp(targets, time), time)
        return ((velocity - (targets - noise)).square() * happened).mean()

    @torch.no_grad()
    def predict(self, observation: Observation) -> Floats:
        features = self.encoder(observation)
        noise = [rng.normal(0, self.temperature, self.cells) for rng in observation.generators()]
        chunk = self.tensor(np.array(noise))
        for step in range(self.flow_steps):
            time = chunk.new_full((len(chunk), 1), step / self.flow_steps)
            chunk += self.velocity(features, chunk, time) / self.flow_steps
        return self.actions(observation, chunk)
