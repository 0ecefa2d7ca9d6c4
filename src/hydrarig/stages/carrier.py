"""The trained carrier as it is deployed, with its scores on held-out scenes."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from hydrarig import Context, ranges
from hydrarig.carrier import export, saved
from hydrarig.carrier.base import Carrier
from hydrarig.carrier.schedule import Schedule
from hydrarig.carrier.scoring import METHODS, Scorer
from hydrarig.carrier.surveys import Surveys
from hydrarig.frames import SurveyLayout
from hydrarig.packs.episodes import EpisodePack
from hydrarig.stages import excerpt
from hydrarig.stages.carrier_pretrain import mean_loss, training_surveys

PICTURED = 4


@dataclass(frozen=True, kw_only=True)
class Settings:
    score_split: Literal["validation", "test"]
    score_scenes: int

    def __post_init__(self) -> None:
        ranges.at_least(self, 0, "score_scenes")


def run(
    ctx: Context,
    model: Callable[[], Carrier],
    settings: Settings,
    schedule: Schedule,
    survey: SurveyLayout,
) -> dict[str, float]:
    carrier = model().to(ctx.device)
    if (surveys := training_surveys(ctx, carrier, survey)) is None:
        return {}
    trained, trajectory = ctx.inputs["carrier_train"], schedule.deployed()
    card = replace(saved.restore(carrier, trained), trajectory=[mode.value for mode in trajectory])
    saved.save(carrier, card, ctx.out)
    # This result holds all that is known of the carrier, so phase B's log and weights too.
    excerpt.copy(trained, ["weights"], ctx.out)
    log = [json.loads(line) for line in (trained / "metrics.jsonl").read_text().splitlines()]
    for record in log:
        ctx.log(**record)
    metrics = mean_loss([record["loss"] for record in log])
    if (held_out := _held_out(ctx, carrier, survey, settings)) is None:
        return metrics
    return metrics | _score(ctx, Scorer(carrier, held_out, trajectory, surveys[0]))


def _held_out(
    ctx: Context, carrier: Carrier, survey: SurveyLayout, settings: Settings
) -> Surveys | None:
    split = settings.score_split
    pack = EpisodePack(ctx.inputs["data"] / "pack", "evaluation")
    if not (episodes := pack.episodes(split)[: settings.score_scenes]):
        print(
            f"no scores: {pack.count(split)} {split} scenes, score_scenes={settings.score_scenes}"
        )
        return None
    bounds = pack.meta.get("bounds")
    return Surveys(episodes, survey, split=split, bounds=bounds, observed_depth=carrier.reads_depth)


def _score(ctx: Context, scorer: Scorer) -> dict[str, float]:
    count = len(scorer.surveys)
    for index in ctx.steps(count, scorer=scorer):
        scorer.step(index)
    shown = [scorer.compare(index) for index in range(min(count, PICTURED))]
    export.save_picture(shown, ctx.out / "rendering.png")
    export.save_ply(shown[0].scene, ctx.out / "scene.ply")
    scenes = {
        survey.id: dict(zip(METHODS, (sums[:, 1] / sums[:, 0]).tolist()))
        for survey, sums in zip(scorer.surveys, scorer.sums.sum(2))
    }
    text = json.dumps({"version": saved.VERSION, "depth_abs_rel": scenes}, indent=1)
    (ctx.out / "scores.json").write_text(text + "\n")
    return scorer.metrics()
