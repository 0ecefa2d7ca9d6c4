"""Early stopping on held-out demonstrations."""

import math
from collections.abc import Callable

from torch import Tensor, nn

CHECKS, PATIENCE = 10, 3
# Held-out error often creeps up while closed-loop control still improves, so it must be this
# many times the best to count as worse.
MARGIN = 1.1


class EarlyStopping:
    """Ends a lesson whose `error` stays clearly above its best, and puts the best weights back."""

    def __init__(self, model: nn.Module, error: Callable[[], float], steps: int) -> None:
        self._model, self._measure, self._steps = model, error, steps
        self.error, self.kept_step, self.stopped = math.nan, 0, False
        self._least, self._best_step, self._worse = math.inf, 0, 0
        self._best: dict[str, Tensor] = {}

    def check(self, done: int) -> bool:
        """Call it after each step, with the number done. Returns whether it measured."""
        if done % math.ceil(self._steps / CHECKS) and done < self._steps:
            return False
        self.error, self.kept_step = self._measure(), done
        if self.error < self._least:
            self._least, self._best_step = self.error, done
            self._best = {name: value.clone() for name, value in self._model.state_dict().items()}
        self._worse = self._worse + 1 if self.error > MARGIN * self._least else 0
        if self._worse == PATIENCE or (self._worse and done == self._steps):
            self._model.load_state_dict(self._best)
            self.error, self.kept_step, self.stopped = self._least, self._best_step, True
        return True
