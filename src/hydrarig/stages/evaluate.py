"""The `evaluate` stage: closed-loop episodes on unseen seeds, or scores on held-out recordings."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hydrarig import Context, ranges
from hydrarig.carrier.base import Carrier
from hydrarig.envs.base import Env
from hydrarig.envs.seeds import EPISODES, STREAMS, episode_seed
from hydrarig.frames import SurveyLayout
from hydrarig.packs.episodes import EpisodePack
from hydrarig.policy import offline, rollout
from hydrarig.policy.base import Policy
from hydrarig.policy.controller import Controller
from hydrarig.policy.demonstrations import Demonstrations, Sight
from hydrarig.policy.storage import load_policy
from hydrarig.stages.policy import load_sight

FORMAT = 1
OFFLINE_BATCH = 256
LOGGED = ("seed", "return", "best_reward", "success", "steps")


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings:
    episodes: int
    seed: int
    batch_size: int
    films: int
    chunks: int

    def __post_init__(self) -> None:
        ranges.between(self, 1, EPISODES, "episodes")
        ranges.between(self, 0, STREAMS - 1, "seed")
        ranges.between(self, 1, 4096, "batch_size")
        ranges.between(self, 0, 16, "films")
        ranges.between(self, 1, 10**7, "chunks")


@dataclass(frozen=True, kw_only=True)
class Replanning:
    execute: int | None

    def __post_init__(self) -> None:
        ranges.at_least(self, 1, "execute")


def run(
    ctx: Context,
    model: Callable[..., Policy],
    settings: EvaluateSettings,
    replanning: Replanning,
    load_codec: Callable[..., Any] | None,
    carrier: Callable[..., Carrier] | None,
    env: Callable[[], Env] | None,
    survey: SurveyLayout,
) -> dict[str, float]:
    codec = load_codec(ctx.inputs["codec"] / "codec") if load_codec else None
    sight = load_sight(ctx, carrier)
    policy = load_policy(model, ctx.inputs["policy"] / "policy", codec, ctx.device)
    pack = EpisodePack(ctx.inputs["data"] / "pack", purpose="evaluation")
    results: list[rollout.Result] = []
    if env is None:
        _score_recordings(ctx, policy, sight, pack, settings.chunks, results)
        kind, metrics = "chunks", offline.summarise(results, policy.spec.horizon)
    else:
        controller = Controller(policy, sight, replanning.execute)
        _play(ctx, controller, env, survey, pack, settings, results)
        kind, metrics = "episodes", rollout.summarise(results, pack.meta)
    (ctx.out / "results.json").write_text(json.dumps({"format": FORMAT, kind: results}) + "\n")
    if "tokens" in results[0]:
        tokens = sum(result["tokens"] for result in results) / len(results)
        metrics["tokens_per_action"] = tokens / policy.spec.horizon
    return {**metrics, kind: len(results)}


def _play(
    ctx: Context,
    controller: Controller,
    env: Callable[[], Env],
    survey: SurveyLayout,
    pack: EpisodePack,
    settings: EvaluateSettings,
    results: list[rollout.Result],
) -> None:
    seeds = [episode_seed("evaluate", index, settings.seed) for index in range(settings.episodes)]
    envs = [env() for _ in seeds[: settings.batch_size]]
    image_size = pack.shapes["frames.rgb"][0] if controller.needs_survey else 0
    for batch in ctx.steps(math.ceil(len(seeds) / len(envs)), results=results):
        videos: list[rollout.Film] = [[] for _ in range(settings.films if batch == 0 else 0)]
        due = seeds[batch * len(envs) : (batch + 1) * len(envs)]
        for result in rollout.roll_out(controller, envs, due, survey, image_size, videos):
            ctx.log(episode=len(results), **{name: result[name] for name in LOGGED})
            results.append(result)
        rollout.save_films(videos, envs[0], ctx.out / "rollout.gif")


def _score_recordings(
    ctx: Context,
    policy: Policy,
    sight: Sight | None,
    pack: EpisodePack,
    most: int,
    results: list[rollout.Result],
) -> None:
    # The policy stage reads neither split, and small datasets may have only one of them.
    episodes = [*pack.episodes("validation"), *pack.episodes("test")]
    if not episodes:
        raise ValueError("the data has no held-out episode to score: use target=policy")
    data = Demonstrations(episodes, policy.spec.horizon, sight)
    starts = offline.chunk_starts(data, most)
    for batch in ctx.steps(math.ceil(len(starts) / OFFLINE_BATCH), results=results):
        due = starts[batch * OFFLINE_BATCH : (batch + 1) * OFFLINE_BATCH]
        results += offline.score_chunks(policy, data, due)
