"""Perceptrons with a hand-written backward pass, over one flat parameter vector.

At SAC's sizes, autograd's bookkeeping and per-tensor optimisers cost more than the arithmetic.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor


def _matrices(flat: Tensor, members: int, rows: int, columns: int, narrow: bool) -> Tensor:
    """[E, rows, columns] over `flat`, stored by columns if `narrow`.

    BLAS writes a few long rows up to ten times faster than many short ones.
    """
    return flat.view(members, columns, rows).mT if narrow else flat.view(members, rows, columns)


def _product(a: Tensor, b: Tensor, out: Tensor, bias: Tensor | None = None) -> Callable[[], Tensor]:
    """A call that writes a @ b + bias into `out`, in the order in which `out` is stored."""
    if out.mT.is_contiguous():
        a, b, out, bias = b.mT, a.mT, out.mT, None if bias is None else bias.mT
    if bias is not None:
        return partial(torch.baddbmm, bias, a, b, out=out)
    return partial(torch.mul if a.shape[2] == 1 else torch.bmm, a, b, out=out)


class Ensemble:
    """E ReLU perceptrons of one shape, whose weights are views into `flat`."""

    def __init__(self, flat: Tensor, members: int, widths: Sequence[int]) -> None:
        self.members = members
        self.weights: list[Tensor] = []  # each [E, in, out]
        self.biases: list[Tensor] = []  # each [E, 1, out]
        for layer, (fan_in, fan_out) in enumerate(itertools.pairwise(widths), start=2):
            for views, rows in ((self.weights, fan_in), (self.biases, 1)):
                count = members * rows * fan_out
                views.append(_matrices(flat[:count], members, rows, fan_out, layer == len(widths)))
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


def _buffers(network: Ensemble, rows: int) -> list[Tensor]:
    """Room for each layer's output [E, rows, out]."""
    last = network.biases[-1]
    return [
        _matrices(b.new_zeros(b.numel() * rows), len(b), rows, b.shape[2], narrow=b is last)
        for b in network.biases
    ]


class Pass:
    """An ensemble's forward pass at one batch size, as a list of calls on fixed buffers.

    Fresh tensors and views would cost more than the products between them.
    """

    def __init__(self, network: Ensemble, rows: int) -> None:
        self.network = network
        first = network.weights[0]
        self.inputs = first.new_zeros(rows, first.shape[1])  # [B, in], for the caller to fill
        self.activations = [self.inputs.expand(network.members, -1, -1), *_buffers(network, rows)]
        self._calls: list[Callable[[], Tensor]] = []
        for layer, (x, y) in enumerate(itertools.pairwise(self.activations)):
            self._calls += [_product(x, network.weights[layer], y, network.biases[layer]), y.relu_]
        self._calls.pop()

    def __call__(self) -> Tensor:
        """The outputs [E, B, out]."""
        for call in self._calls:
            call()
        return self.activations[-1]


class Backward:
    """The backward pass over the first `rows` of a `Pass`.

    The weights' gradients count only the first `counted` rows, and go `into` an ensemble of the
    same shape.
    """

    def __init__(self, forward: Pass, into: Ensemble, rows: int, counted: int) -> None:
        grads = _buffers(forward.network, rows)
        self.output_grad = grads[-1]  # [E, rows, out], for the caller to fill
        self.first_grad = grads[0]  # [E, rows, width], at the first layer's output
        self._calls: list[Callable[[], Tensor]] = []
        for layer, grad in reversed(list(enumerate(grads))):
            x = forward.activations[layer][:, :rows]
            self._calls += [
                _product(x[:, :counted].mT, grad[:, :counted], into.weights[layer]),
                partial(torch.sum, grad[:, :counted], 1, keepdim=True, out=into.biases[layer]),
            ]
            if layer:
                below, active = grads[layer - 1], torch.empty_like(grads[layer - 1])
                self._calls += [
                    _product(grad, forward.network.weights[layer].mT, below),
                    partial(torch.sign, x, out=active),  # ReLU's derivative, since x is its output
                    partial(below.mul_, active),
                ]

    def __call__(self) -> None:
        for call in self._calls:
            call()
