"""Checks a batch of chunks, and encodes it in blocks over threads."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hydrarig.codec import bpe, merged, search
from hydrarig.codec.axes import Ints
from hydrarig.codec.quantiser import Chunks, Quantiser, finite
from hydrarig.codec.settings import FitSettings
from hydrarig.codec.spelling import column_order, emit
from hydrarig.codec.vocabulary import Vocabulary

BLOCK_VALUES = 1 << 15  # a block's arrays stay in cache


def _split(packed: Ints, rows: int) -> list[list[int]]:
    """Rows of tokens, from the layout of `emit`."""
    flat = packed.tolist()
    return [flat[begin:end] for begin, end in zip([rows, *flat[:rows]], flat[:rows])]


class Encoder:
    def __init__(
        self, quantiser: Quantiser, vocabulary: Vocabulary, settings: FitSettings, closes: Ints
    ) -> None:
        self._quantiser, self._settings, self._closes = quantiser, settings, closes
        self._first_digit, self._width = vocabulary.first_digit, quantiser.columns.width
        family = search if settings.scheme == "search" else merged
        self._parser = family.Parser(quantiser, vocabulary, settings)
        self._direct: Any = None
        self._kernels: dict[tuple, Callable[..., Ints]] = {}
        if settings.scheme == "bpe":
            self._tables = bpe.build_tables(vocabulary, quantiser.axes)
            if quantiser.plain:
                self._direct = quantiser.axes_for(quantiser.columns.everything), *self._tables

    def encode(
        self,
        chunks: ArrayLike,
        previous: ArrayLike | None,
        velocity: ArrayLike | None,
        active: Iterable[int] | None,
        threads: int,
    ) -> list[list[int]]:
        direct = self._direct is not None and velocity is None and active is None
        if direct and type(chunks) is np.ndarray and type(previous) is np.ndarray:
            # One chunk takes a few microseconds, far less than the checks below.
            kernel = self._kernels.get((chunks.dtype, previous.dtype, chunks.ndim, previous.ndim))
            if kernel and len(chunks) == 1:
                tokens = kernel(chunks, previous, *self._direct).tolist()
                if len(tokens) > 1:
                    del tokens[0]
                    return [tokens]
        columns = self._quantiser.columns
        used = columns.subset(active)
        actions = finite("chunks", chunks, ("chunk", "step", "column"), len(used))
        rows, horizon, _ = actions.shape
        if horizon == 0:
            raise ValueError("chunks are empty: each needs at least one step")
        before = columns.boundary("previous", previous, rows, used)
        speed = columns.boundary("velocity", velocity, rows, used)
        given = before if previous is None else np.asarray(previous)
        kernel = self._kernel_for(actions, given) if direct else None
        block = max(1, BLOCK_VALUES // (horizon * self._width))

        def encode_from(first: int) -> list[list[int]]:
            some = slice(first, first + block)
            if kernel and len(packed := kernel(actions[some], given[some], *self._direct)):
                return _split(packed, len(given[some]))
            wide = columns.widen("chunks", actions[some], used)
            return self.encode_block(Chunks(wide, before[some], speed[some], used), first)

        firsts = range(0, rows, block)
        if len(firsts) < 2 or threads < 2:
            return [row for first in firsts for row in encode_from(first)]
        with ThreadPoolExecutor(threads) as pool:
            return [row for done in pool.map(encode_from, firsts) for row in done]

    def _kernel_for(self, chunks: NDArray, previous: NDArray) -> Callable[..., Ints] | None:
        """The kernel that does all of encoding in one call, if these arrays can use it."""
        if not {chunks.dtype, previous.dtype} <= {np.dtype(np.float32), np.dtype(np.float64)}:
            return None
        kind = chunks.dtype, previous.dtype, chunks.ndim, previous.ndim
        if kind not in self._kernels:
            self._kernels[kind] = bpe.direct_encoder(chunks, previous, *self._direct)
        return self._kernels[kind]

    def encode_block(self, chunks: Chunks, first_row: int = 0) -> list[list[int]]:
        grid, cells, targets = self._parser(chunks, first_row)
        axes = self._quantiser.axes_for(chunks.active)
        parsed = grid, cells, targets, axes, column_order(axes, self._settings)
        if self._settings.scheme == "bpe":
            return _split(bpe.parse(*parsed, *self._tables), len(grid))
        return _split(emit(*parsed, self._closes, self._first_digit), len(grid))

    def __getstate__(self) -> dict[str, Any]:
        """Compiled entry points cannot be copied to a worker process."""
        return vars(self) | {"_kernels": {}}
