"""SAC beside Stable-Baselines3 on Pendulum-v1, on one thread, in CPU time.

    pip install stable-baselines3
    python -m benchmarks.sac [--seeds 5] [--only 64x64]

The two learners take turns of 500 steps, so that both meet the same machine. After each turn
both are scored, off the clock, on the same ten episodes.
"""

import argparse
import time
from dataclasses import dataclass, field

import gymnasium
import numpy as np
import torch
from stable_baselines3 import SAC

from hydrarig.agents.base import controller
from hydrarig.agents.sac import Sac, SacSettings
from hydrarig.agents.trainer import AgentSettings, Trainer
from hydrarig.envs import play
from hydrarig.envs.gym import GymEnv

TASK = "Pendulum-v1"
GOAL = -200
TURN = 500
MOST_STEPS = 15_000
# Settings, random steps, and the step at which returns are compared.
SETUPS = {
    # What `env=mujoco/pendulum` runs.
    "64x64": (
        SacSettings(hidden=(64, 64), batch=128, lr=3e-3, tau=0.02, n_step=3, temperature=0.1),
        500,
        3500,
    ),
    # Stable-Baselines3's defaults.
    "256x256": (SacSettings(), 100, 4000),
}


@dataclass
class Run:
    seconds: list[float] = field(default_factory=list)  # of each turn
    returns: list[float] = field(default_factory=list)

    def turns_to_goal(self):
        return next((i + 1 for i, score in enumerate(self.returns) if score >= GOAL), None)


def ours(settings, random_steps, seed):
    env = GymEnv(task=TASK)
    agent = Sac(spec=env.spec, seed=seed, device="cpu", settings=settings)
    trainer = Trainer(env, agent, AgentSettings(steps=MOST_STEPS, random_steps=random_steps), seed)
    return lambda: [trainer.step() for _ in range(TURN)], controller(agent)


def theirs(settings, random_steps, seed):
    model = SAC(
        "MlpPolicy",
        gymnasium.make(TASK),
        learning_rate=settings.lr,
        learning_starts=random_steps,
        batch_size=settings.batch,
        tau=settings.tau,
        gamma=settings.gamma,
        n_steps=settings.n_step,
        ent_coef=f"auto_{settings.temperature}",
        policy_kwargs={"net_arch": list(settings.hidden)},
        seed=seed,
        device="cpu",
    )
    return (
        lambda: model.learn(TURN, reset_num_timesteps=False),
        lambda env: model.predict(env.observation, deterministic=True)[0],
    )


def race(settings, random_steps, compared_at, seed):
    """Train both until each has passed `compared_at` steps and reached the goal."""
    examiner = GymEnv(task=TASK)
    learners = [make(settings, random_steps, seed) for make in (ours, theirs)]
    runs = [Run(), Run()]
    for steps in range(0, MOST_STEPS, TURN):
        for (train, act), run in zip(learners, runs):
            if steps < compared_at or not run.turns_to_goal():
                start = time.process_time()
                train()
                run.seconds.append(time.process_time() - start)
                run.returns.append(play.score(examiner, act, range(10))["return"])
    return runs


def summarise(runs, compared_at):
    """Medians over seeds. The first turn, with its random steps, does not count towards speed."""
    turns = [run.turns_to_goal() for run in runs]
    return {
        "steps/s": np.median([TURN / s for run in runs for s in run.seconds[1:]]),
        f"return at {compared_at}": np.median([r.returns[compared_at // TURN - 1] for r in runs]),
        "steps to goal": np.median([n * TURN if n else np.inf for n in turns]),
        "seconds to goal": np.median(
            [sum(run.seconds[:n]) if n else np.inf for run, n in zip(runs, turns)]
        ),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", choices=SETUPS)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    to_goal = {}
    for name in [arguments.only] if arguments.only else SETUPS:
        races = []
        for seed in range(arguments.seeds):
            races.append(race(*SETUPS[name], seed))
            for who, run in zip(("hydrarig", "SB3"), races[-1]):
                print(name, f"seed {seed}", who, np.round(run.returns).astype(int), flush=True)
        mine, peer = (summarise(runs, SETUPS[name][2]) for runs in zip(*races))
        for measure in mine:
            print(f"{name} {measure}: hydrarig {mine[measure]:.1f}, SB3 {peer[measure]:.1f}")
        print(f"{name} speed ratio: {mine['steps/s'] / peer['steps/s']:.2f}x", flush=True)
        to_goal[name] = mine["seconds to goal"], peer["seconds to goal"]
    if not arguments.only:
        ratio = to_goal["256x256"][1] / to_goal["64x64"][0]
        print(f"hydrarig's preset reaches {GOAL} {ratio:.1f}x sooner than SB3's defaults")


if __name__ == "__main__":
    main()
