import random

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st

from hydrarig.envs import play
from hydrarig.envs.dmc import DmcEnv
from hydrarig.envs.dummy import DummyEnv
from hydrarig.envs.gym import GymEnv
from hydrarig.envs.robotics import RoboticsEnv
from hydrarig.envs.seeds import EPISODES, episode_seed
from hydrarig.frames import SurveyLayout

TASKS = {
    "dummy": DummyEnv,
    "reacher": lambda **options: DmcEnv(domain="reacher", task="easy", **options),
    "pendulum": lambda **options: GymEnv(task="Pendulum-v1", **options),
    "cheetah": lambda **options: GymEnv(task="HalfCheetah-v5", **options),
    "fetch": lambda **options: RoboticsEnv(task="FetchPickAndPlace-v4", **options),
    "maze": lambda **options: RoboticsEnv(task="PointMaze_UMaze-v3", **options),
}
every_task = pytest.mark.parametrize("make", TASKS.values(), ids=TASKS)


def wander(env, steps, seed=0):
    act = play.uniform(np.random.default_rng(seed))
    return np.array([env.step(act(env)).observation for _ in range(steps)])


def finish(env):
    steps = []
    while not env.done:
        steps.append(env.step(env.previous_action()))
    return steps


@every_task
def test_an_episode_depends_on_its_seed_alone(make):
    env = make()
    first, path = env.reset(1), wander(env, 10)
    assert first.dtype == np.float32 and first.shape == env.spec.observation_shape
    assert (env.reset(2) != first).any()
    wander(env, 5, seed=9)
    assert (env.reset(1) == first).all()
    assert (wander(env, 10) == path).all()


@every_task
def test_a_new_env_continues_a_saved_episode_exactly(make):
    env, restored = make(), make()
    env.reset(3)
    wander(env, 5)
    env.reset(4)
    wander(env, 17)
    restored.load_state_dict(env.state_dict())
    assert (wander(restored, 25, seed=1) == wander(env, 25, seed=1)).all()


@every_task
def test_looking_at_an_env_does_not_change_its_episode(make):
    env = make()
    env.reset(5)
    undisturbed = wander(env, 6), wander(env, 6)
    env.reset(5)
    env.survey(SurveyLayout(), 16)
    before = wander(env, 6)
    assert env.spec.episode_length > 12
    env.picture(16), env.bounds, env.describe(), env.state_dict()
    np.testing.assert_array_equal((before, wander(env, 6)), undisturbed)


@every_task
def test_global_generators_are_left_alone(make):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before = states()
    env = make()
    env.reset(0)
    wander(env, 3)
    assert states() == before


@pytest.mark.parametrize("name", ["dummy", "reacher", "pendulum", "maze"])
def test_episode_length_replaces_the_limit_both_ways_and_time_is_not_termination(name):
    own = TASKS[name]().spec.episode_length
    assert own == {"dummy": 200, "reacher": 1000, "pendulum": 200, "maze": 300}[name]
    for length in (None, 7, own + 5):
        env = TASKS[name](episode_length=length)
        env.reset(0)
        steps = finish(env)
        assert len(steps) == env.spec.episode_length == (length or own)
        assert steps[-1].done and all(step.discount == 1 for step in steps)
    with pytest.raises(RuntimeError, match="call reset"):
        env.step(env.previous_action())


def test_termination_has_discount_zero_and_stops_a_repeat():
    single, repeated = (GymEnv(task="InvertedPendulum-v5", action_repeat=n) for n in (1, 1000))
    single.reset(0), repeated.reset(0)
    steps, (step,) = finish(single), finish(repeated)
    assert [s.discount for s in steps] == [1] * (len(steps) - 1) + [0]
    assert step.discount == 0 and step.reward == sum(s.reward for s in steps)
    assert (step.observation == steps[-1].observation).all()


@settings(max_examples=20)
@given(st.integers(1, 250))
def test_repeats_sum_rewards_up_to_the_time_limit(repeat):
    single, repeated = DummyEnv(), DummyEnv(action_repeat=repeat)
    single.reset(0), repeated.reset(0)
    rewards = [step.reward for step in finish(single)]
    expected = [sum(rewards[i : i + repeat]) for i in range(0, 200, repeat)]
    assert [step.reward for step in finish(repeated)] == pytest.approx(expected)
    assert repeated.spec.episode_length == len(expected)


def test_the_dummy_follows_its_equations_with_clipped_actions():
    env = DummyEnv()
    start = env.reset(0)
    step = env.step([5, -0.5])
    state = 0.97 * start + 0.15 * np.array([1, -0.5, 0, 0])
    assert np.abs(start).max() <= 0.1
    assert step.observation == pytest.approx(state)
    assert step.reward == pytest.approx(1 - np.mean(state**2) - 0.1 * (1 + 0.25) / 2)


