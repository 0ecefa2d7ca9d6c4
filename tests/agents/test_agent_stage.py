import json
from pathlib import Path

import pytest

from hydrarig.packs.episodes import EpisodePack

SUITES = "env=dummy,dmc/reacher_easy,mujoco/half_cheetah,robotics/fetch_pick_and_place"

# SAC that can die without warning in the middle of an episode, once for each task.
MORTAL = """
import os, pathlib, signal
from hydrarig.agents.sac import Sac, SacSettings

class Mortal(Sac):
    def __init__(self, *, spec, seed, device):
        super().__init__(spec=spec, seed=seed, device=device, settings=SacSettings(hidden=(8,)))
        self.grave = pathlib.Path(f"died-{spec.observation_shape[0]}")
        self.calls = 0

    def update(self, replay):
        self.calls += 1
        if "MORTAL" in os.environ and self.calls == 17 and not self.grave.exists():
            self.grave.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().update(replay)
"""

LAB = """
import gymnasium, numpy as np, torch

class Slider(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-3, 3, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1, 1, 1)
        self.time = 0
        return self.place, {}

    def step(self, action):
        self.time += 1
        assert self.time <= 6, 'training and evaluation share this env'
        self.place = self.place + action
        return self.place, -abs(self.place[0]), False, False, {}

gymnasium.register("Slider-v0", Slider, max_episode_steps=6)

class Counter:
    def __init__(self, *, spec, seed, device, rate: float):
        self.actor, self.rate = torch.nn.Module(), rate
        self.actor.register_buffer("gain", torch.zeros(1))
        self.state_dict, self.load_state_dict = self.actor.state_dict, self.actor.load_state_dict

    def act(self, observation, explore):
        return -self.actor.gain.numpy() * observation

    def update(self, replay):
        self.actor.gain += self.rate
        return {}
"""


def folder(point, stage):
    return Path(next(s["path"] for s in point["stages"] if s["name"] == stage))


def test_in_every_suite_a_killed_agent_resumes_to_the_same_bytes(rig):
    (rig.folder / "mortal.py").write_text(MORTAL)
    command = ["-m", SUITES, "target=agent", "+agent.learner._target_=mortal.Mortal"]
    command += ["agent.steps=36", "agent.random_steps=5", "agent.max_steps=null"]
    command += ["env.episode_length=12", "agent.evaluate_every=15", "agent.evaluation_episodes=1"]
    whole = rig(*command, "store=whole")
    rig.env["MORTAL"] = "1"
    rig(*command, "checkpoint_seconds=0", status=1)
    assert len(list(rig.folder.glob("died-*"))) == 4
    for expected, resumed in zip(whole, rig(*command), strict=True):
        assert [stage["state"] for stage in resumed["stages"]] == ["resumed"]
        assert resumed["metrics"] == expected["metrics"]
        first, second = folder(expected, "agent"), folder(resumed, "agent")
        for name in ("actor.safetensors", "metrics.jsonl", "learning_curve.png"):
            assert (first / name).read_bytes() == (second / name).read_bytes()
        lines = map(json.loads, (second / "metrics.jsonl").read_text().splitlines())
        assert [line["step"] for line in lines if "episode_return" in line] == [11, 23, 35]


@pytest.mark.parametrize("task", ["'lab:Slider-v0'", "{_target_: lab.Slider}"])
def test_a_users_agent_demonstrates_in_a_users_env_with_its_best_weights(rig, task):
    (rig.folder / "lab.py").write_text(LAB)
    (rig.folder / "conf/experiment").mkdir(parents=True)
    (rig.folder / "conf/experiment/mine.yaml").write_text(
        f"""# @package _global_
defaults: [override /env: gym]
env: {{task: {task}, episode_length: 6}}
agent:
  steps: 12
  random_steps: 0
  evaluate_every: 4
  learner: {{_target_: lab.Counter, rate: 0.25}}
data: {{episodes: 4, score_episodes: 2}}
"""
    )
    (point,) = rig("--config-dir", "conf", "+experiment=mine", "target=data")
    assert point["metrics"]["agent/best_step"] == 4  # a gain of 1; later ones overshoot
    assert point["metrics"]["data/demonstrator_return"] == pytest.approx(0, abs=1e-6)
    for episode in EpisodePack(folder(point, "data") / "pack").episodes("train"):
        assert (episode.actions == -episode.states).all()
        assert episode.rewards.min() < 0  # the executed actions were disturbed


def test_training_seeds_share_a_demonstrator_unless_it_is_the_target(rig):
    def agents(*arguments):
        points = rig("-m", "env=dummy", "dry_run=true", *arguments)
        return {s["key"] for point in points for s in point["stages"] if s["name"] == "agent"}

    assert len(agents("target=data", "seed=0,1", "env.hide=[],[0]")) == 1
    assert len(agents("target=agent", "seed=0,1")) == 2
