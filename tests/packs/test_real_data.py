import numpy as np
import pytest

from benchmarks.packs import reprojection_error
from hydrarig.packs.episodes import PackError
from hydrarig.packs.importers.lerobot import LeRobot
from hydrarig.packs.importers.nerfstudio import Nerfstudio
from hydrarig.packs.importers.npz import Npz
from hydrarig.packs.importers.table import Table
from hydrarig.packs.importers.tum import Tum


@pytest.mark.parametrize(
    ("importer", "path", "episodes", "steps", "width"),
    [
        (LeRobot(), "lerobot/g1-v21", 100, 35_965, 26),
        (LeRobot(), "lerobot/cr5-v21", 81, 18_039, 7),
        (LeRobot(), "lerobot/rebot-v30", 1, 871, 7),
        (Npz(), "arrays/g1-arm.npz", 100, 35_965, 7),
        (Npz(), "arrays/pusht.npz", 206, 25_650, 2),
        (Npz(), "arrays/robotasks.npz", 36, 36_000, 7),
        (Table(), "arrays/droid.csv", 11, 2547, 7),
    ],
)
def test_counts(shared_data, imported, importer, path, episodes, steps, width):
    pack = imported(importer, shared_data / path)
    assert len(pack.all) == episodes
    assert np.concatenate([each.actions for each in pack.all.values()]).shape == (steps, width)


def test_one_recording_in_two_formats(shared_data, imported):
    lerobot = imported(LeRobot(), shared_data / "lerobot/cr5-v21").all
    arrays = imported(Npz(), shared_data / "arrays/cr5.npz").all
    assert list(lerobot) == list(arrays)
    for name, episode in arrays.items():
        np.testing.assert_equal(lerobot[name].actions, episode.actions)


def test_the_malformed_dataset_says_what_is_wrong(shared_data, imported):
    with pytest.raises(PackError, match=r"no `action` column, only action\.gripper_position"):
        imported(LeRobot(), shared_data / "lerobot/malformed-v30")


@pytest.mark.parametrize(
    ("importer", "path", "frames", "metres"),
    [(Nerfstudio, "hololens", 48, 0.004), (Tum, "tum-fr1-rpy", 24, 0.009)],
)
def test_depth_reprojects_into_the_next_frame(
    shared_data, imported, importer, path, frames, metres
):
    pack = imported(importer(), shared_data / "scenes" / path)
    assert pack.meta["steps"] == frames
    assert pack.count("train") and pack.count("validation")
    assert reprojection_error(pack)[0] < metres
