"""Adam (Kingma and Ba, 2015) on torch's functional, fused AdamW.

At these models' sizes the bookkeeping of torch's optimiser classes costs as much as the update,
and making one imports torch's compiler, which takes over a second.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import get_total_norm
from torch.optim.adamw import adamw


def gradient_norm(parameters: Iterable[Tensor]) -> float:
    return get_total_norm([p.grad for p in parameters if p.grad is not None]).item()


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
            "fused": True,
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
    def step(self, lr: float, norm: float = 0.0) -> None:
        """Update what has a gradient. Given the gradients' `norm`, they are clipped to 1."""
        rows = [(p, p.grad, *s) for p, s in zip(self.parameters, self._state) if p.grad is not None]
        if not rows:
            return
        values, gradients, first, second, counts = map(list, zip(*rows))
        scale = counts[0].new_tensor(norm + 1e-6) if norm > 1 else None
        adamw(
            values, gradients, first, second, [], counts, lr=lr, grad_scale=scale, **self._options
        )

    def state_dict(self) -> dict[str, Any]:
        return {"state": self._state}

    @torch.no_grad()
    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Also reads the state of torch's own AdamW, which stored `sft` checkpoints may hold."""
        state = saved["state"]
        if isinstance(state, Mapping):  # by index, without the parameters that had no gradient
            rows = {i: (s["exp_avg"], s["exp_avg_sq"], s["step"]) for i, s in state.items()}
            state = [rows.get(index, ours) for index, ours in enumerate(self._state)]
        for ours, theirs in zip(self._state, state, strict=True):
            for tensor, value in zip(ours, theirs, strict=True):
                tensor.copy_(value)
