"""Fills in whatever a profile leaves open, from training data alone."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hydrarig.codec.axes import (
    DIGITS,
    ESCAPE,
    MOMENTUM_LAZY,
    WIDEST,
    Axes,
    blank_axes,
    component_axes,
    number_atoms,
)
from hydrarig.codec.corpus import Corpus
from hydrarig.codec.profile import Component, Floats, Profile, per_column
from hydrarig.codec.quantiser import Chunks, Quantiser, positions
from hydrarig.codec.settings import FitSettings

SAMPLE_FRAMES = 30_000


class VocabularyTooSmall(ValueError):
    """The budget does not even hold the atoms."""


def complete(
    profile: Profile, width: int, tolerance: ArrayLike | None, constant: NDArray[np.bool_]
) -> Profile:
    """Add one derived component for the columns that `profile` does not name."""
    named = profile.columns
    if named and named[-1] >= width:
        raise ValueError(f"profile names column {named[-1]}, but the actions have width {width}")
    rest = [column for column in range(width) if column not in named]
    if not rest:
        if tolerance is not None:
            raise ValueError("tolerance has no effect, as the profile sets it for every column")
        return profile
    if tolerance is None:
        raise ValueError(f"tolerance is required for columns {rest}, which no profile describes")
    limits = per_column("tolerance", tolerance, width)
    # A share of a constant column's range is zero: such a column is reproduced exactly.
    limits[constant & (limits == 0)] = np.finfo(np.float32).tiny
    if (limits[rest] <= 0).any():
        raise ValueError(f"tolerance must be positive, got {np.asarray(tolerance).tolist()}")
    derived = Component(name="derived", columns=tuple(rest), tolerance=tuple(limits[rest]))
    return replace(profile, components=(*profile.components, derived))


def histograms(corpus: Corpus, axes: Axes, sample: list[Chunks]) -> NDArray[np.int64]:
    """How often each cell from -WIDEST to WIDEST occurs in each column: [C, 2 WIDEST + 1]."""
    quantiser, size = Quantiser(corpus.columns, axes), 2 * WIDEST + 1
    counts = np.zeros((len(axes), size), np.int64)
    for chunks in sample:
        cells = np.clip(quantiser.quantise(chunks)[0], -WIDEST, WIDEST) + WIDEST
        for column in np.flatnonzero(quantiser.axes_for(chunks.active)["active"]):
            counts[column] += np.bincount(cells[..., column].ravel(), minlength=size)
    return counts


def bits(counts: NDArray[np.int64]) -> Floats:
    """The entropy of each row, plus the cost of spelling out the values off its ends."""
    total = np.maximum(counts.sum(axis=1), 1)
    rows, values = np.nonzero(counts)
    share = counts[rows, values] / total[rows]
    entropy = np.bincount(rows, -share * np.log2(share), len(counts))
    return entropy + 32 * (counts[:, 0] + counts[:, -1]) / total


def derive_axes(corpus: Corpus, settings: FitSettings) -> tuple[Axes, list[Chunks]]:
    """Axes with their steps and orders, and the sample of windows that chose them."""
    columns = corpus.columns
    sample = list(corpus.sample(settings.horizon, SAMPLE_FRAMES))
    axes = blank_axes(len(columns.cell_columns))
    undecided: list[NDArray[np.intp]] = []
    for part, used, places in columns.parts:
        reach = np.maximum(np.abs(corpus.low[used]), np.abs(corpus.high[used])) * part.scale
        if part.input_order and not part.rotates:
            paths = [np.abs(positions(part, chunks.actions[..., used])) for chunks in sample]
            reach = np.max([path.max(axis=(0, 1)) for path in paths], axis=0)
        axes[places] = component_axes(part, reach, columns.profile.overflow)
        if part.rotates and settings.sparse and part.selection is None and part.order == 1:
            axes.selection[places] = MOMENTUM_LAZY
        if part.order is not None:
            continue
        if part.rotates:
            undecided.append(places)
            continue
        for column, place in zip(used, places):
            if part.input_order == 0 and corpus.two_level(column):
                _snap(
                    axes[place], corpus.low[column] * part.scale, corpus.high[column] * part.scale
                )
                axes.order[place] = settings.order != 0
            else:
                middle = (corpus.low[column] / 2 + corpus.high[column] / 2) * part.scale
                axes.origin[place] = 0.0 if part.input_order else middle
                undecided.append(np.array([place]))
    _choose_orders(corpus, axes, undecided, sample, settings)
    return axes, sample


def _snap(axis: np.record, low: float, high: float) -> None:
    """Put a constant or two-level column on its own levels, so that it is reproduced exactly."""
    axis.snap, axis.free, axis.origin = True, False, low
    if high > low:
        axis.up = axis.down = high - low
        axis.floor, axis.ceiling = low, high


def _choose_orders(
    corpus: Corpus,
    axes: Axes,
    groups: list[NDArray[np.intp]],
    sample: list[Chunks],
    settings: FitSettings,
) -> None:
    """Give each group of axes the order at which its cells have the least entropy."""
    if not groups:
        return
    places = np.concatenate(groups)
    orders = [0, 1, 2] if settings.order is None else [settings.order]
    # First order merges best, so another must be clearly cheaper. Second differences repeat
    # rounding noise over several frames, which tokens absorb only if the frames are narrow.
    handicap = (1.15, 1.0, min(1 + 0.025 * len(axes), 1.15))
    costs = np.full((3, len(axes)), np.inf)
    for order in orders:
        axes.order[places] = np.maximum(order, axes.rotation[places])
        costs[order] = (bits(histograms(corpus, axes, sample)) + 0.05) * handicap[order]
    for group in groups:
        rotation = axes.rotation[group[0]]
        axes.order[group] = max(costs[:, group].sum(axis=1).argmin(), rotation)
        if rotation and settings.sparse and axes.order[group[0]] == 1:
            part = next(part for part, _, at in corpus.columns.parts if at[0] == group[0])
            if part.selection is None:
                axes.selection[group] = MOMENTUM_LAZY


def check_room(settings: FitSettings, least: int, width: int) -> None:
    if settings.vocab_size < least:
        raise VocabularyTooSmall(
            f"vocab_size {settings.vocab_size} is too small: the vocabulary needs at least "
            f"{least} ids for these {width} columns"
        )


def choose_ranges(corpus: Corpus, axes: Axes, sample: list[Chunks], settings: FitSettings) -> None:
    """Decide which cells of the derived axes get an atom, and number the atoms.

    Atoms cover all that the sample holds if a quarter of the vocabulary suffices. Otherwise the
    rarest cells are left to escapes, and atoms take up to three quarters to keep those rare.
    """
    derived = np.flatnonzero(axes.low == -WIDEST)
    counts = histograms(corpus, axes, sample)[derived]
    axes.low[derived] = axes.high[derived] = 0
    moving = derived[~axes.snap[derived] | (axes.floor[derived] > -np.inf)]
    axes.low[moving], axes.high[moving] = -1, 1
    axes.low[axes.snap & (axes.order == 0)] = 0
    number_atoms(axes, settings.sparse)
    least = int(axes.atoms.sum()) + settings.marks_frames + DIGITS * (axes.overflow == ESCAPE).any()
    check_room(settings, least, len(axes))
    # beyond[side, column, i] counts the cells that are at least i + 2 steps from zero.
    outward = np.stack([counts[:, : WIDEST - 1], counts[:, : WIDEST + 1 : -1]])
    beyond = outward.cumsum(axis=2)[..., ::-1] * np.isin(derived, moving)[:, None]
    side, column, _ = np.nonzero(beyond)
    mass = beyond[beyond > 0]
    room = settings.vocab_size - least
    if settings.scheme != "bins":
        common = int((mass > 0.002 * counts.sum(axis=1)[column]).sum())
        room = max(room // 4, min(common, 3 * room // 4))
    kept = np.argsort(-mass, kind="stable")[:room]
    extra = np.zeros((2, len(derived)), np.int32)
    np.add.at(extra, (side[kept], column[kept]), 1)
    axes.low[derived] -= extra[0]
    axes.high[derived] += extra[1]
    number_atoms(axes, settings.sparse)
