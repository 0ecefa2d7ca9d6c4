"""Phase A of the carrier, and the training loop that phase B shares."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

from hydrarig import Context, ranges
from hydrarig.carrier import saved
from hydrarig.carrier.base import Carrier
from hydrarig.carrier.surveys import Surveys
from hydrarig.carrier.training import Phase, Trainer
from hydrarig.frames import SurveyLayout
from hydrarig.packs.episodes import EpisodePack

REPORTED_STEPS = 50
NO_FRAMES = "the data has no posed frames, so there is no carrier to train"


@dataclass(frozen=True, kw_only=True)
class Shared:
    """The settings of both phases."""

    anneal: bool
    mirror: bool
    keep_every: int

    def __post_init__(self) -> None:
        ranges.positive(self, *(name for name in vars(self) if name.endswith("rate")))
        ranges.at_least(self, 0, *(name for name, v in vars(self).items() if isinstance(v, int)))

    def phase(self, steps: int, lr: float) -> Phase:
        return Phase(steps=steps, lr=lr, anneal=self.anneal, mirror=self.mirror)


@dataclass(frozen=True, kw_only=True)
class Settings(Shared):
    pretrain_steps: int
    pretrain_rate: float


def training_surveys(ctx: Context, carrier: Carrier, survey: SurveyLayout) -> Surveys | None:
    """None if the data has no frames, which is then printed and recorded for later stages."""
    pack = EpisodePack(ctx.inputs["data"] / "pack")
    if "frames.rgb" not in pack.shapes:
        print(NO_FRAMES)
        ctx.note(nothing_to_do=NO_FRAMES)
        (ctx.out / saved.NO_FRAMES).write_text(NO_FRAMES + "\n")
        return None
    return Surveys(
        pack.episodes("train"),
        survey,
        split="train",
        bounds=pack.meta.get("bounds"),
        observed_depth=carrier.reads_depth,
        cache_bytes=ctx.resources.get("cache_megabytes", 0) * 2**20,
    )


def train(ctx: Context, trainer: Trainer, keep_every: int) -> dict[str, float]:
    """Run a phase. Reports the mean loss of its last steps."""
    carrier, steps = trainer.carrier, trainer.phase.steps
    recent: list[float] = []
    for step in ctx.steps(steps, model=carrier, optimizer=trainer.optimizer, recent=recent):
        record = trainer.step(step)
        ctx.log(**record)
        recent[:] = [*recent, record["loss"]][-REPORTED_STEPS:]
        if keep_every and (done := record["global_step"] + 1) % keep_every == 0:
            saved.save_weights(carrier, ctx.out / "weights" / f"{done:06}.safetensors")
    return mean_loss(recent)


def mean_loss(losses: list[float]) -> dict[str, float]:
    return {"loss": fmean(losses[-REPORTED_STEPS:])} if losses else {}


def run(
    ctx: Context, model: Callable[[], Carrier], settings: Settings, survey: SurveyLayout, seed: int
) -> dict[str, float]:
    carrier = model().to(ctx.device)
    if (surveys := training_surveys(ctx, carrier, survey)) is None:
        return {}
    if (origin := ctx.inputs.get("warm_start")) is not None:
        try:
            saved.restore(carrier, origin)
        except ValueError as error:
            raise ValueError(f"carrier.warm_start: {error}") from error
    saved.save_weights(carrier, ctx.out / "weights" / f"{0:06}.safetensors")
    phase = settings.phase(settings.pretrain_steps, settings.pretrain_rate)
    metrics = train(ctx, Trainer(carrier, surveys, phase, seed=seed), settings.keep_every)
    card = saved.Card(
        model=carrier.config(),
        steps=phase.steps,
        bounds=None if surveys.bounds is None else surveys.bounds.tolist(),
        warmup=survey.warmup,
        trajectory=["OFF"] * survey.stream,
        warm_start=saved.digest(origin) if origin else None,
    )
    saved.save(carrier, card, ctx.out)
    return metrics
