"""The protocol of a scheme. It assumes neither a quantiser nor a grammar."""

from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hydrarig.codec.arrays import Floats, Ints, Longs, finite
from hydrarig.codec.columns import Active, Chunks, Columns, Subset
from hydrarig.codec.corpus import Corpus
from hydrarig.codec.decode.stream import final_actions, flatten
from hydrarig.codec.settings import FitSettings


class Scheme(ABC):
    """A fitted tokenizer. Members that share a name with `ActionCodec`'s mean the same.

    Abstract methods get checked arguments: `previous` and `velocity` are full-width [B, D], and
    rows of ids come flat, as `tokens` [N] and the index `ends` [B] at which each row ends.
    """

    options: tuple[str, ...] = ()  # which of `settings.OPTIONS` it takes
    whole_chunks = False  # tokens span the chunk; it needs no tolerance, and `order` is 0 or 1
    block_values = 1 << 15  # encoded at a time, so that a block's arrays stay in cache
    max_arms = 2  # two arms take turns, which needs rows that run to the last frame

    settings: FitSettings
    columns: Columns
    vocab_size: int
    escape_tokens: range
    tolerance: Floats
    orders: Ints
    closes: Ints  # as `token_closes`
    report: dict[str, Any]  # set by `fit`, as is `fit_seconds`
    fit_seconds: dict[str, float]

    @classmethod
    @abstractmethod
    def fit(cls, corpus: Corpus, settings: FitSettings) -> "Scheme": ...

    @classmethod
    @abstractmethod
    def load(cls, settings: FitSettings, columns: Columns, arrays: dict[str, NDArray]) -> Self: ...

    @abstractmethod
    def arrays(self) -> dict[str, NDArray]:
        """What `load` needs."""

    @abstractmethod
    def encode_block(self, chunks: Chunks, first_row: int) -> list[list[int]]:
        """Ids for each chunk. Errors number the chunks from `first_row`."""

    @abstractmethod
    def stream(self, previous: Floats, velocity: Floats, horizon: int, active: Active) -> Any:
        """Empty chunks, as an object with the public members of `Stream`, `write` included."""

    @abstractmethod
    def max_tokens(self, horizon: int, escapes: bool, active: Active) -> int: ...

    @abstractmethod
    def token_cells(self, column: int) -> Floats: ...

    def horizon_of(self, tokens: Longs, ends: Longs, active: Active) -> int | None:
        """The frames in the longest row, if the tokens tell."""
        return None

    def encode(
        self, chunks: ArrayLike, previous: Any, velocity: Any, active: Subset, threads: int
    ) -> list[list[int]]:
        """Check the arguments of `ActionCodec.encode`, and encode in blocks over threads."""
        used = self.columns.subset(active)
        actions = finite("chunks", chunks, ("chunk", "step", "column"), len(used))
        rows, horizon, _ = actions.shape
        if horizon == 0:
            raise ValueError("chunks are empty: each needs at least one step")
        before, speed = self.columns.boundaries(previous, velocity, rows, used)
        block = max(1, self.block_values // (horizon * self.columns.width))

        def encode_from(first: int) -> list[list[int]]:
            some = slice(first, first + block)
            wide = self.columns.widen("chunks", actions[some], used)
            return self.encode_block(Chunks(wide, before[some], speed[some], used), first)

        firsts = range(0, rows, block)
        if len(firsts) < 2 or threads < 2:
            return [row for first in firsts for row in encode_from(first)]
        with ThreadPoolExecutor(threads) as pool:
            return [row for done in pool.map(encode_from, firsts) for row in done]

    def decode(self, tokens: Longs, ends: Longs, *context: Any) -> Floats:
        """Chunks [B, T, active columns], or ValueError. `context` is the arguments of `stream`."""
        stream = self.stream(*context)
        stream.write(tokens, ends)
        return final_actions(stream)

    def score(self, corpus: Corpus) -> dict[str, Any]:
        """Token use and errors over consecutive chunks of `corpus`."""
        uses = np.zeros(self.vocab_size, np.int64)
        worst, squares, counts = np.zeros((3, self.columns.width))
        frames = 0
        for chunks in corpus.tiles(self.settings.horizon):
            tokens, ends = flatten(self.encode_block(chunks, 0), self.vocab_size)
            decoded, used = chunks.actions.copy(), list(chunks.active)
            context = chunks.previous, chunks.velocity, decoded.shape[1], chunks.active
            decoded[..., used] = self.decode(tokens, ends, *context)
            errors = self.columns.errors(decoded, chunks.actions).reshape(-1, len(worst))
            worst = np.maximum(worst, errors.max(axis=0))
            squares += np.square(errors).sum(axis=0)
            counts[used] += len(errors)
            frames += len(errors)
            uses += np.bincount(tokens, minlength=self.vocab_size)
        share = uses[uses > 0] / uses.sum()
        return {
            "actions": frames,
            "tokens_per_action": int(uses.sum()) / frames,
            "tolerance": self.tolerance.tolist(),
            "max_error": worst.tolist(),
            "rms_error": np.sqrt(squares / np.maximum(counts, 1)).tolist(),
            "vocabulary_use": len(share) / self.vocab_size,
            "bits_per_token": float(-(share * np.log2(share)).sum()),
            "escape_share": int(uses[self.escape_tokens].sum()) / max(int(uses.sum()), 1),
        }
