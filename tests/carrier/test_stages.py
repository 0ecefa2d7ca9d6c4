import hashlib
import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from hydrarig import Context
from hydrarig.carrier import FastWeightCarrier, Schedule, VoxelCarrier, deploy
from hydrarig.carrier.scoring import Scorer
from hydrarig.carrier.training import Trainer
from hydrarig.frames import SurveyLayout
from hydrarig.packs.episodes import Episode, PackWriter
from hydrarig.stages import carrier, carrier_pretrain, carrier_train

VOXEL = partial(VoxelCarrier, voxels=256, width=4, samples=8)
SHARED = {"anneal": True, "mirror": False, "keep_every": 3}
SCHEDULE = Schedule(stream=8, actions=("all", "fuse"))
TINY = ("carrier.pretrain_steps=2", "carrier.steps=2", "carrier.score_scenes=2")


def seal(folder, episodes):
    writer = PackWriter(folder / "pack", fps=1)
    for episode in episodes:
        writer.add(episode)
    writer.seal()
    return folder


@pytest.fixture(scope="module")
def data(tmp_path_factory, episodes):
    return seal(tmp_path_factory.mktemp("data"), episodes(3) + episodes(3, "validation", first=9))


def run(stage, out, inputs, *arguments):
    """A stage in this process, with a checkpoint at every step."""
    kept = out.with_suffix(".checkpoints")
    for path in sorted(out.rglob("*"), reverse=True):
        path.rmdir() if path.is_dir() else path.unlink()
    for folder in (out, kept):
        folder.mkdir(exist_ok=True)
    ctx = Context(out, inputs, checkpoints=kept, checkpoint_seconds=0)
    try:
        return stage.run(ctx, *arguments), ctx
    finally:
        ctx.close()


def phase_a(out, data, model=VOXEL, steps=4, **inputs):
    settings = carrier_pretrain.Settings(pretrain_steps=steps, pretrain_rate=1e-3, **SHARED)
    return run(carrier_pretrain, out, {"data": data, **inputs}, model, settings, SurveyLayout(), 0)


def phase_b(out, data, model=VOXEL):
    settings = carrier_train.Settings(steps=5, rate=1e-3, **SHARED)
    inputs = {"data": data, "carrier_pretrain": out.parent / "a"}
    return run(carrier_train, out, inputs, model, settings, SCHEDULE, SurveyLayout(), 0)


def scored(out, data, model=VOXEL, schedule=SCHEDULE):
    settings = carrier.Settings(score_split="validation", score_scenes=9)
    inputs = {"data": data, "carrier_train": out.parent / "b"}
    return run(carrier, out, inputs, model, settings, schedule, SurveyLayout())


def files(folder):
    paths = (p for p in folder.rglob("*") if p.is_file() and p.name != "elapsed.txt")
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


@pytest.mark.parametrize("model", [VOXEL, FastWeightCarrier], ids=["voxel", "fastweight"])
def test_a_non_finite_loss_keeps_a_checkpoint_that_resumes_exactly(
    tmp_path, data, model, monkeypatch
):
    phase_a(tmp_path / "a", data, model)
    wanted, _ = phase_b(tmp_path / "whole", data, model)
    train, score = Trainer.step, Scorer.step

    def diverge(trainer, step):
        if step == 3:
            for parameter in trainer.carrier.parameters():
                parameter.data.fill_(np.nan)
        return train(trainer, step)

    monkeypatch.setattr(Trainer, "step", diverge)
    with pytest.raises(FloatingPointError, match=r"not finite .* at step 7"):
        phase_b(tmp_path / "b", data, model)
    monkeypatch.setattr(Trainer, "step", train)
    metrics, ctx = phase_b(tmp_path / "b", data, model)
    assert (metrics, ctx.resumed_at) == (wanted, [3])
    assert files(tmp_path / "b") == files(tmp_path / "whole")
    scores, _ = scored(tmp_path / "undisturbed", data, model)
    assert scores["loss"] == wanted["loss"]
    monkeypatch.setattr(Scorer, "step", lambda s, index: score(s, index) if index < 2 else 1 / 0)
    with pytest.raises(ZeroDivisionError):
        scored(tmp_path / "c", data, model)
    monkeypatch.undo()
    metrics, ctx = scored(tmp_path / "c", data, model)
    assert (metrics, ctx.resumed_at) == (scores, [2])
    assert files(tmp_path / "c") == files(tmp_path / "undisturbed")
    assert files(tmp_path / "b").items() < files(tmp_path / "c").items()
    kept = [path.stem for path in sorted(tmp_path.glob("[ab]/weights/*"))]
    assert kept == ["000000", "000003", "000006", "000009"]


