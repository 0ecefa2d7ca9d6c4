"""One phase of gradient descent, advanced a step at a time by its caller."""

import math
from collections.abc import Callable, Iterable

from torch import Tensor, nn

from hydrarig.policy.stopping import EarlyStopping
from hydrarig.training.adam import Adam, gradient_norm
from hydrarig.training.schedules import cosine

LOG_STEPS = 10


class Lesson:
    """AdamW on `loss(step)`, with a short warm-up and a cosine decay."""

    def __init__(
        self,
        name: str,
        loss: Callable[[int], Tensor],
        parameters: Iterable[nn.Parameter],
        *,
        steps: int,
        rate: float,
        stopping: EarlyStopping | None = None,
    ) -> None:
        self.name, self.steps, self.stopping = name, steps, stopping
        self._loss, self._rate = loss, rate
        self._losses: list[float] = []
        self.optimizer = Adam(parameters, betas=(0.9, 0.97), weight_decay=0.01)

    def step(self, index: int) -> dict[str, float]:
        """Returns what is due for the log. After an early stop, steps do nothing."""
        if self.stopping and self.stopping.stopped:
            return {}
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
        done, due = index + 1, {}
        if done % LOG_STEPS == 0 or done == self.steps:
            due[f"{self.name}_loss"] = self.recent_loss
        if self.stopping and self.stopping.check(done):
            due["validation_error"] = self.stopping.error
        return due

    @property
    def recent_loss(self) -> float:
        return sum(self._losses) / len(self._losses)
