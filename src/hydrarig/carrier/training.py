"""Phases A and B. A trainer takes one step at a time; its caller saves checkpoints."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from hydrarig.carrier.base import Carrier
from hydrarig.carrier.render.loss import Loss
from hydrarig.carrier.schedule import Schedule
from hydrarig.carrier.surveys import Survey, Surveys
from hydrarig.training.adam import Adam, gradient_norm
from hydrarig.training.order import EpochOrder
from hydrarig.training.schedules import trapezoid


@dataclass(frozen=True, kw_only=True)
class Phase:
    """`anneal` puts `lr` on the trapezoid schedule. `mirror` reflects scenes at random."""

    steps: int
    lr: float
    anneal: bool = False
    mirror: bool = False

    def lr_at(self, step: int) -> float:
        return self.lr * trapezoid(step, self.steps) if self.anneal else self.lr


class Trainer:
    """Phase A without a schedule, phase B with one. `done` counts the steps of earlier phases."""

    def __init__(
        self,
        carrier: Carrier,
        surveys: Surveys,
        phase: Phase,
        *,
        seed: int,
        schedule: Schedule | None = None,
        done: int = 0,
    ) -> None:
        self.carrier, self.surveys, self.phase = carrier, surveys, phase
        self.seed, self.done = seed, done
        if phase.mirror and surveys.bounds is None:
            raise ValueError("carrier.mirror needs data with bounds to reflect scenes within")
        self._entries = schedule.entries() if schedule else []
        counts = len(surveys), surveys.layout.queries, len(self._entries)
        self._episodes, self._queries, self._trajectories = (
            EpochOrder(count, seed + offset) for offset, count in enumerate(counts, 1)
        )
        carrier.requires_grad_(True)
        carrier.writer.requires_grad_(schedule is not None)
        self._rule = [*carrier.writer.parameters()]
        self._rest = [p for p in carrier.parameters() if all(p is not q for q in self._rule)]
        trained = [p for p in carrier.parameters() if p.requires_grad]
        self.optimizer = Adam(trained)

    def step(self, step: int) -> dict[str, Any]:
        """Take the phase's step of this number, from 0, and return its record."""
        number = self.done + step
        survey = self.surveys[self._episodes[number]]
        query = self._queries[number] % len(survey.queries)
        if self.phase.mirror:
            survey = _mirrored(survey, self.surveys.bounds, [self.seed, number])
        carrier, bounds = self.carrier, self.surveys.bounds
        if self._entries:
            modes, contexts = self._entries[self._trajectories[step]], [""]
            scenes = [carrier.build(carrier.unroll(survey.observed, modes, bounds))]
        else:
            modes, contexts = (), ["even_", "odd_"]
            scenes = carrier.paired(survey.observed, bounds)
        losses = carrier.loss(scenes, survey.queries, query)
        where = f"step {number} (episode {survey.id})"
        return {
            "global_step": number,
            "phase": "B" if self._entries else "A",
            "phase_step": step,
            "scene": survey.id,
            "query": int(survey.queries.ids[query]),
            "actions": [mode.value for mode in modes],
            **self._update(losses, self.phase.lr_at(step), where),
            **{
                f"{context}{term}": value
                for context, loss in zip(contexts, losses)
                for term, value in loss.terms.items()
            },
            "valid_depth": float(np.mean(survey.queries.depth[query] > 0)),
        }

    def _update(self, losses: list[Loss], lr: float, where: str) -> dict[str, float]:
        """One clipped Adam step, which a non-finite loss or gradient stops before any change."""
        total = torch.stack([loss.total for loss in losses]).mean()
        if not math.isfinite(loss := total.item()):
            raise FloatingPointError(f"the loss is not finite ({loss}) at {where}")
        self.optimizer.zero_grad()
        total.backward()
        rest, rule = gradient_norm(self._rest), gradient_norm(self._rule)
        if not math.isfinite(norm := math.hypot(rest, rule)):
            raise FloatingPointError(f"the gradient is not finite ({norm}) at {where}")
        self.optimizer.step(lr, norm)
        return {"loss": loss, "carrier_gradient": rest, "write_gradient": rule}


def _mirrored(survey: Survey, bounds: Any, seed: list[int]) -> Survey:
    """The survey in a world that may be reflected in x, in y and, if square, in their diagonal."""
    rng, (low, high) = np.random.default_rng(seed), bounds
    mirror = np.diag([*rng.choice([-1, 1], 2), 1, 1]).astype(np.float32)
    if np.isclose(*(high - low)[:2]) and rng.random() < 0.5:
        mirror = mirror[[1, 0, 2, 3]]
    centre = (low + high) / 2
    mirror[:3, 3] = centre - mirror[:3, :3] @ centre
    return Survey(survey.id, *(replace(part, pose=mirror @ part.pose) for part in survey[1:]))
