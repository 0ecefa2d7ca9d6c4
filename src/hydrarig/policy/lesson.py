"""One phase of gradient descent, advanced a step at a time by its caller."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor, nn

from hydrarig.training.adam import Adam, gradient_norm
from hydrarig.training.schedules import cosine


class Lesson:
    """AdamW on `loss(step)`, with a short warm-up and a cosine decay.

    `loss` must draw its batch from the step's number alone, so that a resumed lesson continues
    exactly with nothing but the weights and its own state restored.
    """

    def __init__(
        self,
        name: str,
        loss: Callable[[int], Tensor],
        parameters: Iterable[nn.Parameter],
        *,
        steps: int,
        rate: float,
    ) -> None:
        self.name, self.steps = name, steps
        self._loss, self._rate = loss, rate
        self._losses: list[float] = []
        self.optimizer = Adam(parameters, betas=(0.9, 0.97), weight_decay=0.01)

    def step(self, index: int) -> None:
        share = cosine(index, self.steps)
        self.optimizer.zero_grad()
        loss = self._loss(index)
        if not math.isfinite(value := loss.item()):
            raise FloatingPointError(
                f"the {self.name} loss is {value} at step {index}: lower policy.learning_rate"
            )
        loss.backward()
        self.optimizer.step(self._rate * share, gradient_norm(self.optimizer.parameters))
        self._losses = [*self._losses[-19:], value]

    @property
    def recent_loss(self) -> float:
        return sum(self._losses) / len(self._losses)

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict(), "losses": self._losses}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
        self._losses = list(state["losses"])