def test_the_wrapper_gives_what_the_suite_gives():
    ours = RoboticsEnv(task="FetchReach-v4", env_kwargs={"reward_type": "dense"})
    theirs = gymnasium.make("FetchReach-v4", reward_type="dense")
    ours.reset(8), theirs.reset(seed=8)
    action = np.array([1, -1, 0.5, 0], dtype=np.float32)
    step, (seen, reward, *_, info) = ours.step(action), theirs.step(action)
    flat = np.concatenate([seen["achieved_goal"], seen["desired_goal"], seen["observation"]])
    assert (step.observation == flat.astype(np.float32)).all()
    assert (step.reward, step.success) == (reward, info["is_success"]) and -1 < reward < 0


def test_hidden_entries_reach_only_the_demonstrator():
    env = TASKS["reacher"](hide=("to_target", 0))
    assert env.spec.observation_shape == (3,)
    assert (env.reset(0) == env.full_observation[[1, 4, 5]]).all()


class Unseeded(gymnasium.Env):
    observation_space = action_space = spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        return np.random.default_rng().uniform(size=2), {}


def test_the_parts_of_a_tuple_observation_are_joined_in_order():
    class Pair(Unseeded):
        def reset(self, *, seed=None, options=None):
            return (np.array([[1, 2]]), 3), {}

    assert GymEnv(task=Pair, episode_length=1).reset(0).tolist() == [1, 2, 3]


def test_restoring_an_env_that_ignores_its_seed_is_refused():
    env = GymEnv(task=Unseeded, episode_length=5)
    env.reset(0)
    with pytest.raises(RuntimeError, match="must depend only on its seed"):
        env.load_state_dict(env.state_dict())


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_diverged_action_is_refused(value):
    env = DummyEnv()
    env.reset(0)
    with pytest.raises(ValueError, match="NaN or infinity"):
        env.step([0, value])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: GymEnv(task="CartPole-v1"), r"Discrete\(2\).*only continuous"),
        (lambda: GymEnv(task="HalfCheeta-v5"), "nearest are HalfCheetah-v5"),
        (lambda: GymEnv(task=Unseeded), "episode_length is required"),
        (lambda: DmcEnv(domain="walker", task="fly"), "one of stand, walk, run, got 'fly'"),
        (lambda: DmcEnv(domain="dragon", task="fly"), "domain must be one of acrobot"),
        (lambda: DummyEnv(hide=(4,)), "indices below 4"),
        (lambda: DummyEnv(action_repeat=0), "action_repeat must be at least 1"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("task", ["FetchReach-v4", "FetchPickAndPlace-v4", "PointMaze_UMaze-v3"])
def test_scripted_experts_reach_their_goals(task):
    assert play.score(RoboticsEnv(task=task), play.scripted, range(5))["success"] == 1


def test_a_survey_of_fetch_shows_the_goal_where_it_is():
    env = RoboticsEnv(task="FetchReach-v4")
    for seed in (0, 1):
        goal = env.reset(seed)[env.goals.desired]
        frames = env.survey(SurveyLayout(), 64)
        frame, v, u = np.nonzero((frames.rgb[..., 0] > 60) & ~frames.rgb[..., 1:].any(axis=-1))
        rays = np.stack([u, v, np.ones_like(u)], axis=1) @ np.linalg.inv(frames.lens[0]).T
        rays *= (frames.depth[frame, v, u] / np.linalg.norm(rays, axis=1))[:, None]
        points = np.einsum("nij,nj->ni", frames.pose[frame, :3, :3], rays)
        distances = np.linalg.norm(points + frames.pose[frame, :3, 3] - goal, axis=1)
        assert np.median(distances) == pytest.approx(0.02, abs=1e-3)  # the marker's radius
        assert (env.bounds[0] < goal).all() and (goal < env.bounds[1]).all()


@pytest.mark.filterwarnings("ignore:.*Box (observation|action) space")
@pytest.mark.parametrize("name", ["hydrarig/TabletopReach-v0", "hydrarig/TabletopPick-v0"])
def test_the_tabletop_tasks_pass_gymnasiums_checker(name):
    env = gymnasium.make(name, render_mode="rgb_array")
    check_env(env.unwrapped)
    assert (env.reset()[0] != env.reset()[0]).any()
    assert env.render().shape == (256, 256, 3)


@given(st.integers(0, EPISODES - 1), st.integers(0, EPISODES - 1), st.integers(), st.integers())
def test_recorded_and_evaluated_scenes_never_meet(i, j, stream, other):
    recorded, evaluated = episode_seed("record", i, stream), episode_seed("evaluate", j, other)
    assert 0 <= recorded < episode_seed("evaluate", 0) <= evaluated < 2**32


def test_hindsight_gets_the_tasks_own_reward():
    env = RoboticsEnv(task="FetchReach-v4", env_kwargs={"reward_type": "dense"})
    env.reset(0)
    step = env.step([1, 0, 0, 0])
    achieved, desired, reward = env.goals
    seen = step.observation[None]
    assert reward(seen[:, achieved], seen[:, desired]) == pytest.approx([step.reward], abs=1e-6)
