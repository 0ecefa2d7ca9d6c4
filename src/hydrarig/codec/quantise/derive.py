"""Fills in whatever a profile leaves open, from training data alone."""

import numpy as np

from hydrarig.codec.arrays import Floats, Indices, Longs
from hydrarig.codec.columns import Chunks, positions
from hydrarig.codec.corpus import Corpus
from hydrarig.codec.quantise.axes import WIDEST, Axes, blank_axes, component_axes
from hydrarig.codec.quantise.quantiser import Quantiser
from hydrarig.codec.settings import FitSettings

SAMPLE_FRAMES = 30_000


def histograms(corpus: Corpus, axes: Axes, sample: list[Chunks]) -> Longs:
    """How often each cell from -WIDEST to WIDEST occurs in each column: [C, 2 WIDEST + 1]."""
    quantiser, size = Quantiser(corpus.columns, axes), 2 * WIDEST + 1
    counts = np.zeros((len(axes), size), np.int64)
    for chunks in sample:
        cells = np.clip(quantiser.quantise(chunks)[0], -WIDEST, WIDEST) + WIDEST
        for column in np.flatnonzero(quantiser.axes_for(chunks.active)["active"]):
            counts[column] += np.bincount(cells[..., column].ravel(), minlength=size)
    return counts


def bits(counts: Longs) -> Floats:
    """The entropy of each row, plus the cost of escaping the values beyond its ends."""
    total = np.maximum(counts.sum(axis=1), 1)
    rows, values = np.nonzero(counts)
    share = counts[rows, values] / total[rows]
    entropy = np.bincount(rows, -share * np.log2(share), len(counts))
    return entropy + 32 * (counts[:, 0] + counts[:, -1]) / total


def derive_axes(corpus: Corpus, settings: FitSettings, selection: int) -> tuple[Axes, list[Chunks]]:
    """Axes with their steps and orders, and the sample of windows that chose them.

    `selection` serves the first-order rotations for which the profile gives none.
    """
    columns = corpus.columns
    sample = list(corpus.sample(settings.horizon, SAMPLE_FRAMES))
    axes = blank_axes(len(columns.cell_columns))
    undecided: list[Indices] = []
    for part, used, places in columns.parts:
        magnitude = np.maximum(np.abs(corpus.low[used]), np.abs(corpus.high[used])) * part.scale
        if part.input_order and not part.rotates:
            paths = [np.abs(positions(part, chunks.actions[..., used])) for chunks in sample]
            magnitude = np.max([path.max(axis=(0, 1)) for path in paths], axis=0)
        axes[places] = component_axes(part, magnitude, columns.profile.overflow)
        if part.rotates and part.selection is None and part.order == 1:
            axes.selection[places] = selection
        if part.order is not None:
            continue
        if part.rotates:
            undecided.append(places)
            continue
        for column, place in zip(used, places):
            low, high = corpus.low[column], corpus.high[column]
            if part.input_order == 0 and corpus.two_level(column):
                _snap(axes[place], low * part.scale, high * part.scale)
                axes.order[place] = settings.order != 0
            else:
                axes.origin[place] = 0.0 if part.input_order else (low / 2 + high / 2) * part.scale
                undecided.append(np.array([place]))
    if undecided:
        _choose_orders(corpus, axes, undecided, sample, settings.order)
    for part, _, places in columns.parts:
        if part.rotates and part.selection is None and axes.order[places[0]] == 1:
            axes.selection[places] = selection
    return axes, sample


def _snap(axis: np.record, low: float, high: float) -> None:
    """Put a constant or two-level column on its own levels, so that it is reproduced exactly."""
    axis.snap, axis.free, axis.origin = True, False, low
    if high > low:
        axis.up = axis.down = high - low
        axis.floor, axis.ceiling = low, high


def _choose_orders(
    corpus: Corpus, axes: Axes, groups: list[Indices], sample: list[Chunks], forced: int | None
) -> None:
    """Give each group of axes the order at which its cells have the least entropy."""
    places = np.concatenate(groups)
    orders = [0, 1, 2] if forced is None else [forced]
    # First order merges best, so another must be clearly cheaper. Second differences repeat
    # rounding noise over several frames, which tokens absorb only if the frames are narrow.
    penalty = (1.15, 1.0, min(1 + 0.025 * len(axes), 1.15))
    costs = np.full((3, len(axes)), np.inf)
    for order in orders:
        axes.order[places] = np.maximum(order, axes.rotation[places])
        costs[order] = (bits(histograms(corpus, axes, sample)) + 0.05) * penalty[order]
    for group in groups:
        rotation = axes.rotation[group[0]]
        axes.order[group] = max(costs[:, group].sum(axis=1).argmin(), rotation)
