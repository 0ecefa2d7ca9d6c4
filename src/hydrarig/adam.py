"""torch's fused Adam (Kingma and Ba, 2015) without `torch.optim`.

At these models' sizes its bookkeeping costs as much as the update, and making any optimiser
imports torch's compiler, which takes over a second.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor


def gradient_norm(parameters: Iterable[Tensor]) -> float:
    gradients = [p.grad for p in parameters if p.grad is not None]
    return torch.stack(torch._foreach_norm(gradients)).norm().item() if gradients else 0.0


class Adam:
    """With `weight_decay`, AdamW (Loshchilov and Hutter, 2019)."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0.0,
    ) -> None:
        self.parameters = list(parameters)
        self._options: dict[str, Any] = {
            "beta1": betas[0],
            "beta2": betas[1],
            "weight_decay": weight_decay,
            "eps": 1e-8,
            "amsgrad": False,
            "maximize": False,
        }
        # Each parameter's two moments, and how often it has had a gradient.
        self._state = [
            (torch.zeros_like(p), torch.zeros_like(p), p.new_zeros((), dtype=torch.float32))
            for p in self.parameters
        ]

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self, rate: float, norm: float = 0.0) -> None:
        """Update what has a gradient. Given the gradients' `norm`, they are clipped to 1."""
        rows = [(p, p.grad, *s) for p, s in zip(self.parameters, self._state) if p.grad is not None]
        if not rows:
            return
        values, gradients, first, second, counts = map(list, zip(*rows))
        torch._foreach_add_(counts, 1)
        scale = counts[0].new_tensor(norm + 1e-6) if norm > 1 else None
        torch._fused_adamw_(
            values, gradients, first, second, [], counts, lr=rate, grad_scale=scale, **self._options
        )

    def state_dict(self) -> dict[str, Sequence[Sequence[Tensor]]]:
        return {"state": self._state}

    @torch.no_grad()
    def load_state_dict(self, saved: dict[str, Sequence[Sequence[Tensor]]]) -> None:
        for ours, theirs in zip(self._state, saved["state"], strict=True):
            for tensor, value in zip(ours, theirs, strict=True):
                tensor.copy_(value)
