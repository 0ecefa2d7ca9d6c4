"""A scheme made of a closed-loop quantiser, a vocabulary of cells, and a grammar."""

from abc import abstractmethod
from dataclasses import asdict
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hydrarig.codec.arrays import Flags, Floats, Indices, Ints, Longs
from hydrarig.codec.columns import Active, Chunks, Columns
from hydrarig.codec.corpus import Corpus
from hydrarig.codec.decode.grammar import Grammar
from hydrarig.codec.decode.stream import Stream
from hydrarig.codec.quantise.axes import AXIS, ESCAPE, LITERAL_DIGITS, Axes, blank_axes
from hydrarig.codec.quantise.quantiser import Quantiser
from hydrarig.codec.report import FitLog
from hydrarig.codec.schemes.base import Scheme
from hydrarig.codec.schemes.shared.grid import emit, split_rows
from hydrarig.codec.schemes.shared.vocabulary import Vocabulary
from hydrarig.codec.settings import FitSettings

# A grid of tokens [B, T * W], with its cells and their true positions, both [B, T, C].
Parse = tuple[Ints, Ints, Floats]
Parts = tuple[Quantiser, Vocabulary]


def _pack(flags: Flags) -> Longs:
    """[V, N] flags to [words, V] bits."""
    padded = np.pad(flags, ((0, 0), (0, -flags.shape[1] % 64)))
    return np.packbits(padded, axis=1, bitorder="little").view("<i8").T.copy()


