"""Soft actor-critic (Haarnoja et al., 2018) with n-step returns and a learned temperature."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hydrarig import ranges
from hydrarig.agents.networks import Backward, Ensemble, Pass
from hydrarig.agents.replay import Replay, Sequences
from hydrarig.envs.base import EnvSpec, Vector
from hydrarig.training.adam import Adam

CRITICS = 2
LOG_STD_RANGE = (-20.0, 2.0)
SQUASH_EPSILON = 1e-6


@dataclass(frozen=True, kw_only=True)
class SacSettings:
    hidden: tuple[int, ...] = (256, 256)
    batch: int = 256
    lr: float = 3e-4
    gamma: float = 0.99
    tau: float = 0.005
    n_step: int = 1
    temperature: float = 1.0  # at the start

    def __post_init__(self) -> None:
        if not self.hidden or min(self.hidden) < 1:
            raise ValueError(f"hidden must list positive widths, got {list(self.hidden)}")
        ranges.positive(self, "batch", "lr", "n_step", "temperature")
        for name in ("gamma", "tau"):
            if not 0 < (value := getattr(self, name)) <= 1:
                raise ValueError(f"{name} must be above 0 and at most 1, got {value}")


class Sac:
    """The actor, critics and temperature share one vector, and take one Adam step together."""

    def __init__(
        self, *, spec: EnvSpec, seed: int, device: str, settings: SacSettings | None = None
    ) -> None:
        self.settings = settings = settings or SacSettings()
        self._device = torch.device(device)
        self._middle = (spec.action_high + spec.action_low) / 2
        self._half_range = np.maximum((spec.action_high - spec.action_low) / 2, 1e-12)
        self._generator = torch.Generator(self._device).manual_seed(seed)
        (observed,), (controlled,) = spec.observation_shape, spec.action_shape
        actor = (1, (observed, *settings.hidden, 2 * controlled))
        critics = (CRITICS, (observed + controlled, *settings.hidden, 1))
        sizes = [Ensemble.size(*critics), Ensemble.size(*actor), 1]

        self.parameters = torch.zeros(sum(sizes), device=device)
        self._critic_vector, actor_vector, self.log_temperature = self.parameters.split(sizes)
        self.critics = Ensemble(self._critic_vector, *critics)
        self.policy = Ensemble(actor_vector, *actor)
        self.critics.initialise(self._generator)
        self.policy.initialise(self._generator)
        self.log_temperature.fill_(math.log(settings.temperature))
        self._target_vector = self._critic_vector.clone()
        self.targets = Ensemble(self._target_vector, *critics)

        self.gradient = torch.zeros_like(self.parameters)
        critic_gradient, actor_gradient, self._temperature_gradient = self.gradient.split(sizes)
        self.parameters.grad = self.gradient
        self._optimizer = Adam([self.parameters])
        self._half = torch.tensor(0.5, device=device)
        self._action_weights = self.critics.weights[0][:, observed:]  # [E, A, width]

        # One pass of the actor serves s and s'; one of the critics serves the actions taken and
        # those that the actor proposes.
        size = settings.batch
        self._acting_pass = Pass(self.policy, 1)
        self._actor_pass = Pass(self.policy, 2 * size)
        self._critic_pass = Pass(self.critics, 2 * size)
        self._target_pass = Pass(self.targets, size)
        self._actor_backward = Backward(
            self._actor_pass, Ensemble(actor_gradient, *actor), size, size
        )
        self._critic_backward = Backward(
            self._critic_pass, Ensemble(critic_gradient, *critics), 2 * size, size
        )

        self.actor = nn.Module()
        for layer, (weight, bias) in enumerate(zip(self.policy.weights, self.policy.biases)):
            self.actor.register_buffer(f"weight{layer}", weight[0])
            self.actor.register_buffer(f"bias{layer}", bias[0, 0])

    @torch.inference_mode()
    def act(self, observation: Vector, explore: bool) -> Vector:
        self._acting_pass.inputs.copy_(torch.from_numpy(observation))
        mean, log_std = self._acting_pass().view(2, -1)
        if explore:
            mean = mean.addcmul(log_std.clamp(*LOG_STD_RANGE).exp_(), self._noise(mean.shape))
        return self._middle + self._half_range * np.tanh(mean.cpu().numpy())

    @torch.inference_mode()
    def update(self, replay: Replay) -> dict[str, Tensor]:
        settings = self.settings
        batch = replay.sample(settings.batch, settings.n_step)
        noise = self._noise((len(self._middle), 2 * settings.batch)).T  # stored as the means are
        report = self.differentiate(batch, noise)
        self._optimizer.step(settings.lr)
        self._target_vector.lerp_(self._critic_vector, settings.tau)
        return report

    def differentiate(self, batch: Sequences, noise: Tensor) -> dict[str, Tensor]:
        """Fill `gradient`, given `noise` [2B, A] for the first and then the last observations.

        With a ~ policy(s), a' ~ policy(s'), temperature t and n-step reward R, the losses are
          critics      sum over i of (Q_i(s, taken) - y)^2 / 2,
                       y = R + gamma^n (min Q_target(s', a') - t log p(a'))
          actor        t log p(a) - min Q(s, a)
          temperature  -log t (log p(a) - A)
        each averaged over the batch and differentiated by its own parameters alone.
        """
        size, width = len(batch.rewards), noise.shape[1]
        observations, replayed, rewards, bootstrap = self._transitions(batch)
        temperature = self.log_temperature.exp()

        self._actor_pass.inputs.copy_(observations)
        mean, raw_log_std = self._actor_pass()[0].chunk(2, dim=1)
        log_std = raw_log_std.clamp(*LOG_STD_RANGE)
        spread = log_std.exp().mul_(noise)
        actions = (mean + spread).tanh_()
        squash = 1 - actions * actions
        padded = squash + SQUASH_EPSILON
        entropy = padded.log().add_(log_std).addcmul_(noise, noise, value=0.5).sum(1)
        entropy += width * math.log(2 * math.pi) / 2
        current, following = torch.cat([observations, actions], dim=1).chunk(2)

        self._target_pass.inputs.copy_(following)
        next_value = self._target_pass().amin(0).view(size).addcmul_(temperature, entropy[size:])
        target = rewards.addcmul(bootstrap, next_value)

        torch.cat([replayed, current], out=self._critic_pass.inputs)
        q_taken, q_actor = self._critic_pass().view(CRITICS, 2, size).unbind(1)
        error = q_taken - target
        lowest = q_actor.flip(0).sub_(q_actor).heaviside_(self._half)  # a tie is shared
        grad = self._critic_backward.output_grad.view(CRITICS, -1)
        torch.cat([error, lowest.neg_()], dim=1, out=grad).mul_(1 / size)
        self._critic_backward()
        input_grad = self._critic_backward.first_grad[:, size:].mT
        action_grad = torch.bmm(self._action_weights, input_grad).sum(0).T

        weight = temperature / size
        mean_grad = action_grad.addcdiv_(actions[:size] * weight, padded[:size], value=2)
        mean_grad *= squash[:size]
        unclamped = (log_std == raw_log_std)[:size]
        log_std_grad = (mean_grad * spread[:size]).sub_(weight).mul_(unclamped)
        torch.cat([mean_grad.T, log_std_grad.T], out=self._actor_backward.output_grad[0].T)
        self._actor_backward()

        mean_entropy = entropy[:size].mean(0, keepdim=True)
        torch.add(mean_entropy, width, out=self._temperature_gradient)
        return {
            "critic_loss": error.square_().mean(),
            "entropy": mean_entropy,
            "temperature": temperature,
        }

    def _transitions(self, batch: Sequences) -> list[Tensor]:
        """s then s' [2B, S], s beside the action in [-1, 1], R [B], and the weight of s' [B]."""
        rewards, bootstrap = np.float32(0), np.float32(1)
        decays = np.where(batch.valid, self.settings.gamma * batch.discounts, 1)
        for reward, decay in zip(batch.rewards.T, decays.T):
            rewards, bootstrap = rewards + bootstrap * reward, bootstrap * decay
        observations = np.concatenate([batch.observations[:, 0], batch.observations[:, -1]])
        taken = (batch.actions[:, 0] - self._middle) / self._half_range
        replayed = np.concatenate([batch.observations[:, 0], taken], axis=1)
        arrays = (observations, replayed, rewards, bootstrap)
        return [torch.from_numpy(array).to(self._device) for array in arrays]

    def _noise(self, shape: tuple[int, ...]) -> Tensor:
        return torch.randn(shape, generator=self._generator, device=self._device)

    def state_dict(self) -> dict[str, Any]:
        return {
            "parameters": self.parameters,
            "targets": self._target_vector,
            "optimizer": self._optimizer.state_dict(),
            "generator": self._generator.get_state(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.parameters.copy_(state["parameters"])
        self._target_vector.copy_(state["targets"])
        self._optimizer.load_state_dict(state["optimizer"])
        self._generator.set_state(state["generator"].cpu())
