"""The schemes that quantise first and then merge: all but `search`."""

from __future__ import annotations

import numpy as np

from hydrarig.codec import merges, repack
from hydrarig.codec.axes import EMPTY, Ints
from hydrarig.codec.corpus import Corpus
from hydrarig.codec.derive import choose_ranges, derive_axes
from hydrarig.codec.merges import Shape
from hydrarig.codec.profile import Floats
from hydrarig.codec.quantiser import Chunks, Quantiser
from hydrarig.codec.report import Journal
from hydrarig.codec.settings import FitSettings
from hydrarig.codec.spelling import column_order, label
from hydrarig.codec.vocabulary import Vocabulary, atom_table, digit_count


def _atoms(
    quantiser: Quantiser, settings: FitSettings, chunks: Chunks, first_row: int = 0
) -> tuple[Ints, Ints, Floats]:
    cells, targets = quantiser.quantise(chunks, first_row)
    axes = quantiser.axes_for(chunks.active)
    return label(cells, axes, column_order(axes, settings), settings.sparse), cells, targets


def _training_grid(
    corpus: Corpus, quantiser: Quantiser, settings: FitSettings, journal: Journal
) -> tuple[Ints, int]:
    """All training windows as one grid [N, T * W], and the number of frames in it."""
    wanted = max(
        corpus.frames,
        min(settings.fit_actions, settings.max_cell_bytes // (4 * (len(quantiser.axes) + 1))),
    )
    horizon = min(settings.horizon, int(corpus.lengths.max()))
    rows = corpus.window_count(horizon, wanted)
    window = horizon * (len(quantiser.axes) + settings.marks_frames)
    if 4 * (rows - 1) * window > settings.max_cell_bytes:
        raise ValueError(
            f"max_cell_bytes is {settings.max_cell_bytes}, but the corpus makes "
            f"{4 * rows * window} bytes of cells; raise it, or fit on fewer episodes"
        )
    if rows * horizon >= merges.MAX_FRAMES:
        raise ValueError(f"the corpus has {corpus.frames} actions; a fit takes {merges.MAX_FRAMES}")
    grid = np.full((rows, window), EMPTY, np.int32)
    row = frames = 0
    for chunks in corpus.sample(horizon, wanted):
        atoms, cells, _ = _atoms(quantiser, settings, chunks, row)
        grid[row : row + len(atoms), : atoms.shape[1]] = atoms
        journal.count_frames(cells)
        row += len(atoms)
        frames += cells.shape[0] * cells.shape[1]
    return grid, frames


def _stages(settings: FitSettings, budget: int) -> list[tuple[str, int, int]]:
    """Each merge stage's name, mode, and the number of ids at which it stops."""
    spatial = settings.spatial_size
    if settings.scheme == "set_bpe":
        spatial = min(spatial or settings.vocab_size // 2, budget)
        return [("spatial", merges.SPATIAL, spatial), ("temporal", merges.TEMPORAL, budget)]
    if settings.marks_frames:
        first = [("spatial", merges.SPATIAL, min(spatial, budget))] if spatial else []
        return [*first, ("unified", merges.UNIFIED, budget)]
    return [("linear", merges.LINEAR, budget)] if settings.scheme == "bpe" else []


def fit(corpus: Corpus, settings: FitSettings, journal: Journal) -> tuple[Quantiser, Vocabulary]:
    with journal.phase("profile"):
        axes, sample = derive_axes(corpus, settings)
        choose_ranges(corpus, axes, sample, settings)
        quantiser = Quantiser(corpus.columns, axes)
    with journal.phase("quantise"):
        grid, frames = _training_grid(corpus, quantiser, settings, journal)
    columns, _ = atom_table(axes, settings.marks_frames)
    known, budget = len(columns), settings.vocab_size - digit_count(axes)
    if settings.spatial_size is not None and settings.spatial_size < known:
        raise ValueError(f"spatial_size {settings.spatial_size} is below the {known} atoms")
    tokens = merges.token_table(columns, len(axes), budget)
    rules = [np.zeros((0, 3), np.int32)]
    rate = int(np.count_nonzero(grid >= 0)) / frames
    for name, mode, size in _stages(settings, budget):
        width, reach = len(axes) + settings.marks_frames, settings.reach
        if settings.linear:
            width, reach = 1, width * reach
        with journal.phase(name):
            shape = Shape(mode, grid.shape[1], width, reach)
            rules.append(merges.learn(grid.reshape(-1), tokens[: max(size, known)], known, shape))
        known += len(rules[-1])
        before, rate = rate, int(np.count_nonzero(grid >= 0)) / frames
        journal.stage(name, len(rules[-1]), before, rate)
    journal.tokens_per_action = rate
    return quantiser, Vocabulary.from_rules(axes, np.concatenate(rules), settings)


class Parser:
    """Turns chunks into a grid of tokens, with their cells and true positions.

    The grid of a linear scheme holds atoms, which `bpe.parse` merges as it emits them.
    """

    def __init__(self, quantiser: Quantiser, vocabulary: Vocabulary, settings: FitSettings) -> None:
        self.quantiser, self.settings, self.rules = quantiser, settings, vocabulary.rules
        columns, _ = atom_table(quantiser.axes, settings.marks_frames)
        self.tokens = merges.token_table(columns, len(quantiser.axes), vocabulary.first_digit)
        if settings.repack:
            self.pieces = repack.build_pieces(vocabulary, quantiser.axes)

    def __call__(self, chunks: Chunks, first_row: int) -> tuple[Ints, Ints, Floats]:
        settings = self.settings
        grid, cells, targets = _atoms(self.quantiser, settings, chunks, first_row)
        if not settings.linear:
            width = cells.shape[2] + settings.marks_frames
            shape = Shape(merges.UNIFIED, grid.shape[1], width, settings.reach)
            atoms = grid.copy() if settings.repack else grid
            merges.replay(grid.reshape(-1), self.tokens, self.rules, shape)
            if settings.repack:
                repack.repack(atoms, grid, *self.pieces)
        return grid, cells, targets