class QuantisedScheme(Scheme):
    linear = True  # a token is a run of consecutive cells, rather than a set with gaps
    marks_frames = False  # an extra column holds the end-of-frame atom
    sparse = False  # cells that change nothing are left out
    lookahead = 8  # frames that a token may span, unless the settings say otherwise

    def __init__(self, settings: FitSettings, quantiser: Quantiser, vocabulary: Vocabulary) -> None:
        self.settings, self.quantiser, self.vocabulary = settings, quantiser, vocabulary
        self.columns, self.vocab_size = quantiser.columns, len(vocabulary)
        self.escape_tokens = range(vocabulary.first_digit, self.vocab_size)
        self.tolerance = self.columns.per_action_column(quantiser.axes.tolerance)
        self.orders = self.columns.per_action_column(quantiser.axes.order)
        marks = vocabulary.owners[vocabulary.columns == len(quantiser.axes)]
        self.closes = np.bincount(marks, minlength=self.vocab_size).astype(np.int32)
        self._grammars: dict[Active, Grammar] = {}

    @classmethod
    @abstractmethod
    def train(cls, corpus: Corpus, settings: FitSettings, log: FitLog) -> Parts: ...

    @abstractmethod
    def parse(self, chunks: Chunks, first_row: int) -> Parse: ...

    @classmethod
    def fit(cls, corpus: Corpus, settings: FitSettings) -> Scheme:
        log = FitLog()
        scheme = cls(settings, *cls.train(corpus, settings, log))
        axes, scheme.fit_seconds = scheme.quantiser.axes, log.seconds
        scheme.report = {
            **corpus.counts(),
            "scheme": settings.scheme,
            "lookahead": settings.lookahead or cls.lookahead,
            "boundary": corpus.columns.profile.boundary,
            "orders": {part.name: axes.order[at].tolist() for part, _, at in corpus.columns.parts},
            "bins": (axes.high - axes.low + 1).tolist(),
            "atoms": int(np.count_nonzero(scheme.vocabulary.sizes == 1)),
            "cell_dtype": "int32",
            **log.frame_counts(),
            "vocab_size": scheme.vocab_size,
            "train_tokens_per_action": log.tokens_per_action,
            "stages": log.stages,
        }
        return scheme

    @classmethod
    def load(cls, settings: FitSettings, columns: Columns, arrays: dict[str, NDArray]) -> Self:
        axes = blank_axes(len(arrays["axis.order"]))
        for name in AXIS.names or ():
            axes[name] = arrays.pop(f"axis.{name}")
        return cls(settings, Quantiser(columns, axes), Vocabulary(**arrays))

    def arrays(self) -> dict[str, NDArray]:
        axes = {f"axis.{name}": self.quantiser.axes[name].copy() for name in AXIS.names or ()}
        return asdict(self.vocabulary) | axes

    @classmethod
    def column_order(cls, axes: Axes) -> Indices:
        """The cell columns that a frame of the grid runs through."""
        if cls.linear:
            return np.flatnonzero(axes["active"]).copy()
        return np.arange(len(axes) + cls.marks_frames)

    def encode_block(self, chunks: Chunks, first_row: int) -> list[list[int]]:
        axes = self.quantiser.axes_for(chunks.active)
        parsed = *self.parse(chunks, first_row), axes, self.column_order(axes)
        return split_rows(emit(*parsed, self.closes, self.escape_tokens.start), len(parsed[0]))

    def horizon_of(self, tokens: Longs, ends: Longs, active: Active) -> int | None:
        if self.sparse or not len(ends):
            return None
        width = int(self.quantiser.axes_for(active)["active"].sum()) + self.marks_frames
        cells = np.diff(np.r_[0, self.vocabulary.sizes[tokens].cumsum()][np.r_[0, ends]])
        return max(1, -(-int(cells.max()) // width))

    def stream(self, previous: Floats, velocity: Floats, horizon: int, active: Active) -> Stream:
        if active not in self._grammars:
            self._grammars[active] = self._grammar(self.quantiser.axes_for(active))
        return Stream(self.quantiser, self._grammars[active], previous, velocity, horizon, active)

    def max_tokens(self, horizon: int, escapes: bool, active: Active) -> int:
        axes = self.quantiser.axes_for(active)
        axes = axes[axes["active"] & (axes["atoms"] > 0)]
        digits = escapes * LITERAL_DIGITS * np.count_nonzero(axes["overflow"] == ESCAPE)
        return int(horizon * (len(axes) + digits) + self.marks_frames * (horizon - 1))

    def token_cells(self, column: int) -> Floats:
        axes, (frames, places, depth) = self.quantiser.axes, self._cell_layout(column)
        cells = np.full((self.vocab_size, depth, len(axes) + 1), np.nan)
        cells[self.vocabulary.owners, frames, places] = self.vocabulary.values
        cells = cells[..., :-1] * np.where(cells[..., :-1] > 0, axes.up, axes.down)
        cells += np.where(axes.order == 0, axes.origin, 0.0)
        table = np.full((self.vocab_size, depth, self.columns.width), np.nan)
        for part, columns, at in self.columns.parts:
            table[..., columns[: len(at)]] = cells[..., at] / part.scale
        return table

    def _cell_layout(self, column: int) -> tuple[NDArray, NDArray, int]:
        """Each vocabulary cell's frame and column with the cursor at `column`; frames in all."""
        return self.vocabulary.frames, self.vocabulary.columns, self.vocabulary.frames.max() + 1

    def _misplaced(self, axes: Axes, columns: Indices) -> Flags:
        """Whether each cell of a linear vocabulary is illegal where it lands, in `columns`."""
        return self.vocabulary.columns != columns

    def _fits(self, axes: Axes) -> Flags:
        """Whether each token may start at each cursor column, [W, V], were later cells open."""
        vocabulary, size = self.vocabulary, self.vocabulary.first_digit
        fits = np.zeros((len(axes) + self.marks_frames, self.vocab_size), bool)
        if self.linear:
            active = np.flatnonzero(axes["active"])
            for phase, column in enumerate(active):
                wrong = self._misplaced(axes, active[(phase + vocabulary.places) % len(active)])
                fits[column, :size] = np.bincount(vocabulary.owners[wrong], minlength=size) == 0
        elif self.marks_frames:
            fits[:, :size] = True
        else:
            fits[vocabulary.columns[vocabulary.starts[:size]], np.arange(size)] = True
        return fits

    def _grammar(self, axes: Axes) -> Grammar:
        """The tables for one choice of active columns."""
        vocabulary, fits = self.vocabulary, self._fits(axes)
        (width, size), frames, columns = fits.shape, vocabulary.frames, vocabulary.columns
        ends_escape = np.zeros(size, bool)
        for axis in axes[axes["overflow"] == ESCAPE]:
            ends_escape[axis["first"] : axis["first"] + axis["atoms"]] = True
        atoms, digits = fits & ends_escape, np.broadcast_to(vocabulary.sizes == 0, fits.shape)

        holds = np.zeros((size, 0 if self.linear else frames.max(initial=0) + 1, width), bool)
        if not self.linear:
            holds[vocabulary.owners, frames, columns] = True
        needs = ~holds & holds[..., -1:] & self.marks_frames
        if self.sparse:
            needs[:, 1:] = False
            needs[..., :-1] &= axes["order"] == 0
        return Grammar(
            np.stack([fits | digits, atoms | digits, digits, atoms]),
            _pack(holds.reshape(size, -1)),
            _pack(needs.reshape(size, -1)),
            vocabulary.sizes,
            vocabulary.starts,
            frames * np.int32(width) + columns,
            vocabulary.values,
            axes,
            vocabulary.first_digit,
            runs=self.linear,
            may_stop=self.sparse,
        )
