"""The schemes that quantise first, and then merge cells greedily."""

from functools import cached_property

import numpy as np

from hydrarig.codec.arrays import Ints, Longs
from hydrarig.codec.columns import Chunks
from hydrarig.codec.corpus import Corpus
from hydrarig.codec.quantise.axes import EMPTY, MOMENTUM_LAZY, NEAREST
from hydrarig.codec.quantise.derive import derive_axes, histograms
from hydrarig.codec.quantise.quantiser import Quantiser
from hydrarig.codec.report import FitLog
from hydrarig.codec.schemes.shared import merges
from hydrarig.codec.schemes.shared.grid import atom_grid
from hydrarig.codec.schemes.shared.quantised import Parse, Parts, QuantisedScheme
from hydrarig.codec.schemes.shared.vocabulary import Vocabulary, atom_table, digit_count, fit_atoms
from hydrarig.codec.settings import FitSettings

# A merge stage's name, its mode, and the number of ids at which it stops.
Stages = list[tuple[str, int, int]]


class MergedScheme(QuantisedScheme):
    @staticmethod
    def stages(settings: FitSettings) -> Stages:
        return []

    @classmethod
    def train(cls, corpus: Corpus, settings: FitSettings, log: FitLog) -> Parts:
        stages = cls.stages(settings)
        with log.phase("profile"):
            axes, sample = derive_axes(corpus, settings, MOMENTUM_LAZY if cls.sparse else NEAREST)
            counts = histograms(corpus, axes, sample)
            fit_atoms(axes, counts, settings.vocab_size, bool(stages), cls.sparse, cls.marks_frames)
            quantiser = Quantiser(corpus.columns, axes)
        with log.phase("quantise"):
            grid, frames = cls._training_grid(corpus, quantiser, settings, log)
        columns, _ = atom_table(axes, cls.marks_frames)
        known, budget = len(columns), settings.vocab_size - digit_count(axes)
        if settings.spatial_size is not None and settings.spatial_size < known:
            raise ValueError(f"spatial_size {settings.spatial_size} is below the {known} atoms")
        tokens = merges.token_table(columns, len(axes), budget)
        rules = [np.zeros((0, 3), np.int32)]
        rate = int(np.count_nonzero(grid >= 0)) / frames
        width, max_span = len(axes) + cls.marks_frames, settings.lookahead or cls.lookahead
        if cls.linear:
            width, max_span = 1, width * max_span
        for name, mode, size in stages:
            with log.phase(name):
                shape = merges.Shape(mode, grid.shape[1], width, max_span)
                rules.append(merges.learn(grid.ravel(), tokens[: max(size, known)], known, shape))
            known += len(rules[-1])
            before, rate = rate, int(np.count_nonzero(grid >= 0)) / frames
            log.stage(name, len(rules[-1]), before, rate)
        log.tokens_per_action = rate
        learned = Vocabulary.from_rules(axes, np.concatenate(rules), cls.linear, cls.marks_frames)
        return quantiser, learned

    @classmethod
    def _training_grid(
        cls, corpus: Corpus, quantiser: Quantiser, settings: FitSettings, log: FitLog
    ) -> tuple[Ints, int]:
        """All training windows as one grid [N, T * W], and the number of frames in it."""
        affordable = settings.max_cell_bytes // (4 * (len(quantiser.axes) + 1))
        wanted = max(corpus.frames, min(settings.fit_actions, affordable))
        horizon = min(settings.horizon, int(corpus.lengths.max()))
        rows = corpus.window_count(horizon, wanted)
        window = horizon * (len(quantiser.axes) + cls.marks_frames)
        if 4 * (rows - 1) * window > settings.max_cell_bytes:
            raise ValueError(
                f"max_cell_bytes is {settings.max_cell_bytes}, but the corpus makes "
                f"{4 * rows * window} bytes of cells; raise it, or fit on fewer episodes"
            )
        if rows * horizon >= merges.MAX_FRAMES:
            raise ValueError(
                f"the corpus has {corpus.frames} actions; a fit takes {merges.MAX_FRAMES}"
            )
        grid = np.full((rows, window), EMPTY, np.int32)
        row = frames = 0
        for chunks in corpus.sample(horizon, wanted):
            atoms, cells, _ = cls._atoms(quantiser, chunks, row)
            grid[row : row + len(atoms), : atoms.shape[1]] = atoms
            log.count_frames(cells)
            row += len(atoms)
            frames += cells.shape[0] * cells.shape[1]
        return grid, frames

    @classmethod
    def _atoms(cls, quantiser: Quantiser, chunks: Chunks, first_row: int) -> Parse:
        cells, targets = quantiser.quantise(chunks, first_row)
        axes = quantiser.axes_for(chunks.active)
        return atom_grid(cells, axes, cls.column_order(axes), cls.sparse), cells, targets

    def parse(self, chunks: Chunks, first_row: int) -> Parse:
        grid, cells, targets = self._atoms(self.quantiser, chunks, first_row)
        if not self.linear:
            self._merge(grid, cells.shape[2] + self.marks_frames)
        return grid, cells, targets

    def _merge(self, grid: Ints, width: int) -> None:
        """Replay the set rules in place, on atoms [B, T * width]."""
        max_span = self.settings.lookahead or self.lookahead
        shape = merges.Shape(merges.UNIFIED, grid.shape[1], width, max_span)
        merges.replay(grid.ravel(), self._tokens, self.vocabulary.rules, shape)

    @cached_property
    def _tokens(self) -> Longs:
        columns, _ = atom_table(self.quantiser.axes, self.marks_frames)
        return merges.token_table(columns, len(self.quantiser.axes), self.vocabulary.first_digit)
