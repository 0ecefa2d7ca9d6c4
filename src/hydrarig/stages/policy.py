"""The `policy` stage: imitate the train split, through the fitted codec and the frozen carrier."""

from collections.abc import Callable

from hydrarig import Context
from hydrarig.carrier import deploy
from hydrarig.carrier.base import Carrier
from hydrarig.codec import ActionCodec
from hydrarig.packs.episodes import EpisodePack
from hydrarig.policy.base import Policy, PolicySettings, Sizes
from hydrarig.policy.demonstrations import Demonstrations, Sight

LOG_STEPS = 10


def load_sight(ctx: Context, carrier: Callable[[], Carrier] | None) -> Sight | None:
    """None with `carrier=none`, and for data without camera frames."""
    deployed = deploy.load(carrier, ctx.inputs["carrier"], ctx.device) if carrier else None
    return deployed.scenes if deployed else None


def run(
    ctx: Context,
    model: Callable[..., Policy],
    settings: PolicySettings,
    load_codec: Callable[..., ActionCodec],
    carrier: Callable[..., Carrier] | None,
    seed: int,
) -> dict[str, float]:
    codec = load_codec(ctx.inputs["codec"] / "codec")
    sight = load_sight(ctx, carrier)
    episodes = EpisodePack(ctx.inputs["data"] / "pack").episodes("train")
    data = Demonstrations(episodes, codec.horizon, sight)
    channels = len(data.scene(0).features) if sight else 0
    sizes = Sizes(state=data.states.shape[1], scene_channels=channels)
    policy = model(settings=settings, codec=codec, sizes=sizes).to(ctx.device)

    metrics: dict[str, float] = {"parameters": sum(p.numel() for p in policy.parameters())}
    for lesson in policy.lessons(data, seed):
        name = f"{lesson.name}_loss"
        for step in ctx.steps(lesson.steps, policy=policy, lesson=lesson):
            lesson.step(step)
            if (step + 1) % LOG_STEPS == 0 or step + 1 == lesson.steps:
                ctx.log(**{name: lesson.recent_loss})
        if lesson.steps:
            metrics[name] = lesson.recent_loss
    policy.save(ctx.out / "policy")
    return metrics
