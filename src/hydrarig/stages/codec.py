"""The fitted action tokenizer, with its scores on the held-out splits and their pictures."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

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
    score = codec.score(scored.episodes, previous=scored.previous)
    report = {"version": 1, **codec.report, "train" if scored is train else "held_out": score}
    (ctx.out / "report.json").write_text(json.dumps(report, indent=1) + "\n")
    if plots:
        from hydrarig.codec.plots import plot_chunk, plot_tradeoff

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
