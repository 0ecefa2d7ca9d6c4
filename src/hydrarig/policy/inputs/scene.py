"""Choosing and teaching the readout of a carrier's volume."""

from math import ceil

import numpy as np
import torch
from torch import Tensor

from hydrarig.policy.demonstrations import Demonstrations
from hydrarig.policy.inputs.readout import GoalFinder, Landmarks, voxels
from hydrarig.policy.lesson import Lesson
from hydrarig.policy.observation import Floats
from hydrarig.policy.settings import PolicySettings
from hydrarig.policy.spec import Spec

SCENES_PER_STEP, MOST_STEPS, RATE = 8, 400, 0.02  # of the goal finder

Readout = GoalFinder | Landmarks | None


def readout_for(spec: Spec, goal: list[int]) -> Readout:
    if not goal:
        return Landmarks(spec.scene_channels) if spec.scene_channels else None
    if max(goal) >= spec.state:
        raise ValueError(
            f"policy.goal must hold indices below the state's size {spec.state}, got {goal}"
        )
    return GoalFinder(spec.scene_channels, len(goal))


def fit(
    readout: Readout, data: Demonstrations, goal: list[int], settings: PolicySettings, seed: int
) -> tuple[Floats, list[Lesson]]:
    """What the policy is told of each demonstration's scene [E, M], and the readout's lessons."""
    if isinstance(readout, Landmarks):
        outcomes = np.hstack([data.states[data.last], data.actions[data.last]])
        rng = np.random.default_rng([seed, 5, 0])
        return readout.fit(data.scenes, data.states[data.first], outcomes, rng).cpu().numpy(), []
    # With a goal, the policy is told where each demonstration did end, not where the finder
    # thinks it will: scenes that mislead the finder then cannot teach distrust of it.
    ends = data.states[data.last][:, goal]
    return ends, [_goal_lesson(readout, data, ends, settings, seed)] if readout else []


def _goal_lesson(
    finder: GoalFinder, data: Demonstrations, ends: Floats, settings: PolicySettings, seed: int
) -> Lesson:
    count = min(len(ends), settings.goal_scenes)
    features, points = voxels(list(data.scenes(range(count))))
    goals = torch.as_tensor(ends).to(features)
    finder.fit(features, points, goals)
    nearness = finder.nearness(points, goals[:count])

    def loss(step: int) -> Tensor:
        scenes = np.random.default_rng([seed, 1, step]).integers(count, size=SCENES_PER_STEP)
        rows = torch.as_tensor(scenes, device=goals.device)
        volumes = (whole.mT.index_select(0, rows).mT for whole in (features, points))
        return finder.loss(next(volumes), next(volumes), goals[rows], nearness[rows])

    steps = min(ceil(settings.steps / 5), MOST_STEPS)
    return Lesson("goal", loss, finder.parameters(), steps=steps, rate=RATE)
