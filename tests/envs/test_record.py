import os
import sys

import numpy as np
import pytest
from PIL import Image

from hydrarig import Context
from hydrarig.engine.errors import Stopped
from hydrarig.envs.tabletop.reach import Reach
from hydrarig.frames import SurveyLayout
from hydrarig.packs.episodes import SPLITS, EpisodePack
from hydrarig.stages import record

LAYOUT = SurveyLayout(warmup=1, stream=2, queries=1)
SETTINGS = {
    "episodes": 10,
    "image_size": 16,
    "seed": 0,
    "noise": 0.0,
    "max_steps": None,
    "score_episodes": 2,
}


def run(out, env=Reach, context=None, **changes):
    out.mkdir(exist_ok=True)
    settings = record.RecordSettings(**SETTINGS | changes)
    metrics = record.run(context or Context(out), env, settings, LAYOUT)
    return metrics, EpisodePack(out / "pack", purpose="evaluation")


def scenes(pack):
    return {split: {e.info["seed"] for e in pack.episodes(split)} for split in SPLITS}


def test_a_recorded_episode_replays_from_its_seed(tmp_path):
    metrics, pack = run(tmp_path)
    assert [pack.count(split) for split in SPLITS] == [8, 1, 1]
    assert metrics["demonstrator_success"] == 1 > metrics["random_success"]
    assert pack.meta["demonstrator_return"] == metrics["demonstrator_return"]
    env, episode = Reach(), pack.episodes("train")[3]
    assert metrics["steps"] == 10 * env.spec.episode_length
    env.reset(episode.info["seed"])
    assert (env.survey(LAYOUT, 16).depth == episode.frames.depth).all()
    assert env.previous_action().tolist() == episode.info["previous"]
    for state, action, reward in zip(episode.states, episode.actions, episode.rewards):
        assert (env.observation == state).all()
        assert env.step(action).reward == pytest.approx(reward)
    assert Image.open(tmp_path / "preview.png").entropy() > 1


def test_scenes_keep_their_split_as_a_pack_grows_and_change_with_its_seed(tmp_path):
    small = scenes(run(tmp_path / "small", episodes=3, max_steps=2)[1])
    large = scenes(run(tmp_path / "large", episodes=14, max_steps=2)[1])
    other = scenes(run(tmp_path / "other", episodes=14, max_steps=2, seed=1)[1])
    assert all(small[split] and small[split] < large[split] for split in SPLITS)
    assert set.union(*large.values()).isdisjoint(set.union(*other.values()))


def test_noise_moves_the_states_but_not_the_labels_or_the_scores(tmp_path):
    (calm_scores, calm), (scores, rough) = run(tmp_path / "a"), run(tmp_path / "b", noise=0.2)
    calm, rough = calm.episodes("train")[0], rough.episodes("train")[0]
    assert scores == calm_scores
    assert (rough.actions[0] == calm.actions[0]).all()
    assert np.abs(rough.states[1:] - calm.states[1:]).max() > 1e-3


def test_an_interrupted_recording_resumes_to_the_same_pack(tmp_path, monkeypatch):
    for name in ("checkpoints", "stopped", "resumed"):
        (tmp_path / name).mkdir()
    stopped = Context(tmp_path / "stopped", checkpoints=tmp_path / "checkpoints")

    def episode(task, demonstrator, index, *rest):
        if index == 4:
            stopped.request_stop()
        return undisturbed(task, demonstrator, index, *rest)

    undisturbed = record._episode
    monkeypatch.setattr(record, "_episode", episode)
    with pytest.raises(Stopped):
        run(stopped.out, context=stopped, noise=0.1)
    monkeypatch.undo()
    stopped.close()
    resumed = Context(tmp_path / "resumed", checkpoints=tmp_path / "checkpoints")
    metrics, pack = run(resumed.out, context=resumed, noise=0.1)
    expected_metrics, expected = run(tmp_path / "whole", noise=0.1)
    assert resumed.resumed_at == [5]
    assert (metrics, pack.digest) == (expected_metrics, expected.digest)


def test_a_benchmark_expands_into_its_tasks_and_can_be_filtered(rig):
    def tasks(*arguments):
        points = rig("+experiment=dmc", "target=data", "dry_run=true", *arguments)
        return [o for point in points for o in point["overrides"] if o.startswith("env=")]

    assert len(set(tasks())) == 7
    assert tasks("-m", "env=glob(*cartpole*)") == [
        "env=dmc/cartpole_balance",
        "env=dmc/cartpole_swingup",
    ]
    assert "dmc/walker_walk" in rig.refusal("+experiment=dmc", "env=dmc/walker_fly")


def test_a_missing_extra_names_its_install_command(rig):
    # An import that fails as it would without the package.
    (rig.folder / "sitecustomize.py").write_text("import sys; sys.modules['dm_control'] = None")
    rig.env["PYTHONPATH"] = os.pathsep.join([str(rig.folder), *sys.path])
    done = rig.raw("env=dmc/reacher_easy", "target=agent")
    assert done.returncode != 0 and "[dmc]" in done.stderr
