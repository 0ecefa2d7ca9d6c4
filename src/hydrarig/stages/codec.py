"""Fits the action tokenizer on the train split, and scores it on the held-out splits."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hydrarig import Context, ranges
from hydrarig.codec.profile import Profile
from hydrarig.codec.schemes import SchemeName
from hydrarig.codec.settings import FitSettings, check_arms
from hydrarig.packs.episodes import Episode, EpisodePack

DEFAULT_RELATIVE_TOLERANCE = 0.005
# The plot of tokens against error refits at these multiples of the tolerance, on little data.
CURVE = (0.5, 1.0, 2.0, 4.0)
CURVE_ACTIONS = 30_000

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
    fit_actions: int
    max_cell_bytes: int
    plots: bool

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
        """The user's tolerance, else the task's, else a share of each column's range."""
        described = len(self.profile.columns) * self.arms if self.profile else 0
        if self.tolerance is not None:
            return self.tolerance
        if self.relative_tolerance is None and described >= episodes[0].shape[1]:
            return None
        if self.relative_tolerance is None and self.task_tolerance is not None:
            return self.task_tolerance
        ends = np.concatenate([(one.min(axis=0), one.max(axis=0)) for one in episodes], dtype=float)
        extent = np.ptp(ends, axis=0)
        share = self.relative_tolerance or DEFAULT_RELATIVE_TOLERANCE
        return share * np.where(extent > 0, extent, 1.0)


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


def run(ctx: Context, settings: CodecSettings, fit: Callable[..., Any]) -> dict[str, float]:
    pack = EpisodePack(ctx.inputs["data"] / "pack", purpose="evaluation")
    train = Actions.of(pack.episodes("train"))
    held_out = Actions.of(pack.episodes("validation"), pack.episodes("test"))
    if not train.episodes:
        raise ValueError("the train split has no actions, so there is nothing to fit a codec on")
    options = settings.options(pack.fps)
    options.update(arms=settings.arms, profile=settings.profile)
    options["tolerance"] = settings.tolerance_for(train.episodes)
    if not held_out.episodes:
        train, held_out = hold_out_ends(train, options["horizon"])
    scored = held_out if held_out.episodes else train
    if scored is train:
        print("Too little data to hold any out: the scores are those of the training episodes.")

    codec = fit(train.episodes, previous=train.previous, **options)
    codec.save(ctx.out / "codec")
    ctx.note(fit_seconds=codec.fit_seconds)
    score = codec.score(scored.episodes, previous=scored.previous)
    report = {"version": 1, **codec.report, "train" if scored is train else "held_out": score}
    (ctx.out / "report.json").write_text(json.dumps(report, indent=1) + "\n")
    if settings.plots:
        from hydrarig.codec import plots

        estimates = tradeoff(
            fit, options, train.thinned(CURVE_ACTIONS), scored.thinned(CURVE_ACTIONS)
        )
        plots.plot_tradeoff(score, estimates, ctx.out / "tokens_vs_error.png")
        chunks, boundary = codec.tiles(scored.episodes[0], scored.previous[0])
        rows = codec.encode(chunks, **boundary)
        decoded = codec.decode(rows, horizon=chunks.shape[1], **boundary)
        at = int(np.argmax([len(row) for row in rows]))
        plots.plot_chunk(
            chunks[at], decoded[at], codec.tolerance, len(rows[at]), ctx.out / "chunk.png"
        )

    worst, typical = np.array(score["max_error"]), np.array(score["rms_error"])
    return {
        "tokens_per_action": score["tokens_per_action"],
        "max_error": float(worst.max()),
        "rms_error": float(np.sqrt(np.mean(typical**2))),
        "max_error_over_tolerance": float((worst / codec.tolerance).max()),
        "rms_error_over_tolerance": float(np.sqrt(np.mean((typical / codec.tolerance) ** 2))),
        "vocab_size": codec.vocab_size,
        "vocabulary_use": score["vocabulary_use"],
        "held_out_actions": 0 if scored is train else score["actions"],
    }


def tradeoff(
    fit: Callable[..., Any], options: dict[str, Any], train: Actions, scored: Actions
) -> list[dict[str, Any]]:
    """Scores of quick fits at other tolerances."""
    scores = []
    for factor in CURVE:
        refit: dict[str, Any] = dict(
            options, fit_actions=min(CURVE_ACTIONS, options["fit_actions"])
        )
        if refit["tolerance"] is not None:
            refit["tolerance"] = np.multiply(refit["tolerance"], factor)
        try:
            if refit["profile"] is not None:
                refit["profile"] = replace(refit["profile"].loosened(factor), overflow="escape")
            codec = fit(train.episodes, previous=train.previous, **refit)
        except ValueError as error:
            print(f"The plot has no point at {factor} times the tolerance: {error}")
            continue
        scores.append(codec.score(scored.episodes, previous=scored.previous))
    return scores
