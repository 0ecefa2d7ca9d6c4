"""`ActionCodec`: action chunks to token ids and back, within a guaranteed tolerance."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numba
import numpy as np
from numpy.typing import ArrayLike

from hydrarig.codec import storage
from hydrarig.codec.arrays import Floats, Ints
from hydrarig.codec.columns import Columns, Subset
from hydrarig.codec.corpus import Corpus, Subsets, check_episodes, training_corpus
from hydrarig.codec.decode.stream import Rows, Stream, flatten
from hydrarig.codec.profile import Profile
from hydrarig.codec.schemes import SchemeName, scheme_class
from hydrarig.codec.schemes.base import Scheme
from hydrarig.codec.settings import FitSettings


class ActionCodec:
    """Checks arguments, and hands them to a fitted `Scheme`. Make one with `fit` or `load`.

    `previous` [B, D] is the action before each chunk (zero if omitted), and `velocity` [B, D]
    the increment that led to it (none if omitted). `active` lists the columns that the arrays
    hold, if not all. Decoding needs the same three as encoding had.
    """

    def __init__(self, tokenizer: Scheme, report: dict[str, Any]) -> None:
        self.tokenizer, self.report, self.settings = tokenizer, report, tokenizer.settings
        self.scheme, self.horizon = self.settings.scheme, self.settings.horizon
        self._columns = tokenizer.columns
        self.profile, self.width = self._columns.profile, self._columns.width
        self.vocab_size = tokenizer.vocab_size  # below the budget if the merges ran out
        self.escape_tokens = tokenizer.escape_tokens  # the ids for cells that have no atom
        # Both [D]. Cells are positions at order 0, increments at 1, and their changes at 2.
        self.tolerance, self.orders = tokenizer.tolerance, tokenizer.orders
        rotations = [part for part in self.profile.components if part.rotates]
        self.rotation_columns = [column for part in rotations for column in part.columns]
        self.fit_seconds: dict[str, float] = {}
        self.threads: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]

    @classmethod
    def fit(
        cls,
        episodes: Iterable[ArrayLike],
        *,
        horizon: int,
        tolerance: ArrayLike | None = None,
        scheme: SchemeName = "set_bpe",
        vocab_size: int = 4096,
        profile: Profile | Mapping[str, Any] | None = None,
        active: Subsets | None = None,
        previous: Sequence[ArrayLike | None] | None = None,
        **options: Any,
    ) -> ActionCodec:
        """Fit on `episodes`, each [T, D], for chunks of `horizon` steps.

        `tolerance` is in action units, one number or one a column, and serves the columns that
        `profile` does not name. `ordered` and the peers need none. `active` and `previous` have
        one entry for each episode. `options` are the remaining fields of `FitSettings`.
        """
        settings = FitSettings(scheme=scheme, vocab_size=vocab_size, horizon=horizon, **options)
        if not isinstance(profile, Profile):
            profile = Profile.from_dict(profile or {})
        kind = scheme_class(scheme)
        if kind.whole_chunks and active is not None:
            raise ValueError(f"active does not apply to the scheme {scheme}")
        corpus = training_corpus(episodes, profile, tolerance, active, previous, kind.whole_chunks)
        tokenizer = kind.fit(corpus, settings)
        codec = cls(tokenizer, tokenizer.report)
        codec.fit_seconds = tokenizer.fit_seconds
        return codec

    def save(self, folder: storage.Folder, *, arms: int = 1) -> None:
        header = {"arms": arms, "settings": asdict(self.settings), "profile": asdict(self.profile)}
        storage.write(folder, header | {"report": self.report}, self.tokenizer.arrays())

    @classmethod
    def load(cls, folder: storage.Folder, *, arms: int = 1) -> ActionCodec:
        header, arrays = storage.read(folder)
        if header["arms"] != arms:
            raise ValueError(f"{folder} holds a codec for {header['arms']} arms; use load_codec")
        settings = FitSettings(**header["settings"])
        columns = Columns(Profile.from_dict(header["profile"]))
        return cls(scheme_class(settings.scheme).load(settings, columns, arrays), header["report"])

    def encode(
        self,
        chunks: ArrayLike,
        previous: ArrayLike | None = None,
        *,
        velocity: ArrayLike | None = None,
        active: Subset = None,
    ) -> list[list[int]]:
        """Token ids for each of `chunks` [B, T, D]."""
        return self.tokenizer.encode(chunks, previous, velocity, active, self.threads)

    def decode(
        self,
        rows: Rows,
        previous: ArrayLike | None = None,
        *,
        horizon: int | None = None,
        velocity: ArrayLike | None = None,
        active: Subset = None,
    ) -> Floats:
        """Chunks [B, T, D] in float64, from complete rows of ids.

        Without `horizon`, T follows from the tokens; a sparse codec assumes its own horizon.
        """
        used = self._columns.subset(active)
        tokens, ends = flatten(rows, self.vocab_size)
        if horizon is None:
            horizon = self.tokenizer.horizon_of(tokens, ends, used) or self.horizon
        before, speed = self._columns.boundaries(previous, velocity, len(ends), used)
        return self.tokenizer.decode(tokens, ends, before, speed, horizon, used)

    def stream(
        self,
        previous: ArrayLike,
        horizon: int | None = None,
        *,
        velocity: ArrayLike | None = None,
        active: Subset = None,
    ) -> Stream:
        """Empty chunks to write token by token, one for each row of `previous`."""
        used, rows = self._columns.subset(active), len(np.atleast_1d(previous))
        horizon = self.horizon if horizon is None else horizon
        before, speed = self._columns.boundaries(previous, velocity, rows, used)
        return self.tokenizer.stream(before, speed, horizon, used)

    def max_tokens(
        self, horizon: int | None = None, *, escapes: bool = True, active: Subset = None
    ) -> int:
        """The longest legal stream: all atoms, each after a full escape if `escapes` is on."""
        horizon = self.horizon if horizon is None else horizon
        return self.tokenizer.max_tokens(horizon, escapes, self._columns.subset(active))

    def token_cells(self, column: int = 0) -> Floats:
        """What each id writes, [V, L, D] from the cursor's frame on; NaN where it writes nothing.

        Values are positions, increments or their changes (see `orders`) in action units; a
        rotation's are a rotation vector. A `search` token starts at the cursor's `column`.
        """
        return self.tokenizer.token_cells(column)

    def gaps(self, decoded: ArrayLike, wanted: ArrayLike) -> Floats:
        """The signed error from `decoded` to `wanted`, [B, T, D], laid out as in `token_cells`.

        It is the difference of integrated positions, or the rotation vector between them.
        """
        return self._columns.gaps(np.asarray(decoded, np.float64), np.asarray(wanted, np.float64))

    def velocity(self, earlier: ArrayLike, previous: ArrayLike) -> Floats | None:
        """The `velocity` argument after two actions [B, D]; None if the fit used none."""
        if self.profile.boundary != "increment":
            return None
        pair = (np.asarray(action, np.float64) for action in (earlier, previous))
        return self._columns.difference(*pair)

    def token_closes(self) -> Ints:
        """How many frames each id closes, [V]; zero in schemes without end-of-frame atoms."""
        return self.tokenizer.closes.copy()

    def tiles(
        self, episode: ArrayLike, previous: ArrayLike | None = None
    ) -> tuple[Floats, dict[str, Floats]]:
        """An episode's consecutive chunks, with their `previous` and `velocity` as keywords."""
        corpus = Corpus(check_episodes([episode]), self._columns, None, [previous])
        blocks = [(one.actions, one.previous, one.velocity) for one in corpus.tiles(self.horizon)]
        chunks, before, speed = map(np.concatenate, zip(*blocks))
        return chunks, {"previous": before, "velocity": speed}

    def score(
        self,
        episodes: Iterable[ArrayLike],
        *,
        active: Subsets | None = None,
        previous: Sequence[ArrayLike | None] | None = None,
    ) -> dict[str, Any]:
        """Encode and decode consecutive chunks of `episodes`; report token use and errors."""
        corpus = Corpus(check_episodes(episodes), self._columns, active, previous)
        return self.tokenizer.score(corpus)