def test_a_warm_start_takes_the_weights_and_nothing_else(tmp_path, data):
    phase_a(tmp_path / "a", data)
    phase_b(tmp_path / "b", data)
    phase_a(tmp_path / "warm", data, steps=0, warm_start=tmp_path / "b")
    earlier, warm = files(tmp_path / "b"), files(tmp_path / "warm")
    assert warm["carrier.safetensors"] == earlier["carrier.safetensors"]
    card = json.loads(warm["carrier.json"])
    assert card["warm_start"] == hashlib.sha256(earlier["carrier.safetensors"]).hexdigest()
    assert card["steps"] == 0
    with pytest.raises(ValueError, match=r"warm_start: .* with samples=8, but this model has 9"):
        phase_a(tmp_path / "other", data, partial(VOXEL, samples=9), warm_start=tmp_path / "b")
    with pytest.raises(ValueError, match="is not the result of a carrier stage"):
        phase_a(tmp_path / "other", data, warm_start=data)


def test_data_without_frames_has_no_carrier(tmp_path):
    data = seal(tmp_path / "data", [Episode("0", "train", "0", actions=np.zeros((3, 2)))])
    assert phase_a(tmp_path / "a", data)[0] == {}
    assert phase_b(tmp_path / "b", data)[0] == {}
    metrics, ctx = scored(tmp_path / "c", data)
    assert metrics == {}
    assert "no posed frames" in ctx.notes["nothing_to_do"]
    assert deploy.load(VOXEL, tmp_path / "c") is None


def test_the_deployed_schedule_is_chosen_after_training(tmp_path, data):
    phase_a(tmp_path / "a", data, steps=0)
    phase_b(tmp_path / "b", data)
    scored(tmp_path / "c", data, schedule=replace(SCHEDULE, deploy="fuse"))
    assert deploy.load(VOXEL, tmp_path / "c").card.trajectory == ["FUSE"] * 8


def test_a_schedule_sweep_shares_phase_a_and_deploys(rig, film):
    model = ("carrier.model.voxels=256", "carrier.model.width=4", "carrier.model.samples=8")
    rooms = ("+experiment=hard_survey", "data.episodes=13", "data.image_size=16")
    off, mixed = rig("-m", *rooms, *model, *TINY, "schedule=off,mixed")
    first, second = ({s["name"]: s for s in point["stages"]} for point in (off, mixed))
    assert first["carrier_pretrain"]["key"] == second["carrier_pretrain"]["key"]
    assert off["metrics"]["carrier/depth_abs_rel"] == off["metrics"]["carrier/off/depth_abs_rel"]
    assert mixed["metrics"]["carrier/off/ratio"] < 1
    folder = Path(second["carrier"]["path"])
    with Image.open(folder / "rendering.png") as picture:
        assert len(picture.getcolors(10**6)) > 100
    features, points = deploy.load(VOXEL, folder).scene(film(0))
    assert features.shape == (5, *points.shape[:3])


def test_it_trains_and_renders_on_real_frames(rig, shared_data):
    source = ("data=nerfstudio", f"data.path={shared_data}/scenes/hololens", "data.image_size=32")
    [point] = rig("target=carrier", *source, *TINY)
    metrics = point["metrics"]
    assert metrics["carrier/seen/depth_abs_rel"] < metrics["carrier/constant/seen/depth_abs_rel"]
