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

    @staticmethod
    def size(members: int, widths: Sequence[int]) -> int:
        return members * sum((a + 1) * b for a, b in itertools.pairwise(widths))

    def initialise(self, generator: torch.Generator) -> None:
        """As `torch.nn.Linear` does."""
        for weight, bias in zip(self.weights, self.biases):
            bound = 1 / math.sqrt(weight.shape[1])
            weight.uniform_(-bound, bound, generator=generator)
            bias.uniform_(-bound, bound, generator=generator)


class Pass:
    """An ensemble's forward pass at one batch size, in buffers that every call reuses.

    Fresh tensors of these sizes cost more in page faults than in products.
    """

    def __init__(self, network: Ensemble, rows: int) -> None:
        self.network = network
        first = network.weights[0]
        self.inputs = first.new_zeros(rows, first.shape[1])  # [B, in], for the caller to fill
        self.activations = [self.inputs.expand(network.members, -1, -1)]
        self.activations += [b.new_zeros(len(b), rows, b.shape[2]) for b in network.biases]
        self.outputs = self.activations[-1]  # [E, B, out]

    def __call__(self) -> Tensor:
        for weight, bias, (x, y) in zip(
            self.network.weights, self.network.biases, itertools.pairwise(self.activations)
        ):
            torch.baddbmm(bias, x, weight, out=y)
            if y is not self.outputs:
                y.relu_()
        return self.outputs


class Backward:
    """The backward pass over the first `rows` of a `Pass`.

    The weights' gradients count only the first `counted` rows, and go `into` an ensemble of the
    same shape.
    """

    def __init__(self, forward: Pass, into: Ensemble, rows: int, counted: int) -> None:
        activations = [x[:, :rows] for x in forward.activations]
        slopes = [x.new_zeros(x.shape) for x in activations[1:]]
        self.output_slope = slopes[-1]  # [E, rows, out], for the caller to fill
        self.first_slope = slopes[0]  # [E, rows, width], at the first layer's output
        # Views are made once: each would otherwise cost as much as a small product.
        self._hops = [
            (slopes[layer], weight.mT, activations[layer], slopes[layer - 1])
            for layer, weight in reversed(list(enumerate(forward.network.weights))[1:])
        ]
        self._sums = [
            (x[:, :counted].mT, slope[:, :counted], weight, bias)
            for x, slope, weight, bias in zip(activations, slopes, into.weights, into.biases)
        ]

    def __call__(self) -> None:
        for slope, weight, activation, below in self._hops:
            # With one output the product is an outer one, which BLAS does slowly.
            (torch.mul if weight.shape[1] == 1 else torch.bmm)(slope, weight, out=below)
            torch.ops.aten.threshold_backward.grad_input(below, activation, 0, grad_input=below)
        for x, slope, weight_gradient, bias_gradient in self._sums:
            torch.bmm(x, slope, out=weight_gradient)
            torch.sum(slope, 1, keepdim=True, out=bias_gradient)


def adam_step(parameters: Tensor, gradient: Tensor, moments: Tensor, step: int, lr: float) -> None:
    """Kingma and Ba's update, in place; `moments` is [2, N] and `step` counts from 1."""
    (mean, square), (beta1, beta2) = moments, ADAM_BETAS
    mean.lerp_(gradient, 1 - beta1)
    square.mul_(beta2).addcmul_(gradient, gradient, value=1 - beta2)
    correction = math.sqrt(1 - beta2**step)
    scale = square.sqrt().add_(ADAM_EPSILON * correction)
    parameters.addcdiv_(mean, scale, value=-lr * correction / (1 - beta1**step))
