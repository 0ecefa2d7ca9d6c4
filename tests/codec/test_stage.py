import json
from dataclasses import asdict

import numpy as np
import pytest

from hydrarig import Context
from hydrarig.codec import fit_codec, load_codec, stock
from hydrarig.codec.settings import FitSettings
from hydrarig.packs.episodes import Episode, PackWriter
from hydrarig.stages import codec, codec_fit
from tests.codec.walks import walks

UNSET = dict.fromkeys(["horizon", "tolerance", "relative_tolerance", "task_tolerance", "profile"])
DEFAULTS = asdict(FitSettings(horizon=1, vocab_size=300, fit_actions=500)) | UNSET


def stage(folder, episodes, splits=None, plots=False, **changes):
    writer = PackWriter(folder / "data/pack", fps=5, meta={})
    for index, (actions, split) in enumerate(zip(episodes, splits or ["train"] * len(episodes))):
        writer.add(Episode(id=str(index), split=split, group=str(index), actions=actions))
    writer.seal()
    settings = codec_fit.CodecSettings(**DEFAULTS | {"arms": 1} | changes)
    for name, step, more in (("fit", codec_fit, ()), ("out", codec, (load_codec, plots))):
        (folder / name).mkdir()
        ctx = Context(folder / name, {"data": folder / "data", "codec_fit": folder / "fit"})
        metrics = step.run(ctx, settings, fit_codec, *more)
        ctx.close()
    return metrics, load_codec(folder / "out/codec")


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, 0.005 * 0.6),
        ({"task_tolerance": 0.03}, 0.03),
        ({"task_tolerance": 0.03, "tolerance": 0.02}, 0.02),
        ({"task_tolerance": 0.03, "relative_tolerance": 0.1}, 0.1 * 0.6),
    ],
)
def test_the_users_tolerance_wins_over_the_tasks(tmp_path, changes, expected):
    metrics, codec = stage(
        tmp_path, walks(0, 4), ["train", "train", "validation", "test"], **changes
    )
    assert codec.tolerance[3] == pytest.approx(expected)
    assert (codec.horizon, codec.report["trajectories"], metrics["held_out_actions"]) == (5, 2, 80)
    assert 0.5 < metrics["max_error_over_tolerance"] <= 1


@pytest.mark.parametrize(("length", "fitted", "held_out"), [(50, 40, 10), (12, 12, 0), (1, 1, 0)])
def test_a_single_episode_spares_its_end_if_it_can(tmp_path, length, fitted, held_out):
    metrics, codec = stage(tmp_path, walks(0, 1, length))
    assert (codec.report["actions"], metrics["held_out_actions"]) == (fitted, held_out)


def test_two_arms_with_a_stock_profile_and_plots(tmp_path):
    episodes = np.random.default_rng(0).normal(0, 0.004, (2, 30, 14)).cumsum(1)
    metrics, codec = stage(tmp_path, episodes, arms=2, profile=stock.end_effector(2), plots=True)
    assert codec.width == 14
    assert metrics["max_error_over_tolerance"] <= 1
    for name in ("chunk.png", "tokens_vs_error.png"):
        assert (tmp_path / "out" / name).read_bytes().startswith(b"\x89PNG")
    assert (
        len(json.loads((tmp_path / "out/report.json").read_text())["held_out"]["max_error"]) == 14
    )


def test_two_tolerances_are_refused_up_front(rig):
    message = rig.refusal("target=codec", "codec.tolerance=0.1", "codec.relative_tolerance=0.1")
    assert "codec.tolerance and codec.relative_tolerance" in message


def test_a_real_recording_on_the_command_line(rig, shared_data):
    data = ("data=lerobot", f"data.path={shared_data}/lerobot/cr5-v21", "codec=set_bpe")
    (point,) = rig("target=codec", *data, "codec.relative_tolerance=0.005", "codec.plots=false")
    assert point["metrics"]["codec/tokens_per_action"] < 1.4
    assert point["metrics"]["codec/max_error_over_tolerance"] <= 1
