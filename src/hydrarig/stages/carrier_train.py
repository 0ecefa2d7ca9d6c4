"""Phase B of the carrier."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from hydrarig import Context
from hydrarig.carrier import saved
from hydrarig.carrier.base import Carrier
from hydrarig.carrier.schedule import Schedule
from hydrarig.carrier.training import Trainer
from hydrarig.frames import SurveyLayout
from hydrarig.stages.carrier_pretrain import Shared, train, training_surveys


@dataclass(frozen=True, kw_only=True)
class Settings(Shared):
    steps: int
    rate: float


def run(
    ctx: Context,
    model: Callable[[], Carrier],
    settings: Settings,
    schedule: Schedule,
    survey: SurveyLayout,
    seed: int,
) -> dict[str, float]:
    carrier = model().to(ctx.device)
    if (surveys := training_surveys(ctx, carrier, survey)) is None:
        return {}
    card = saved.restore(carrier, ctx.inputs["carrier_pretrain"])
    phase = settings.phase(settings.steps, settings.rate)
    trainer = Trainer(carrier, surveys, phase, seed=seed, schedule=schedule, done=card.steps)
    metrics = train(ctx, trainer, settings.keep_every)
    card = replace(
        card,
        steps=card.steps + phase.steps,
        bounds=None if surveys.bounds is None else surveys.bounds.tolist(),
        warmup=survey.warmup,
        trajectory=[mode.value for mode in schedule.deployed()],
    )
    saved.save(carrier, card, ctx.out)
    return metrics
