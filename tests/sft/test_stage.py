import json
import os
import shutil

import pytest
import torch

pytest.importorskip("peft")

from hydrarig import Context
from hydrarig.engine.errors import Stopped
from hydrarig.packs.program.dataset import ProgramDataset
from hydrarig.sft.example import ExampleSettings
from hydrarig.sft.settings import SftSettings
from hydrarig.stages import sft, sft_example

SETTINGS = SftSettings(steps=5, batch_size=2, learning_rate=0.02)


class Interrupted(Context):
    """Asks to stop during the given step of the whole run, as a signal would."""

    stop_at = None
    taken = 0

    def steps(self, total, /, **objects):
        for step in super().steps(total, **objects):
            if self.taken == self.stop_at:
                self.request_stop()
            self.taken += 1
            yield step


def execute(stage, folder, inputs=None, stop_at=None):
    """The stage's metrics and files, and where it resumed."""
    out = folder / "out"
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    (folder / "checkpoints").mkdir(exist_ok=True)
    ctx = Interrupted(out, inputs, checkpoints=folder / "checkpoints")
    ctx.stop_at = stop_at
    torch.manual_seed(0)
    try:
        metrics = stage(ctx)
    finally:
        ctx.close()
    paths = [path for path in out.rglob("*") if path.is_file() and path.name != "elapsed.txt"]
    return (metrics, {path.relative_to(out): path.read_bytes() for path in paths}), ctx.resumed_at


def resumed(stage, folder, inputs, stop_at):
    with pytest.raises(Stopped):
        execute(stage, folder, inputs, stop_at)
    result, resumed_at = execute(stage, folder, inputs)
    assert resumed_at
    return result


def fine_tune(ctx):
    return sft.run(ctx, SETTINGS, seed=0)


def build_example(ctx):
    return sft_example.run(ctx, ExampleSettings(train=1, validation=1, test=1, image_size=64))


# Two batches of scoring, five steps with an epoch's end after the third, two batches of scoring.
@pytest.mark.parametrize("stop_at", [0, 3, 4, 7])
def test_sft_resumes_to_the_same_bytes(tmp_path, model_folder, pack_folder, stop_at):
    inputs = {"model": model_folder, "pack": pack_folder}
    expected, _ = execute(fine_tune, tmp_path / "straight", inputs)
    assert expected[0]["validation_loss"] < expected[0]["validation_loss_before"]
    assert not any(str(model_folder).encode() in data for data in expected[1].values())
    assert resumed(fine_tune, tmp_path / "stopped", inputs, stop_at) == expected


def test_the_example_resumes_to_the_same_bytes(tmp_path):
    expected, _ = execute(build_example, tmp_path / "straight")
    assert len(ProgramDataset(tmp_path / "straight/out/pack", "train", strict=True)) == 2
    assert resumed(build_example, tmp_path / "stopped", {}, stop_at=1) == expected


def test_a_pack_without_validation_rows_still_trains(tiny, tmp_path, model_folder):
    inputs = {"model": model_folder, "pack": tiny.save_pack(tmp_path / "pack", validation=0)}
    (metrics, _), _ = execute(fine_tune, tmp_path, inputs)
    assert metrics == {}
    assert (tmp_path / "out/adapter/adapter_model.safetensors").exists()


def test_a_pinned_digest_is_enforced(tmp_path, pack_folder):
    with pytest.raises(ValueError, match="not the pinned"):
        sft.run(Context(tmp_path, {"pack": pack_folder}), SftSettings(pack_sha256="a" * 64), 0)


def test_the_key_follows_the_content_of_pack_and_model(rig, tiny, model_folder, pack_folder):
    def key(pack, model):
        [point] = rig("target=sft", "dry_run=true", f"sft.pack={pack}", f"sft.model_path={model}")
        [stage] = point["stages"]  # the example is not built
        return stage["key"]

    usual = key(pack_folder, model_folder)
    assert key(shutil.copytree(pack_folder, rig.folder / "copy"), model_folder) == usual
    assert key(tiny.save_pack(rig.folder / "other", train=4), model_folder) != usual
    assert key(pack_folder, tiny.save_model(rig.folder / "model", seed=1)) != usual


def test_the_command_line_builds_the_example_and_trains(rig, model_folder):
    example = "sft.example={train:2,validation:1,test:0,image_size:64}"
    [point] = rig("target=sft", example, "sft.steps=4", f"sft.model_path={model_folder}")
    assert [stage["name"] for stage in point["stages"]] == ["sft_example", "sft"]
    metrics = point["metrics"]
    assert metrics["sft/validation_loss"] < metrics["sft/validation_loss_before"]


@pytest.mark.skipif(
    not os.environ.get("HYDRARIG_TEST_DOWNLOADS"),
    reason="set HYDRARIG_TEST_DOWNLOADS=1 to download the default model (1 GB) and train it",
)
def test_the_default_model_learns_and_resumes_exactly(tmp_path):
    def stage(ctx):
        return sft.run(ctx, SftSettings(steps=3, batch_size=1), seed=0)

    execute(build_example, tmp_path)
    inputs = {"sft_example": tmp_path / "out"}
    expected, _ = execute(stage, tmp_path / "straight", inputs)
    assert expected[0]["validation_loss"] < expected[0]["validation_loss_before"]
    config = json.loads((tmp_path / "straight/out/adapter/adapter_config.json").read_text())
    assert config["revision"] == SftSettings().revision
    assert resumed(stage, tmp_path / "stopped", inputs, stop_at=2) == expected
