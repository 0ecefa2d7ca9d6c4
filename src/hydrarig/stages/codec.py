"""The fitted action tokenizer, with its scores on the held-out splits and their pictures."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hydrarig import Context
from hydrarig.stages import excerpt
from hydrarig.stages.codec_fit import Actions, CodecSettings, divide

# The plot of tokens against error refits at these multiples of the tolerance, on little data.
CURVE = (0.5, 1.0, 2.0, 4.0)
CURVE_ACTIONS = 30_000


def run(
    ctx: Context,
    settings: CodecSettings,
    fit: Callable[..., Any],
    load: Callable[..., Any],
    plots: bool,
) -> dict[str, float]:
    train, scored, options = divide(ctx, settings)
    if scored is train:
        print("Too little data to hold any out: the scores are those of the training episodes.")
    excerpt.copy(ctx.inputs["codec_fit"], ["codec"], ctx.out)
    codec = load(ctx.out / "codec")
    # A user's codec need have no more than `encode` and `decode`.
    scorer = getattr(codec, "score", partial(round_trip, codec))
    score = scorer(scored.episodes, previous=scored.previous)
    report = {"version": 1, **getattr(codec, "report", {})}
    report["train" if scored is train else "held_out"] = score
    (ctx.out / "report.json").write_text(json.dumps(report, indent=1) + "\n")
    if plots and hasattr(codec, "tiles"):
        from hydrarig.codec.plots import plot_chunk, plot_tradeoff

        if options["tolerance"] is None and options["profile"] is None:
            options["tolerance"] = codec.tolerance
        estimates = tradeoff(
            fit, options, train.thinned(CURVE_ACTIONS), scored.thinned(CURVE_ACTIONS)
        )
        plot_tradeoff(score, estimates, ctx.out / "tokens_vs_error.png")
        chunks, boundary = codec.tiles(scored.episodes[0], scored.previous[0])
        rows = codec.encode(chunks, **boundary)
        decoded = codec.decode(rows, horizon=chunks.shape[1], **boundary)
        at = int(np.argmax([len(row) for row in rows]))
        plot_chunk(chunks[at], decoded[at], codec.tolerance, len(rows[at]), ctx.out / "chunk.png")

    worst, typical = np.array(score["max_error"]), np.array(score["rms_error"])
    metrics = {
        "tokens_per_action": score["tokens_per_action"],
        "max_error": float(worst.max()),
        "rms_error": float(np.sqrt(np.mean(typical**2))),
        "vocab_size": codec.vocab_size,
        "vocabulary_use": score["vocabulary_use"],
        "held_out_actions": 0 if scored is train else score["actions"],
    }
    if (tolerance := getattr(codec, "tolerance", None)) is not None:
        metrics["max_error_over_tolerance"] = float((worst / tolerance).max())
        metrics["rms_error_over_tolerance"] = float(np.sqrt(np.mean((typical / tolerance) ** 2)))
    return metrics


def round_trip(codec: Any, episodes: list[NDArray], previous: list[Any]) -> dict[str, Any]:
    """The main figures of `ActionCodec.score`, from `encode` and `decode` alone."""
    ids, errors = [], []
    for actions, before in zip(episodes, previous):
        path = np.vstack([actions[0] if before is None else before, actions])
        starts = np.arange(0, max(len(actions) - codec.horizon + 1, 1), codec.horizon)
        chunks = path.take(starts[:, None] + 1 + np.arange(codec.horizon), axis=0, mode="clip")
        rows = codec.encode(chunks, previous=path[starts])
        ids += [token for row in rows for token in row]
        errors += list(abs(codec.decode(rows, previous=path[starts]) - chunks))
    steps = np.concatenate(errors, dtype=float)
    return {
        "actions": len(steps),
        "tokens_per_action": len(ids) / len(steps),
        "max_error": steps.max(axis=0).tolist(),
        "rms_error": np.sqrt(np.square(steps).mean(axis=0)).tolist(),
        "vocabulary_use": len(set(ids)) / codec.vocab_size,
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
