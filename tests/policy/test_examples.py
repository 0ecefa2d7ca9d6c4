"""The worked examples of a user's own env, policy and codec."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from hydrarig.policy import bundle

DOCK = ("--config-dir", "conf", "env=dock", "data.episodes=100", "evaluate.episodes=20")


@pytest.fixture(scope="module")
def lab(module_rig):
    example = Path(__file__).parents[2] / "examples/imitation"
    shutil.copytree(example, module_rig.folder, dirs_exist_ok=True)
    return module_rig


@pytest.mark.parametrize("codec", ["ordered", "nearest"])
def test_an_expert_is_imitated_through_a_codec(lab, codec):
    quick = "policy.steps=300", "policy.width=32", "codec.plots=false"
    (point,) = lab(*DOCK, f"codec={codec}", *quick)
    assert point["metrics"]["evaluate/success"] >= 0.8 > point["metrics"]["data/random_success"]
    assert (point["metrics"]["codec/vocab_size"] == 256) == (codec == "nearest")


def test_a_users_policy_learns_and_exports(lab, monkeypatch):
    (point,) = lab(*DOCK, "policy=mlp", "policy.steps=300")
    assert point["metrics"]["evaluate/success"] >= 0.9
    assert [stage["name"] for stage in point["stages"]] == ["data", "policy", "evaluate"]
    lab.raw("export", point["id"], "--format", "policy", "--out", "robot").check_returncode()
    monkeypatch.syspath_prepend(lab.folder)
    from my_robot.policy import Mlp

    robot = bundle.load(lab.folder / "robot", model=Mlp)
    robot.reset([0, 0])
    np.testing.assert_allclose(robot.act([0, 0, 0.2, -0.2]), [0.4, -0.4], rtol=0.5)
