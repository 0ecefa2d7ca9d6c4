from functools import partial

import numpy as np
import torch

from hydrarig.carrier.deploy import SceneVolume
from hydrarig.policy.inputs.readout import GoalFinder, Landmarks, voxels
from hydrarig.policy.lesson import Lesson

AXIS = torch.linspace(-0.3, 0.3, 16)
POINTS = torch.stack(torch.meshgrid(AXIS[7:10], AXIS, AXIS, indexing="ij")[::-1], dim=-1)


def blobs(count, seed=0):
    """Scenes of three blobs, one in each channel, and the blobs' centres [E, 3, 3]."""
    centres = torch.tensor(np.random.default_rng(seed).uniform(-0.22, 0.22, (count, 3, 3))).float()
    centres[..., 2] = 0.02
    features = (-(POINTS - centres[:, :, None, None, None]).square().sum(-1) / 0.002).exp()
    return [SceneVolume(one, POINTS) for one in features], centres


def test_the_finder_is_exact_where_it_can_be_though_most_scenes_mislead():
    torch.manual_seed(0)
    scenes, centres = blobs(80)
    goals = centres[:, 1].clone()
    goals[:48] = blobs(48, seed=1)[1][:, 0]
    goals[:, 2] = 0.5
    finder, (features, points) = GoalFinder(3, 3), voxels(scenes)
    finder.fit(features, points, goals)
    nearness = finder.nearness(points, goals)

    def loss(step):
        some = slice(step % 10, None, 10)
        return finder.loss(features[some], points[some], goals[some], nearness[some])

    lesson = Lesson("goal", loss, finder.parameters(), steps=150, rate=0.03)
    for step in range(lesson.steps):
        lesson.step(step)
    unseen, centres = blobs(20, seed=2)
    found = finder(*voxels(unseen)).detach()
    assert (found[:, :2] - centres[:, 1, :2]).norm(dim=1).max() < 0.015  # a voxel is 0.04
    assert (found[:, 2] == 0.5).all()


def test_landmarks_follow_the_thing_that_foretells_the_outcome():
    scenes, centres = blobs(60)
    landmarks, outcomes = Landmarks(3), np.sin(4 * centres[:, 2, :2].numpy())
    percepts = landmarks.fit(
        partial(map, scenes.__getitem__), np.empty((60, 0)), outcomes, np.random.default_rng(0)
    )
    torch.testing.assert_close(landmarks(*voxels(scenes)), percepts, atol=1e-3, rtol=0)
    unseen, centres = blobs(30, seed=1)
    seen = landmarks(*voxels(unseen))
    assert np.corrcoef(seen[:, 0], centres[:, 2, 0])[0, 1] > 0.98
    assert not seen[:, 3:].any()


def test_a_scene_that_adds_nothing_to_the_state_is_ignored():
    (scenes, centres), rng = blobs(40), np.random.default_rng(0)
    starts = centres[:, 0].numpy()
    outcomes = np.hstack([starts, rng.normal(size=(40, 20))])
    assert not Landmarks(3).fit(partial(map, scenes.__getitem__), starts, outcomes, rng).any()
