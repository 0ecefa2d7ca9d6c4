"""The `agent` stage: learn a demonstrator by reinforcement, and keep its best actor."""

from collections.abc import Callable

from hydrarig import Context
from hydrarig.agents import base as agents
from hydrarig.agents.curve import LearningCurve
from hydrarig.agents.trainer import AgentSettings, Trainer
from hydrarig.envs import play
from hydrarig.envs.base import Env
from hydrarig.envs.seeds import episode_seed


def run(
    ctx: Context,
    env: Callable[[], Env],
    learner: Callable[..., agents.Agent],
    settings: AgentSettings,
    seed: int,
) -> dict[str, float]:
    task, evaluation_task = env(), env()
    agent = agents.build(learner, task, seed, ctx.device)
    trainer, curve = Trainer(task, agent, settings, seed), LearningCurve()
    seeds = [episode_seed("agent_evaluate", i) for i in range(settings.evaluation_episodes)]
    for step in ctx.steps(settings.steps, trainer=trainer, curve=curve):
        taken = step + 1
        if episode := trainer.step():
            ctx.log(**episode)
            curve.episodes.append((taken, episode["episode_return"]))
        if taken % settings.evaluate_every == 0 or taken == settings.steps:
            scores = play.score(evaluation_task, agents.controller(agent), seeds)
            ctx.log(**scores)
            curve.evaluations.append((taken, scores))
            if curve.best()[0] == taken:
                agents.save_actor(agent, ctx.out)
    curve.draw(ctx.out / "learning_curve.png")
    best_step, best = curve.best()
    return {**best, "best_step": best_step, "final_return": curve.evaluations[-1][1]["return"]}
