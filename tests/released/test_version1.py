"""What release 0.1.0 stored still opens. `version1.zip` was written by that release.

It holds a small project with its store, in which one run is complete and another was stopped; a
crate of the first; a pack; a policy bundle with its codec and carrier; a checkpoint of a torch
loop; and in `expected.json`, what that release made of them.
"""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from hydrarig import Context, open_runs
from hydrarig.carrier import VoxelCarrier, deploy
from hydrarig.codec import ActionCodec
from hydrarig.packs.episodes import EpisodePack
from hydrarig.policy import bundle

LAB = ("--config-dir", "conf", "+experiment=lab")


@pytest.fixture
def old(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("version1.zip")) as archive:
        archive.extractall(tmp_path)
    return tmp_path


@pytest.fixture
def expected(old):
    return json.loads((old / "expected.json").read_text())


def test_a_store(old, rig):
    complete, stopped = open_runs(old / "outputs")
    assert (complete.status, complete.metrics["first/size"]) == ("complete", 4)
    assert (complete.path("first") / "numbers").read_text() == "0 1 2 3"
    assert len(stopped.history("second")) == 4
    for verb in (["verify"], ["ls"], ["report"], ["reproduce", complete.id]):
        assert rig.raw(*verb).returncode == 0, verb


def test_an_interrupted_stage(old, rig):
    (done,) = rig(*LAB, "rig.accept=[first,second]")
    assert [stage["state"] for stage in done["stages"]] == ["cached", "cached"]
    (point,), (calm,) = rig(*LAB, "steps=8", "rig.accept=[*]"), rig(*LAB, "steps=8", "store=calm")
    assert [stage["state"] for stage in point["stages"]] == ["cached", "resumed"]
    assert point["metrics"] == calm["metrics"]


def test_a_checkpoint_of_a_torch_loop(old, expected):
    (old / "out").mkdir()
    ctx = Context(old / "out", checkpoints=old / "checkpoints")
    model, rng = torch.nn.Linear(2, 1), np.random.default_rng()
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    for _ in ctx.steps(3, model=model, optimizer=optimizer, rng=rng):
        optimizer.zero_grad()
        (model(torch.randn(2)) - rng.random()).square().backward()
        optimizer.step()
    assert ctx.resumed_at == [2]
    np.testing.assert_allclose(model.weight.tolist(), expected["weight"], rtol=1e-5)


def test_a_crate(old, rig):
    assert rig.raw("import", "run.zip", "--store", "other").returncode == 0
    (run,) = open_runs(old / "other")
    assert run.metrics == open_runs(old / "outputs")[0].metrics
    assert rig.raw("reproduce", run.id, "--store", "other").returncode == 0


def test_a_pack_a_codec_a_carrier_and_a_bundle(old, expected):
    pack = EpisodePack(old / "pack")
    episode = pack.episodes("train")[0]
    assert pack.digest == expected["pack"]
    codec = ActionCodec.load(old / "bundle/codec")
    (ids,) = codec.encode(episode.actions[None, : codec.horizon], episode.actions[:1])
    assert list(ids) == expected["ids"]
    assert deploy.load(lambda: VoxelCarrier(voxels=256, width=8), old / "bundle/carrier")
    robot = bundle.load(old / "bundle")
    robot.reset(np.array(episode.info["previous"]), episode.frames)
    np.testing.assert_allclose(robot.act(episode.states[0]), expected["action"], atol=1e-6)
