"""The `policy` stage: imitate the train split, through the codec and the carrier, if any."""

from collections.abc import Callable
from typing import Any

from hydrarig import Context
from hydrarig.carrier import deploy
from hydrarig.carrier.base import Carrier
from hydrarig.envs.base import Env
from hydrarig.packs.episodes import EpisodePack
from hydrarig.policy import compatibility
from hydrarig.policy.base import Policy
from hydrarig.policy.demonstrations import Demonstrations, Sight
from hydrarig.policy.settings import PolicySettings
from hydrarig.policy.spec import describe
from hydrarig.policy.storage import save_policy


def load_sight(ctx: Context, carrier: Callable[[], Carrier] | None) -> Sight | None:
    """None with `carrier=none`, and for data without camera frames."""
    deployed = deploy.load(carrier, ctx.inputs["carrier"], ctx.device) if carrier else None
    return deployed.scenes if deployed else None


def run(
    ctx: Context,
    model: Callable[..., Policy],
    settings: PolicySettings,
    load_codec: Callable[..., Any] | None,
    carrier: Callable[..., Carrier] | None,
    seed: int,
    env: Callable[[], Env] | None = None,
    check_columns: bool = True,
) -> dict[str, float]:
    """`env` is where imported demonstrations will be evaluated."""
    codec = load_codec(ctx.inputs["codec"] / "codec") if load_codec else None
    sight, pack = load_sight(ctx, carrier), EpisodePack(ctx.inputs["data"] / "pack")
    horizon = codec.horizon if codec else settings.horizon or max(1, round(pack.fps))
    data, validation = Demonstrations(pack.episodes("train"), horizon, sight), None
    if settings.stop_early and any(e.actions is not None for e in pack.episodes("validation")):
        validation = Demonstrations(pack.episodes("validation"), horizon, sight)
    meta = _match(env(), data, validation, pack.meta, check_columns) if env else pack.meta
    spec = describe(data, settings, pack.fps, meta, codec)
    policy = model(settings=settings, spec=spec, codec=codec).to(ctx.device)

    metrics: dict[str, float] = {"parameters": sum(p.numel() for p in policy.parameters())}
    for lesson in policy.lessons(data, seed, validation):
        for step in ctx.steps(lesson.steps):
            if due := lesson.step(step):
                ctx.log(**due)
        if lesson.steps:
            metrics[f"{lesson.name}_loss"] = lesson.recent_loss
        if lesson.steps and (stopping := lesson.stopping):
            metrics.update(validation_error=stopping.error, kept_step=stopping.kept_step)
    save_policy(policy, ctx.out / "policy")
    return metrics


def _match(
    env: Env,
    data: Demonstrations,
    validation: Demonstrations | None,
    meta: dict[str, Any],
    check_columns: bool,
) -> dict[str, Any]:
    """Check the data against `env`, and drop what it hides. Returns `meta` with its limits."""
    compatibility.require_widths(data, env)
    if data.images and not env.images():
        raise ValueError("the data has videos, but the env gives no images: set data.video=false")
    if check_columns:
        compatibility.require_same_columns(data, env)
    limits = {"action_low": env.spec.action_low, "action_high": env.spec.action_high}
    meta = meta | {name: limit.tolist() for name, limit in limits.items()}
    if data.states.shape[1] > len(env.visible):
        for split in filter(None, (data, validation)):
            split.states = split.states[:, env.visible]
        if names := meta.get("state_names"):
            meta["state_names"] = [names[index] for index in env.visible]
    return meta
