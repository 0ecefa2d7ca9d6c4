"""The pictures of the fit report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from hydrarig.codec.arrays import Floats

MOST_PANELS = 12


def plot_tradeoff(score: dict[str, Any], estimates: Sequence[dict[str, Any]], path: Path) -> None:
    """Tokens against error, for one codec's `score` and those of fits at other tolerances."""
    figure = Figure(figsize=(6, 4), layout="constrained")
    panel = figure.subplots()
    for kind, reduce, name in (("max_error", np.max, "maximum"), ("rms_error", np.mean, "RMS")):
        errors = [reduce(np.divide(one[kind], score["tolerance"])) for one in (score, *estimates)]
        rates = [one["tokens_per_action"] for one in (score, *estimates)]
        (line,) = panel.plot(errors[1:], rates[1:], ".--", label=f"{name}: quick refits")
        colour = line.get_color()
        panel.plot(errors[0], rates[0], "*", ms=13, color=colour, label=f"{name}: this codec")
    panel.set(xlabel="error / this codec's tolerance", ylabel="tokens per action", xlim=0, ylim=0)
    panel.legend()
    figure.savefig(path, dpi=100)


def plot_chunk(chunk: Floats, decoded: Floats, tolerance: Floats, tokens: int, path: Path) -> None:
    """A chunk [T, D] and its reconstruction: the columns that move most, with their tolerance."""
    motion = np.ptp(chunk, axis=0) / tolerance
    columns = np.sort(np.argsort(-motion, kind="stable")[:MOST_PANELS])
    across = min(len(columns), 4)
    down = -(-len(columns) // across)
    figure = Figure(figsize=(max(3 * across, 5), 2.2 * down + 0.6), layout="constrained")
    steps = np.arange(len(chunk))
    for index, column in enumerate(columns, 1):
        panel, true = figure.add_subplot(down, across, index), chunk[:, column]
        panel.fill_between(steps, true - tolerance[column], true + tolerance[column], alpha=0.25)
        panel.plot(steps, true, label="original")
        panel.plot(steps, decoded[:, column], ".", label="decoded")
        panel.set(title=f"column {column}", xlabel="step")
    figure.axes[0].legend()
    figure.suptitle(f"{len(chunk)} steps in {tokens} tokens")
    figure.savefig(path, dpi=80)
