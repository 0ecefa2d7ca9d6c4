"""Imported demonstrations, evaluated in an env."""

import json

import numpy as np
import pytest

from hydrarig import Context, open_run
from hydrarig.envs import play
from hydrarig.envs.dummy import DummyEnv
from hydrarig.envs.gym import GymEnv
from hydrarig.envs.tabletop.reach import Reach
from hydrarig.frames import SurveyLayout
from hydrarig.packs.episodes import Episode, EpisodePack
from hydrarig.policy import bundle
from hydrarig.policy.compatibility import require_same_columns, require_widths
from hydrarig.policy.demonstrations import Demonstrations
from hydrarig.stages import record


def table(pairs):
    episodes = [Episode(str(i), "train", str(i), *pair) for i, pair in enumerate(pairs)]
    return Demonstrations(episodes, 4, None)


def demonstrate(env, player, count):
    pairs = []
    for seed in range(count):
        env.reset(seed)
        states, actions, *_ = play.play(env, player, max_steps=20)
        pairs.append((actions, states))
    return pairs


def test_columns_in_another_order_are_refused():
    at_random = play.uniform(np.random.default_rng(0))
    hopper = GymEnv(task="Hopper-v5")
    for env, player in ((Reach(), play.scripted), (DummyEnv(), at_random), (hopper, at_random)):
        pairs = demonstrate(env, player, 12)
        require_same_columns(table(pairs), env)
        for wrong in (
            [(actions[:, ::-1], states) for actions, states in pairs],
            [(actions, np.roll(states, 2, axis=1)) for actions, states in pairs],
            [(actions, 57.3 * states) for actions, states in pairs],
        ):
            with pytest.raises(ValueError, match="order and units"):
                require_same_columns(table(wrong), env)


@pytest.mark.parametrize(("widths", "words"), [((3, 4), "3 action col"), ((2, 5), "5 state col")])
def test_other_widths_are_refused(widths, words):
    with pytest.raises(ValueError, match=words):
        require_widths(table([[np.zeros((5, width)) for width in widths]]), DummyEnv())


def test_a_task_that_learns_its_demonstrator_takes_imported_data_instead(rig):
    actions, states = map(
        np.concatenate, zip(*demonstrate(DummyEnv(), lambda e: -e.observation[:2], 6))
    )
    np.savez(
        rig.folder / "d.npz", actions=actions, states=states, episode_ends=np.arange(1, 7) * 20
    )
    quick = "policy=regression", "policy.steps=4", "evaluate.episodes=1"
    (point,) = rig("data=npz", "data.path=d.npz", "env=dummy", "env.hide=[3]", *quick)
    assert [stage["name"] for stage in point["stages"]] == ["data", "policy", "evaluate"]
    assert point["metrics"]["evaluate/return"] > 0


def test_push_t_knows_its_own_columns(shared_data):
    env = pytest.importorskip("hydrarig.envs.pusht").PushT()
    with np.load(shared_data / "pusht/keypoints.npz") as file:
        actions, states = (
            np.split(file[n], file["episode_ends"][:-1]) for n in ("actions", "states")
        )
    require_same_columns(table(zip(actions, states)), env)
    for order in (np.r_[2:18, 0:2], np.r_[1, 0, 2:18], np.r_[0:2, 4:6, 2:4, 6:18]):
        with pytest.raises(ValueError, match="order and units"):
            require_same_columns(table(zip(actions, (one[:, order] for one in states))), env)


def test_push_t_from_pixels_exports_and_plays_outside(rig):
    env = pytest.importorskip("hydrarig.envs.pusht").PushT()
    pairs = demonstrate(env, lambda e: e.observation[:2] + np.array([4, -3]), 5)
    actions, states = map(np.concatenate, zip(*pairs))
    (folder := rig.folder / "demos").mkdir()
    ends = np.arange(1, 6) * 20
    np.savez(folder / "a.npz", actions=actions, states=states, episode_ends=ends, fps=10)
    np.savez(folder / "b.npz", images=np.array([env.images()["pixels"]] * 100), episode_ends=ends)
    (point,) = rig(
        *("+experiment=pusht_pixels", "data.path=demos", "data.train_episodes=4", "policy=flow"),
        *("policy.steps=3", "policy.batch_size=4", "checkpoint_seconds=0.001"),
        *("evaluate.episodes=2", "evaluate.batch_size=1", "env.episode_length=12"),
    )
    assert "cannot checkpoint" not in rig.stderr
    assert point["metrics"]["data/steps"] == 80
    logged = open_run(point["id"], rig.store).history("evaluate")
    assert [line["episode"] for line in logged] == [0, 1]

    rig.raw("export", point["id"], "--format", "policy", "--out", "robot").check_returncode()
    assert json.loads((rig.folder / "robot/bundle.json").read_text())["action_high"] == [512, 512]
    robot, rewards = bundle.load(rig.folder / "robot"), []
    assert (robot.fps, len(robot.state_names)) == (10, 2)
    env.reset(logged[1]["seed"])
    robot.reset(env.previous_action())
    for _ in range(12):
        rewards.append(env.step(robot.act(env.observation[:2], images=env.images())).reward)
    assert max(rewards) == pytest.approx(logged[1]["best_reward"])
    assert sum(rewards) == pytest.approx(logged[1]["return"])


class Described(DummyEnv):
    def expert(self):
        return np.zeros(2)

    def images(self):
        return {"wrist": np.full((8, 8, 3), self.elapsed, np.uint8)}

    def instruction(self):
        return f"scene {self.seed}"


def test_a_recording_keeps_an_envs_images_and_instructions(tmp_path):
    counts = {"episodes": 3, "image_size": 8, "seed": 0, "max_steps": 4, "score_episodes": 1}
    settings = record.RecordSettings(**counts, noise=0, video=True)
    record.run(ctx := Context(tmp_path), Described, settings, SurveyLayout())
    ctx.close()
    data = Demonstrations(EpisodePack(tmp_path / "pack").episodes("train"), 4, None)
    assert (data.images["wrist"][:, 0, 0, 0].tolist(), data.instructions) == (
        [0, 1, 2, 3],
        ["scene 0"],
    )
