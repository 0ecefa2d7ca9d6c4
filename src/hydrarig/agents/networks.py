"""Perceptrons with a hand-written backward pass, and Adam, over one flat parameter vector.

At SAC's sizes, autograd's bookkeeping and per-tensor optimisers cost more than the arithmetic.
"""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor

ADAM_BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-8


class Ensemble:
    """E ReLU perceptrons of one shape, whose weights are views into `flat`."""

    def __init__(self, flat: Tensor, members: int, widths: Sequence[int]) -> None:
        self.members = members
        self.weights: list[Tensor] = []  # each [E, in, out]
        self.biases: list[Tensor] = []  # each [E, 1, out]
        for fan_in, fan_out in itertools.pairwise(widths):
            for views, rows in ((self.weights, fan_in), (self.biases, 1)):
                count = members * rows * fan_out
                views.append(flat[:count].view(members, rows, fan_out))
                flat = flat[count:]
        self._transposed = [weight.mT for weight in self.weights]

    @staticmethod
    def size(members: int, widths: Sequence[int]) -> int:
        return members * sum((a + 1) * b for a, b in itertools.pairwise(widths))

    def initialise(self, generator: torch.Generator) -> None:
        """As `torch.nn.Linear` does."""
        for weight, bias in zip(self.weights, self.biases):
            bound = 1 / math.sqrt(weight.shape[1])
            weight.uniform_(-bound, bound, generator=generator)
            bias.uniform_(-bound, bound, generator=generator)

    def forward(self, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Outputs [E, B, out] for `inputs` [B, in], and each layer's input, for `backward`."""
        x, trace = inputs.expand(self.members, -1, -1), []
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases)):
            trace.append(x.relu_() if layer else x)
            x = torch.baddbmm(bias, x, weight)
        return x, trace

    def backward(self, slope: Tensor, trace: list[Tensor], into: "Ensemble", rows: int) -> Tensor:
        """Carry `slope` [E, B, out] back to the first layer's output [E, B, width].

        The weights' gradients, which count only the first `rows` of the batch, go `into` an
        ensemble of the same shape.
        """
        for layer in reversed(range(len(trace))):
            counted = slope[:, :rows]
            torch.bmm(trace[layer][:, :rows].mT, counted, out=into.weights[layer])
            torch.sum(counted, 1, keepdim=True, out=into.biases[layer])
            if layer:
                slope = torch.bmm(slope, self._transposed[layer])
                _relu_backward(slope, trace[layer], 0, grad_input=slope)
        return slope


_relu_backward = torch.ops.aten.threshold_backward.grad_input


def adam_step(parameters: Tensor, gradient: Tensor, moments: Tensor, step: int, lr: float) -> None:
    """Kingma and Ba's update, in place; `moments` is [2, N] and `step` counts from 1."""
    (mean, square), (beta1, beta2) = moments, ADAM_BETAS
    mean.lerp_(gradient, 1 - beta1)
    square.mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
    correction = math.sqrt(1 - beta2**step)
    scale = square.sqrt().add_(ADAM_EPSILON * correction)
    parameters.addcdiv_(mean, scale, value=-lr * correction / (1 - beta1**step))
