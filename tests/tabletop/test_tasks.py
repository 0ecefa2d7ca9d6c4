import collections

import mujoco
import numpy as np
import pytest

from hydrarig.envs import play
from hydrarig.envs.tabletop.pick import Pick
from hydrarig.envs.tabletop.reach import Reach
from hydrarig.envs.tabletop.scenes import draw_scene
from hydrarig.frames import SurveyLayout

LAYOUT = SurveyLayout()
tasks = pytest.mark.parametrize("task", [Reach, Pick])


def red_points(frames):
    """World points [N, 3] of the red pixels, by the pinhole model alone."""
    frame, v, u = np.nonzero(frames.rgb[..., 0] > 3.0 * frames.rgb[..., 1])
    rays = np.linalg.solve(frames.lens[0], np.stack([u, v, np.ones_like(u)])).T
    rays *= frames.depth[frame, v, u, None] / np.linalg.norm(rays, axis=1, keepdims=True)
    return np.einsum("nij,nj->ni", frames.pose[frame, :3, :3], rays) + frames.pose[frame, :3, 3]


@tasks
def test_the_expert_succeeds_and_a_random_policy_does_not(task):
    assert play.score(task(), play.scripted, range(12))["success"] == 1
    assert play.score(task(), play.uniform(np.random.default_rng(0)), range(6))["success"] == 0


def test_scene_kinds_come_in_their_shares():
    kinds = collections.Counter(draw_scene(np.random.default_rng(s)).kind for s in range(1000))
    shares = {kind: count / 1000 for kind, count in kinds.items()}
    assert shares == pytest.approx({"static": 0.40, "moved": 0.45, "hidden": 0.15}, abs=0.05)


@tasks
def test_only_static_scenes_give_the_target_away_during_warmup(task):
    env, kinds = task(), set()
    for seed in range(30):
        env.reset(seed)
        frames, facts = env.survey(LAYOUT, 48), env.describe()
        early, late = red_points(frames[:4]), red_points(frames[9:12])
        assert np.linalg.norm(np.median(late, axis=0)[:2] - facts["target"][:2]) < 0.03
        if facts["kind"] == "hidden":
            assert len(early) == 0
        else:
            miss = np.linalg.norm(np.median(early, axis=0)[:2] - facts["target"][:2])
            assert miss < 0.03 if facts["kind"] == "static" else miss > 0.07
        kinds.add(facts["kind"])
    assert len(kinds) == 3


@tasks
def test_the_state_says_nothing_of_the_target(task):
    env = task()
    pairs = np.array([[*env.reset(seed)[:2], *env.describe()["target"]] for seed in range(200)])
    assert abs(np.corrcoef(pairs.T)[:2, 2:]).max() < 0.2
    before = env._observe()
    env._put_target(env.data, np.array([0.1, -0.1, 1.0]))
    mujoco.mj_forward(env.model, env.data)
    np.testing.assert_array_equal(env._observe(), before)


@tasks
def test_a_survey_repeats_and_leaves_the_episode_alone(task):
    filmed, plain = task(), task()
    filmed.reset(3), plain.reset(3)
    first, second = (filmed.survey(LAYOUT, 16) for _ in range(2))
    np.testing.assert_array_equal(first.depth, second.depth)
    np.testing.assert_array_equal(*(play.play(e, play.scripted).states for e in (filmed, plain)))


@pytest.mark.parametrize("layout", [(1, 0, 1), (2, 1, 3), (5, 20, 1)])
def test_any_layout_is_filmed(layout):
    env, layout = Reach(), SurveyLayout(**dict(zip(("warmup", "stream", "queries"), layout)))
    env.reset(0)
    assert env.survey(layout, 8).rgb.shape == (layout.total, 8, 8, 3)


def test_depth_carries_three_millimetres_of_noise():
    env = Reach()
    env.reset(0)
    frames = env.survey(LAYOUT, 64)[-1:]
    rays = np.linalg.solve(
        frames.lens[0], np.stack([*np.indices((64, 64))[::-1], np.ones((64, 64))]).reshape(3, -1)
    )
    down = (frames.pose[0, :3, :3] @ (rays / np.linalg.norm(rays, axis=0)))[2]
    error = frames.depth.ravel() + frames.pose[0, 2, 3] / down  # against the plane z = 0
    assert error[abs(error) < 0.012].std() == pytest.approx(0.003, rel=0.1)


@tasks
def test_the_previous_action_holds_still(task):
    env = task()
    start = env.reset(5)
    for _ in range(5):
        state = env.step(env.previous_action()).observation
    np.testing.assert_allclose(state, start, atol=1e-3)


@pytest.mark.parametrize(("column", "change"), [(5, np.pi / 2), (6, 1)])
def test_picking_needs_the_right_yaw_and_the_gripper(column, change):
    def spoiled(env):
        if column == 5 and env.elapsed == 0:
            env.scene.target[2] -= np.copysign(change, env.scene.target[2])
        return env.expert() + change * (column == 6) * np.eye(7)[6]

    assert play.score(Pick(), spoiled, range(6))["success"] == 0
