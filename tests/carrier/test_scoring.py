import numpy as np
import pytest

from hydrarig.carrier import VoxelCarrier, WriteMode
from hydrarig.carrier.geometry import pixel_rays, surface_points
from hydrarig.carrier.reprojection import PointCloud
from hydrarig.carrier.scoring import Scorer, seen_pixels
from hydrarig.carrier.surveys import Survey, Surveys
from hydrarig.envs.camera import pinhole
from hydrarig.frames import Frames, SurveyLayout

LAYOUT, SIZE = SurveyLayout(), (24, 24)


def wall(count):
    """A camera at the origin that faces a grey wall at z = 3."""
    lens, pose = (
        np.tile(pinhole(24, 60), (count, 1, 1)),
        np.tile(np.eye(4, dtype="f"), (count, 1, 1)),
    )
    depth = 3 / pixel_rays(lens, pose, SIZE)[:, 2].reshape(count, *SIZE)
    return Frames(np.full((count, *SIZE, 3), 128, np.uint8), depth, lens, pose, np.arange(count))


@pytest.mark.parametrize("with_object", [0, 1])
def test_reprojection_shows_the_latest_frame(with_object):
    frames = wall(2)
    frames.depth[with_object, 8:16, 8:16] /= 2
    image = PointCloud(frames).render(frames.lens[0], frames.pose[0], SIZE)
    assert image[3].reshape(SIZE)[10:14, 10:14] == pytest.approx(frames.depth[1, 10:14, 10:14])


def test_reprojection_fills_holes_and_averages_noise():
    frames, truth = wall(9), wall(1).depth.ravel()
    frames.depth[:] *= np.random.default_rng(0).normal(1, 0.02, frames.depth.shape)
    frames.depth[:, 9:14, 9:14] = 0
    image = PointCloud(frames).render(frames.lens[0], frames.pose[0], SIZE)
    assert np.abs(image[3] / truth - 1).mean() < 0.007
    assert image[:3] == pytest.approx(128 / 255)


def test_pixels_that_were_occluded_or_out_of_view_are_unseen():
    observed, queries = wall(1), wall(2)
    observed.depth[0, :, :6] = 1
    queries.pose[1, 0, 3] = 50
    seen = seen_pixels(Survey("", observed, queries)).reshape(2, *SIZE)
    assert seen[0, :, 6:].all()
    assert not seen[0, :, :6].any()
    assert not seen[1].any()


def test_scores_of_a_known_error():
    frames = wall(16)
    frames.depth[:12], frames.depth[12:], frames.rgb[12:] = 2, 4, 128 + 51
    frames.depth[12:, :5] = 0
    entry = type("Entry", (), {"id": "wall", "split": "test", "frames": frames})
    surveys = Surveys([entry], LAYOUT, split="test")
    scorer = Scorer(VoxelCarrier(voxels=64, samples=4), surveys, [WriteMode.OFF] * 8, surveys[0])
    scorer.step(0)
    metrics = scorer.metrics()
    assert metrics["constant/depth_abs_rel"] == pytest.approx(0.5)
    assert metrics["constant/depth_delta"] == 0
    assert metrics["constant/psnr"] == pytest.approx(-20 * np.log10(0.2), abs=1e-3)
    assert (metrics["off/ratio"], metrics["unseen_share"]) == (1, 1)
    assert not {"seen/psnr", "off/ratio_low"} & set(metrics)


def test_controls_rank_as_they_must(episodes, bounds):
    surveys = Surveys(episodes(5, size=24), LAYOUT, split="train", bounds=bounds)
    scorer = Scorer(VoxelCarrier(width=4), surveys, [WriteMode.ALL] * 8, surveys[0])
    for index in range(5):
        scorer.step(index)
    metrics = scorer.metrics()
    for control in ("off", "other", "constant"):
        assert metrics["seen/depth_abs_rel"] < 0.7 * metrics[f"{control}/seen/depth_abs_rel"]
    assert metrics["off/ratio_low"] < metrics["off/ratio"] < metrics["off/ratio_high"] < 1


def test_the_hard_survey_is_hard(film, bounds):
    surveys = [film(seed, 48) for seed in range(30)]
    unseen = [1 - seen_pixels(Survey("", frames[:12], frames[12:])).mean() for frames in surveys]
    assert np.mean(unseen) > 0.3
    depth = np.array([frames.depth for frames in surveys])
    assert 0.1 < np.mean(depth[:, :12] == 0) < 0.2
    points = surface_points(surveys[0][12:])
    assert depth[:, 12:].min() > 0
    assert ((points > bounds[0, :, None]) & (points < bounds[1, :, None])).all()
    assert points[:, 2].min() == pytest.approx(0, abs=1e-4)
    assert np.array_equal(film(0, 48).depth, surveys[0].depth)
