"""Fits the action tokenizer on the train split."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hydrarig import Context, ranges
from hydrarig.codec.corpus import share_of_range
from hydrarig.codec.profile import Profile
from hydrarig.codec.relative import followers
from hydrarig.codec.schemes import SchemeName, scheme_class
from hydrarig.codec.settings import FitSettings, check_arms
from hydrarig.packs.episodes import Episode, EpisodePack

Tolerance = float | tuple[float, ...] | None


@dataclass(frozen=True, kw_only=True)
class CodecSettings:
    scheme: SchemeName
    vocab_size: int
    horizon: int | None
    tolerance: Tolerance
    relative_tolerance: float | None
    task_tolerance: Tolerance
    profile: Profile | None
    arms: int
    order: int | None
    lookahead: int | None
    beam: int | None
    spatial_size: int | None
    repack: bool
    depth: int | None = None
    bins: int | None = None
    control_points: int | None = None
    scale: float | None = None
    fit_actions: int
    max_cell_bytes: int

    def __post_init__(self) -> None:
        FitSettings(**self.options(fps=1))
        check_arms(self.arms, self.scheme)
        ranges.positive(self, "tolerance", "relative_tolerance", "task_tolerance")
        if self.tolerance is not None and self.relative_tolerance is not None:
            raise ValueError("tolerance and codec.relative_tolerance are both set; give only one")

    def options(self, fps: float) -> dict[str, Any]:
        options = {field.name: getattr(self, field.name) for field in fields(FitSettings)}
        return options | ({"horizon": max(1, round(fps))} if self.horizon is None else {})

    def tolerance_for(self, episodes: list[NDArray]) -> Any:
        """The user's tolerance, else the task's, else the scheme's or a share of each range."""
        described = len(self.profile.columns) * self.arms if self.profile else 0
        if self.tolerance is not None:
            return self.tolerance
        if self.relative_tolerance is None and described >= episodes[0].shape[1]:
            return None
        if self.relative_tolerance is None and self.task_tolerance is not None:
            return self.task_tolerance
        if self.relative_tolerance is None and scheme_class(self.scheme).whole_chunks:
            return None
        return share_of_range(episodes, self.relative_tolerance)


@dataclass(frozen=True)
class Actions:
    """Episodes [T, D], each with the action before it if that is known."""

    episodes: list[NDArray]
    previous: list[Any]

    @classmethod
    def of(cls, *splits: Sequence[Episode]) -> Actions:
        found = [
            (episode.actions, episode.info.get("previous"))
            for split in splits
            for episode in split
            if episode.actions is not None and episode.actions.size
        ]
        return cls([actions for actions, _ in found], [before for _, before in found])

    def thinned(self, frames: int) -> Actions:
        every = max(1, sum(map(len, self.episodes)) // frames)
        return Actions(self.episodes[::every], self.previous[::every])


def hold_out_ends(train: Actions, horizon: int) -> tuple[Actions, Actions]:
    """Set aside the last fifth of each episode, where that is a full chunk."""
    cuts = [
        len(one) - len(one) // 5 if len(one) >= 5 * horizon else len(one) for one in train.episodes
    ]
    long = [(one, cut) for one, cut in zip(train.episodes, cuts) if cut < len(one)]
    heads = [one[:cut] for one, cut in zip(train.episodes, cuts)]
    tails = Actions([one[cut:] for one, cut in long], [one[cut - 1] for one, cut in long])
    return Actions(heads, train.previous), tails


def _are_commands(episodes: Sequence[Episode]) -> bool:
    """Whether there are states, and none follows an action. Smooth velocities look like position
    targets without them, and ids that count from the last one teach a policy to copy it."""
    pairs = [
        (e.actions, e.states) for e in episodes if e.actions is not None and e.states is not None
    ]
    return bool(pairs) and followers(*map(np.concatenate, zip(*pairs))).max() < 0


def divide(ctx: Context, settings: CodecSettings) -> tuple[Actions, Actions, dict[str, Any]]:
    """What to fit on, what to score on (the same if nothing can be spared), and how to fit."""
    pack = EpisodePack(ctx.inputs["data"] / "pack", purpose="evaluation")
    train = Actions.of(pack.episodes("train"))
    held_out = Actions.of(pack.episodes("validation"), pack.episodes("test"))
    if not train.episodes:
        raise ValueError("the train split has no actions, so there is nothing to fit a codec on")
    options = settings.options(pack.fps)
    options.update(arms=settings.arms, profile=settings.profile)
    options["tolerance"] = settings.tolerance_for(train.episodes)
    if settings.order is None and scheme_class(settings.scheme).whole_chunks:
        options["order"] = 0 if _are_commands(pack.episodes("train")) else None
    if not held_out.episodes:
        train, held_out = hold_out_ends(train, options["horizon"])
    return train, held_out if held_out.episodes else train, options


def run(ctx: Context, settings: CodecSettings, fit: Callable[..., Any]) -> None:
    train, _, options = divide(ctx, settings)
    codec = fit(train.episodes, previous=train.previous, **options)
    codec.save(ctx.out / "codec")
    ctx.note(fit_seconds=getattr(codec, "fit_seconds", {}))
