"""`search`: a finer grid, and a vocabulary of value strings that all columns share."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hydrarig.codec.arrays import Flags, Indices
from hydrarig.codec.columns import Chunks
from hydrarig.codec.corpus import Corpus
from hydrarig.codec.quantise.axes import Axes
from hydrarig.codec.schemes.base import Scheme
from hydrarig.codec.schemes.search.beam import Codebook, build_codebook, search
from hydrarig.codec.schemes.search.training import train
from hydrarig.codec.schemes.set_bpe import SetBpe
from hydrarig.codec.schemes.shared.quantised import Parse, QuantisedScheme
from hydrarig.codec.schemes.shared.vocabulary import VocabularyTooSmall
from hydrarig.codec.settings import MAX_LOOKAHEAD, FitSettings

HOLD_OUT_EVERY = 8


class Search(QuantisedScheme):
    options, lookahead = ("beam",), MAX_LOOKAHEAD
    train = staticmethod(train)

    @classmethod
    def fit(cls, corpus: Corpus, settings: FitSettings) -> Scheme:
        """Fit `search`, but return `set_bpe` if that is shorter on episodes that neither saw.

        It can be where columns far apart copy each other, which strings do not capture.
        """
        if len(corpus.episodes) < HOLD_OUT_EVERY:
            return super().fit(corpus, settings)
        kept, held_out = corpus.split(HOLD_OUT_EVERY, max(settings.fit_actions, 100_000))
        scheme = super().fit(kept, settings)
        rates = {"search": scheme.score(held_out)["tokens_per_action"]}
        # A fit without overlapping windows is quick, and decides unless the two are close.
        for frames, margin in ((1, 1.2), (settings.fit_actions, 1.0)):
            other = replace(settings, scheme="set_bpe", beam=None, fit_actions=frames)
            try:
                rates["set_bpe"] = SetBpe.fit(kept, other).score(held_out)["tokens_per_action"]
            except VocabularyTooSmall:  # set_bpe needs atoms for every column
                break
            if rates["set_bpe"] >= margin * rates["search"]:
                break
        else:
            scheme = SetBpe.fit(corpus, other)
        scheme.report |= corpus.counts() | {"contest_tokens_per_action": rates}
        return scheme

    @cached_property
    def _codebook(self) -> Codebook:
        return build_codebook(self.vocabulary)

    def parse(self, chunks: Chunks, first_row: int) -> Parse:
        order = self.column_order(self.quantiser.axes_for(chunks.active))
        width = self.settings.beam or min(max(100 // len(order), 2), 16)
        return search(self.quantiser, self._codebook, chunks, order, width, first_row=first_row)

    def _cell_layout(self, column: int) -> tuple[NDArray, NDArray, int]:
        width, phase = len(self.quantiser.axes), np.searchsorted(self.columns.cell_columns, column)
        frames, places = np.divmod(phase + self.vocabulary.places, width)
        return frames, places, (width - 2 + self.vocabulary.sizes.max()) // width + 1

    def _misplaced(self, axes: Axes, columns: Indices) -> Flags:
        values = self.vocabulary.values
        return (values < axes["low"][columns]) | (values > axes["high"][columns])
