"""The `data` stage for simulators: film each scene, demonstrate in it, and seal the pack."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from hydrarig import Context, ranges
from hydrarig.agents import base as agents
from hydrarig.envs import play
from hydrarig.envs.base import Env
from hydrarig.envs.seeds import EPISODES, STREAMS, episode_seed
from hydrarig.frames import SurveyLayout
from hydrarig.packs.episodes import Episode, EpisodePack, PackWriter

# By position, so that a scene keeps its split when more are recorded.
SPLITS = ("train", "validation", "test") + ("train",) * 7
PREVIEW_SCENES = 6


@dataclass(frozen=True, kw_only=True)
class RecordSettings:
    episodes: int
    image_size: int
    seed: int
    noise: float
    max_steps: int | None
    score_episodes: int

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
    _preview(pack, ctx.out / "preview.png")
    steps = sum(e.info["steps"] for split in SPLITS[:3] for e in pack.episodes(split))
    return {"episodes": settings.episodes, "steps": steps, **scores}


def _scores(task: Env, demonstrator: play.Controller, episodes: int) -> dict[str, float]:
    """The yardsticks of a policy, undisturbed and on the scenes where it will be evaluated."""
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
    # A level for each episode, so that the pack holds calm episodes as well as rough ones.
    deviation = rng.uniform(0, settings.noise) * (spec.action_high - spec.action_low) / 2
    disturbances = rng.normal(0, deviation, (spec.episode_length, *spec.action_shape))
    states, actions, rewards, success = play.play(
        task, demonstrator, disturbances=disturbances, max_steps=settings.max_steps
    )
    info.update(steps=len(actions), success=success)
    return replace(episode, actions=actions, states=states, rewards=rewards)


def _preview(pack: EpisodePack, path: Path) -> None:
    """The first scenes' surveys, each a row of colour above a row of depth."""
    episodes, rows = pack.episodes("train"), []
    for index in range(min(PREVIEW_SCENES, len(episodes))):
        if (frames := episodes[index].frames) is None:
            return
        depth = np.hstack(list(frames.depth))
        nearest = depth.min(where=depth > 0, initial=1e9)
        grey = np.divide(255 * nearest, depth, out=np.zeros_like(depth), where=depth > 0)
        rows += [np.hstack(list(frames.rgb)), np.dstack([grey.astype(np.uint8)] * 3)]
    Image.fromarray(np.vstack(rows)).save(path)
