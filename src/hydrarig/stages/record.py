"""The `data` stage for simulators: survey each scene, demonstrate in it, and seal the pack."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from hydrarig import Context, ranges
from hydrarig.agents import base as agents
from hydrarig.envs import play
from hydrarig.envs.base import Env, Vector
from hydrarig.envs.seeds import EPISODES, STREAMS, episode_seed
from hydrarig.frames import SurveyLayout
from hydrarig.packs.episodes import Episode, EpisodePack, PackWriter
from hydrarig.packs.preview import preview

# By position, so that a scene keeps its split when more are recorded.
SPLITS = ("train", "validation", "test") + ("train",) * 7


@dataclass(frozen=True, kw_only=True)
class RecordSettings:
    episodes: int
    image_size: int
    seed: int
    noise: float
    max_steps: int | None
    score_episodes: int
    video: bool = False

    def __post_init__(self) -> None:
        ranges.between(self, 3, EPISODES, "episodes")
        ranges.between(self, 8, 2048, "image_size")
        ranges.between(self, 0, STREAMS - 1, "seed")
        ranges.between(self, 0, 1, "noise")
        ranges.at_least(self, 1, "max_steps")
        ranges.between(self, 1, EPISODES, "score_episodes")


def run(
    ctx: Context,
    env: Callable[[], Env],
    settings: RecordSettings,
    survey: SurveyLayout,
    learner: Callable[..., agents.Agent] | None = None,
) -> dict[str, float]:
    """Demonstrations come from the task's script or, given `learner`, from the `agent` stage."""
    task = env()
    demonstrator: play.Controller | None = play.scripted if task.spec.action_shape[0] else None
    if learner:
        agent = agents.build(learner, task, settings.seed, ctx.device)
        agents.load_actor(agent, ctx.inputs["agent"])
        demonstrator = agents.controller(agent)
    scores = _scores(task, demonstrator, settings.score_episodes) if demonstrator else {}
    task.reset(episode_seed("record", 0, settings.seed))
    meta = {
        "bounds": None if task.bounds is None else task.bounds.tolist(),
        "rest_action": task.previous_action().tolist(),
        "action_low": task.spec.action_low.tolist(),
        "action_high": task.spec.action_high.tolist(),
        **scores,
    }

    writer = PackWriter(ctx.out / "pack", fps=task.spec.fps, meta=meta)
    for index in ctx.steps(settings.episodes, writer=writer):
        writer.add(_episode(task, demonstrator, index, settings, survey))
    writer.seal()

    pack = EpisodePack(ctx.out / "pack", purpose="evaluation")
    preview(pack, ctx.out / "preview.png")
    steps = sum(e.info["steps"] for split in SPLITS[:3] for e in pack.episodes(split))
    return {"episodes": settings.episodes, "steps": steps, **scores}


def _scores(task: Env, demonstrator: play.Controller, episodes: int) -> dict[str, float]:
    """Baselines for a policy: played without noise, on the scenes that will evaluate it."""
    seeds = [episode_seed("evaluate", index) for index in range(episodes)]
    players = {"demonstrator": demonstrator, "random": play.uniform(np.random.default_rng(0))}
    return {
        f"{name}_{measure}": value
        for name, player in players.items()
        for measure, value in play.score(task, player, seeds).items()
    }


def _episode(
    task: Env,
    demonstrator: play.Controller | None,
    index: int,
    settings: RecordSettings,
    survey: SurveyLayout,
) -> Episode:
    seed = episode_seed("record", index, settings.seed)
    task.reset(seed)
    frames = task.survey(survey, settings.image_size)
    info = {**task.describe(), "seed": seed, "steps": 0}
    if instruction := task.instruction():
        info["task"] = instruction
    episode = Episode(
        id=f"{index:06d}",
        split=SPLITS[index % len(SPLITS)],
        group=f"scene-{seed}",
        actions=None,
        states=None,
        rewards=None,
        frames=frames,
        info=info,
    )
    if demonstrator is None:
        return episode
    info["previous"] = task.previous_action().tolist()
    spec, rng = task.spec, np.random.default_rng([seed, 1])
    # Each episode draws its noise level, so that some are nearly free of noise.
    deviation = rng.uniform(0, settings.noise) * (spec.action_high - spec.action_low) / 2
    disturbances = rng.normal(0, deviation, (spec.episode_length, *spec.action_shape))
    views = []

    def filmed(env: Env) -> Vector:
        views.append(env.images() if settings.video else {})
        return demonstrator(env)

    states, actions, rewards, success = play.play(
        task, filmed, disturbances=disturbances, max_steps=settings.max_steps
    )
    info.update(steps=len(actions), success=success)
    videos = {camera: np.array([view[camera] for view in views]) for camera in views[0]}
    if settings.video and not videos:
        raise ValueError("data.video is true, but the env's `images` gives none")
    return replace(episode, actions=actions, states=states, rewards=rewards, videos=videos or None)
