"""`ActionCodec`: action chunks to token ids and back, within a guaranteed tolerance."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, fields, replace
from functools import cached_property
from typing import Any

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from hydrarig.codec import merged, search, storage
from hydrarig.codec.axes import AXIS, ESCAPE, LITERAL_DIGITS, Ints, blank_axes
from hydrarig.codec.corpus import Corpus, Subsets, check_episodes, one_each
from hydrarig.codec.derive import VocabularyTooSmall, complete
from hydrarig.codec.encoder import Encoder
from hydrarig.codec.grammar import Grammar, build_grammar
from hydrarig.codec.profile import Floats, Profile
from hydrarig.codec.quantiser import Active, Columns, Quantiser
from hydrarig.codec.report import Journal, corpus_counts
from hydrarig.codec.settings import FitSettings, Scheme
from hydrarig.codec.stream import Rows, Stream, flatten
from hydrarig.codec.vocabulary import Vocabulary

CONTEST_EVERY = 8


def _corpus(
    episodes: Iterable[ArrayLike],
    profile: Profile,
    tolerance: ArrayLike | None,
    active: Subsets | None,
    previous: Sequence[ArrayLike | None] | None,
) -> Corpus:
    arrays = check_episodes(episodes)
    subsets = [
        None if some is None else tuple(some) for some in one_each("active", active, len(arrays))
    ]
    width = max(
        max(some) + 1 if some else array.shape[1]
        for array, some in zip(arrays, subsets)
        if len(array)
    )
    if active is not None and profile.columns:
        width = max(width, profile.columns[-1] + 1)
    columns = Columns(complete(profile, width, tolerance, np.ones(width, bool)))
    corpus = Corpus(arrays, columns, subsets, previous)
    complete(profile, width, tolerance, corpus.low == corpus.high)
    return corpus


class ActionCodec:
    """A closed-loop quantiser and a vocabulary. Make one with `fit` or `load`.

    `previous` [B, D] is the action before each chunk (zero if omitted), and `velocity` [B, D]
    the increment that led to it (none if omitted). `active` lists the columns that the arrays
    hold, if not all. Decoding needs the same three as encoding had.
    """

    def __init__(
        self,
        settings: FitSettings,
        quantiser: Quantiser,
        vocabulary: Vocabulary,
        report: dict[str, Any],
    ) -> None:
        self.settings, self.quantiser, self.vocabulary = settings, quantiser, vocabulary
        self.report = report
        self.fit_seconds: dict[str, float] = {}
        self.threads: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
        self._columns = quantiser.columns
        self._grammars: dict[Active, Grammar] = {}

    @classmethod
    def fit(
        cls,
        episodes: Iterable[ArrayLike],
        *,
        horizon: int,
        tolerance: ArrayLike | None = None,
        scheme: Scheme = "set_bpe",
        vocab_size: int = 4096,
        profile: Profile | Mapping[str, Any] | None = None,
        active: Subsets | None = None,
        previous: Sequence[ArrayLike | None] | None = None,
        **options: Any,
    ) -> ActionCodec:
        """Fit on `episodes`, each [T, D], for chunks of `horizon` steps.

        `tolerance` is in action units, one number or one a column, and serves the columns that
        `profile` does not name. `active` and `previous` have one entry for each episode.
        `options` are the remaining fields of `FitSettings`.
        """
        settings = FitSettings(scheme=scheme, vocab_size=vocab_size, horizon=horizon, **options)
        if not isinstance(profile, Profile):
            profile = Profile.from_dict(profile or {})
        corpus = _corpus(episodes, profile, tolerance, active, previous)
        if scheme == "search" and len(corpus.episodes) >= CONTEST_EVERY:
            return cls._contest(corpus, settings)
        return cls._fit(corpus, settings)

    @classmethod
    def _fit(cls, corpus: Corpus, settings: FitSettings) -> ActionCodec:
        journal, family = Journal(), search if settings.scheme == "search" else merged
        quantiser, vocabulary = family.fit(corpus, settings, journal)
        report = journal.report(corpus, quantiser, vocabulary, settings)
        codec = cls(settings, quantiser, vocabulary, report)
        codec.fit_seconds = journal.seconds
        return codec

    @classmethod
    def _contest(cls, corpus: Corpus, settings: FitSettings) -> ActionCodec:
        """Fit `search`, but return `set_bpe` if that is shorter on episodes that neither saw.

        It can be where columns far apart copy each other, which strings do not capture.
        """
        kept, spared = corpus.split(CONTEST_EVERY, max(settings.fit_actions, 100_000))
        codec = cls._fit(kept, settings)
        rival = replace(settings, scheme="set_bpe", beam=None)
        rates = {"search": codec._score(spared)["tokens_per_action"]}
        # A fit without overlapping windows is quick, and settles all but close contests.
        for frames, margin in ((1, 1.2), (settings.fit_actions, 1.0)):
            rival = replace(rival, fit_actions=frames)
            try:
                rates["set_bpe"] = cls._fit(kept, rival)._score(spared)["tokens_per_action"]
            except VocabularyTooSmall:  # set_bpe needs atoms for every column
                break
            if rates["set_bpe"] >= margin * rates["search"]:
                break
        else:
            codec = cls._fit(corpus, rival)
        codec.report |= corpus_counts(corpus) | {"contest_tokens_per_action": rates}
        return codec

    def save(self, folder: storage.Folder, *, arms: int = 1) -> None:
        header = {
            "arms": arms,
            "settings": asdict(self.settings),
            "profile": asdict(self.profile),
            "report": self.report,
        }
        arrays = {field.name: getattr(self.vocabulary, field.name) for field in fields(Vocabulary)}
        arrays |= {f"axis.{name}": self.quantiser.axes[name].copy() for name in AXIS.names or ()}
        storage.write(folder, header, arrays)

    @classmethod
    def load(cls, folder: storage.Folder, *, arms: int = 1) -> ActionCodec:
        header, arrays = storage.read(folder)
        if header["arms"] != arms:
            raise ValueError(f"{folder} holds a codec for {header['arms']} arms; use load_codec")
        axes = blank_axes(len(arrays["axis.order"]))
        for name in AXIS.names or ():
            axes[name] = arrays.pop(f"axis.{name}")
        quantiser = Quantiser(Columns(Profile.from_dict(header["profile"])), axes)
        return cls(
            FitSettings(**header["settings"]), quantiser, Vocabulary(**arrays), header["report"]
        )

    @property
    def scheme(self) -> Scheme:
        return self.settings.scheme

    @property
    def profile(self) -> Profile:
        return self._columns.profile

    @property
    def horizon(self) -> int:
        return self.settings.horizon

    @property
    def width(self) -> int:
        return self._columns.width

    @property
    def vocab_size(self) -> int:
        """The number of ids, which is below the budget if the merges ran out."""
        return len(self.vocabulary)

    @property
    def tolerance(self) -> Floats:
        return self.quantiser.per_action_column(self.quantiser.axes.tolerance)

    @property
    def orders(self) -> Ints:
        """Whether each column's cells are positions (0), increments (1) or their changes (2)."""
        return self.quantiser.per_action_column(self.quantiser.axes.order)

    @property
    def escape_tokens(self) -> range:
        """The ids that spell out a cell for which there is no atom."""
        return range(self.vocabulary.first_digit, self.vocab_size)

    def encode(
        self,
        chunks: ArrayLike,
        previous: ArrayLike | None = None,
        *,
        velocity: ArrayLike | None = None,
        active: Iterable[int] | None = None,
    ) -> list[list[int]]:
        """Token ids for each of `chunks` [B, T, D]."""
        return self._encoder.encode(chunks, previous, velocity, active, self.threads)

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self.quantiser, self.vocabulary, self.settings, self._closes)

    def decode(
        self,
        rows: Rows,
        previous: ArrayLike | None = None,
        *,
        horizon: int | None = None,
        velocity: ArrayLike | None = None,
        active: Iterable[int] | None = None,
    ) -> Floats:
        """Chunks [B, T, D] in float64, from complete rows of ids.

        Without `horizon`, T follows from the tokens; a sparse codec assumes its own horizon.
        """
        used = self._columns.subset(active)
        tokens, ends = flatten(rows, self.vocab_size)
        if horizon is None and len(ends) and not self.settings.sparse:
            width = int(self.quantiser.axes_for(used)["active"].sum()) + self.settings.marks_frames
            cells = np.diff(np.r_[0, self.vocabulary.sizes[tokens].cumsum()][np.r_[0, ends]])
            horizon = max(1, -(-int(cells.max()) // width))
        before = self._columns.boundary("previous", previous, len(ends), used)[:, used]
        stream = self.stream(before, horizon, velocity=velocity, active=used)
        stream.write(tokens, ends)
        if not stream.can_stop.all():
            row = int(stream.can_stop.argmin())
            frame, column = stream.cursor[row]
            raise ValueError(
                f"illegal token stream: row {row} is incomplete, ending at frame {frame}, "
                f"column {column} of {stream.horizon} frames"
            )
        return stream.actions()

    def stream(
        self,
        previous: ArrayLike,
        horizon: int | None = None,
        *,
        velocity: ArrayLike | None = None,
        active: Iterable[int] | None = None,
    ) -> Stream:
        """Empty chunks to write token by token, one for each row of `previous`."""
        used = self._columns.subset(active)
        if used not in self._grammars:
            axes = self.quantiser.axes_for(used)
            self._grammars[used] = build_grammar(self.vocabulary, axes, self.settings)
        rows = len(np.atleast_1d(previous))
        before = self._columns.boundary("previous", previous, rows, used)
        speed = self._columns.boundary("velocity", velocity, rows, used)
        horizon = self.horizon if horizon is None else horizon
        return Stream(self.quantiser, self._grammars[used], before, speed, horizon, used)

    def max_tokens(
        self,
        horizon: int | None = None,
        *,
        escapes: bool = True,
        active: Iterable[int] | None = None,
    ) -> int:
        """The longest legal stream: all atoms, each after a full escape if `escapes` is on."""
        horizon = self.horizon if horizon is None else horizon
        axes = self.quantiser.axes_for(self._columns.subset(active))
        axes = axes[axes["active"] & (axes["atoms"] > 0)]
        digits = escapes * LITERAL_DIGITS * np.count_nonzero(axes["overflow"] == ESCAPE)
        return int(horizon * (len(axes) + digits) + self.settings.marks_frames * (horizon - 1))

    def token_cells(self, column: int = 0) -> Floats:
        """What each id writes, [V, L, D] from the cursor's frame on; NaN where it writes nothing.

        Values are positions, increments or their changes (see `orders`) in action units; a
        rotation's are a rotation vector. A `search` token starts at the cursor's `column`.
        """
        vocabulary, axes = self.vocabulary, self.quantiser.axes
        frames, places, owners = vocabulary.frames, vocabulary.columns, vocabulary.owners
        if self.scheme == "search":
            phase = np.searchsorted(self._columns.cell_columns, column)
            frames, places = np.divmod(
                phase + np.arange(len(owners)) - vocabulary.starts[owners], len(axes)
            )
            depth = (len(axes) - 2 + vocabulary.sizes.max()) // len(axes) + 1
        else:
            depth = frames.max() + 1
        cells = np.full((self.vocab_size, depth, len(axes) + 1), np.nan)
        cells[owners, frames, places] = vocabulary.values
        cells = cells[..., :-1] * np.where(cells[..., :-1] > 0, axes.up, axes.down)
        cells += np.where(axes.order == 0, axes.origin, 0.0)
        table = np.full((self.vocab_size, depth, self.width), np.nan)
        for part, columns, at in self._columns.parts:
            table[..., columns[: len(at)]] = cells[..., at] / part.scale
        return table

    def gaps(self, decoded: ArrayLike, wanted: ArrayLike) -> Floats:
        """What `decoded` lacks to reach `wanted`, [B, T, D], laid out as in `token_cells`.

        It is the difference of integrated positions, or the rotation vector between them.
        """
        return self.quantiser.gaps(np.asarray(decoded, np.float64), np.asarray(wanted, np.float64))

    def velocity(self, earlier: ArrayLike, previous: ArrayLike) -> Floats | None:
        """The `velocity` argument after two actions [B, D]; None if the fit used none."""
        if self.profile.boundary != "increment":
            return None
        pair = (np.asarray(action, np.float64) for action in (earlier, previous))
        return self._columns.difference(*pair)

    def token_closes(self) -> Ints:
        """How many frames each id closes, [V]; zero in schemes without end-of-frame atoms."""
        return self._closes.copy()

    @cached_property
    def _closes(self) -> Ints:
        marks = self.vocabulary.owners[self.vocabulary.columns == len(self.quantiser.axes)]
        return np.bincount(marks, minlength=self.vocab_size).astype(np.int32)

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
        return self._score(Corpus(check_episodes(episodes), self._columns, active, previous))

    def _score(self, corpus: Corpus) -> dict[str, Any]:
        uses = np.zeros(self.vocab_size, np.int64)
        worst, squares, counts = np.zeros((3, self.width))
        frames = 0
        for chunks in corpus.tiles(self.horizon):
            rows, used = self._encoder.encode_block(chunks), list(chunks.active)
            decoded = chunks.actions.copy()
            decoded[..., used] = self.decode(
                rows,
                chunks.previous[:, used],
                horizon=decoded.shape[1],
                velocity=chunks.velocity[:, used],
                active=used,
            )
            errors: NDArray = self.quantiser.errors(decoded, chunks.actions).reshape(-1, self.width)
            worst = np.maximum(worst, errors.max(axis=0))
            squares += np.square(errors).sum(axis=0)
            counts[used] += len(errors)
            frames += len(errors)
            uses += np.bincount(flatten(rows, self.vocab_size)[0], minlength=self.vocab_size)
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
