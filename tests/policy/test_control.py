from dataclasses import replace

import numpy as np
import pytest

from hydrarig.envs import play
from hydrarig.envs.base import Env, Outcome
from hydrarig.frames import SurveyLayout
from hydrarig.packs.episodes import Episode
from hydrarig.policy import rollout
from hydrarig.policy.controller import Controller
from hydrarig.policy.demonstrations import Demonstrations
from hydrarig.policy.settings import PolicySettings


class Balance(Env):
    """An unstable pole under torque. It ends when the pole falls, or early by its seed."""

    def __init__(self):
        super().__init__(
            observation=[0, 0], action_low=[-1], action_high=[1], time_limit=40, fps=10
        )

    def _reset(self, seed):
        self.pole = np.random.default_rng(seed).uniform(-0.2, 0.2, 2)
        return self.pole

    def _step(self, action):
        speed = self.pole[1] + 0.3 * self.pole[0] + 0.3 * action[0]
        self.pole = np.array([self.pole[0] + 0.3 * speed, speed])
        fell = abs(self.pole[0]) > 1
        return Outcome(self.pole, 1 - abs(self.pole[0]), fell or self.elapsed == 40 - self.seed % 5)

    def expert(self):
        return self.clip([-2.5 * self.pole[0] - 2 * self.pole[1]])


@pytest.fixture(scope="module")
def balancer(codec_of, train):
    env, rng, episodes = Balance(), np.random.default_rng(0), []
    for seed in range(100, 130):
        env.reset(seed)
        states, actions, *_ = play.play(
            env, play.scripted, disturbances=rng.normal(0, 0.2, (40, 1))
        )
        episodes.append(Episode(str(seed), "train", str(seed), actions, states))
    codec = codec_of(episodes, horizon=2, order=0, tolerance=0.02)
    return Controller(train(episodes, codec, steps=240, relative=False)[0], None, execute=1)


def roll(controller, seeds):
    return rollout.roll_out(controller, [Balance() for _ in seeds], seeds, SurveyLayout(), 0)


def test_torque_feedback_holds_an_unstable_pole(balancer):
    players = {"demonstrator": play.scripted, "random": play.uniform(np.random.default_rng(0))}
    yardsticks = {
        f"{n}_return": play.score(Balance(), p, range(8))["return"] for n, p in players.items()
    }
    scores = rollout.summarise(roll(balancer, range(8)), yardsticks)
    assert 0.95 < scores["score"] < 1.02
    assert "success" not in scores


def test_episodes_in_lockstep_equal_episodes_run_alone(balancer):
    for result in roll(balancer, range(5)):
        env, total = Balance(), 0
        state = env.reset(result["seed"])
        balancer.reset(env.previous_action())
        while not env.done:
            state, reward, *_ = env.step(balancer.act(state))
            total += reward
        assert (result["return"], result["steps"]) == (pytest.approx(total), 40 - result["seed"])


def test_misuse_of_a_controller_is_named(balancer):
    fresh = Controller(balancer.policy, None, 1)
    with pytest.raises(RuntimeError, match="call reset"):
        fresh.act([0, 0])
    fresh.reset([0])
    with pytest.raises(ValueError, match="state must have 2 entries"):
        fresh.act([0, 0, 0])
    with pytest.raises(ValueError, match="state holds NaN"):
        fresh.act([0, np.nan])
    with pytest.raises(ValueError, match="needs a survey"):
        Controller(balancer.policy, print, 1).reset([0])


def test_success_is_reported_by_kind():
    rows = [("near", True, 1), ("near", False, 3), ("far", False, 5)]
    results = [
        {"scene": {"kind": k}, "success": s, "return": r, "best_reward": r / 2} for k, s, r in rows
    ]
    scores = rollout.summarise(results, {"random_return": 1, "demonstrator_return": 9})
    wanted = {"success": 1 / 3, "success_near": 0.5, "success_far": 0, "return": 3, "score": 0.25}
    wanted["best_reward"] = 1.5
    assert {name: scores[name] for name in wanted} == wanted


def test_chunks_and_past_actions_stay_within_their_episode(wander):
    episodes = [
        replace(e, actions=e.actions[:n], states=e.states[:n]) for e, n in zip(wander(), (1, 6, 2))
    ]
    data = Demonstrations(episodes, 4, None)
    steps = np.arange(len(data))
    found = zip(data.observation(steps, np.empty((9, 0))).past, *data.chunks(steps))
    for episode in episodes:
        length = len(episode.actions)
        padded = [episode.info["previous"]] * 2 + [*episode.actions] + [episode.actions[-1]] * 3
        for start, (past, chunk, happened) in zip(range(length), found):
            np.testing.assert_array_equal(np.vstack([past, chunk]), padded[start : start + 6])
            assert happened.sum() == min(4, length - start)


def test_states_in_only_some_episodes_are_refused(wander):
    with pytest.raises(ValueError, match="episode 0 has no states"):
        Demonstrations([wander(states=False)[0], wander()[1]], 4, None)


@pytest.mark.parametrize("goal", [(0, 1), (0, 1, 1), (0, 1, -1)])
def test_a_goal_must_hold_a_point(goal):
    with pytest.raises(ValueError, match=r"^goal must"):
        PolicySettings(goal=goal)
