"""Schemes that transform a chunk as a whole, so that a token belongs to no one frame."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hydrarig.codec.arrays import Flags, Floats, Ints, Longs
from hydrarig.codec.columns import Active, Chunks, Columns, scaled
from hydrarig.codec.corpus import Corpus
from hydrarig.codec.decode.stream import Rows, flatten, token_ids
from hydrarig.codec.profile import Component
from hydrarig.codec.relative import is_relative
from hydrarig.codec.report import FitLog
from hydrarig.codec.schemes.base import Scheme
from hydrarig.codec.settings import FitSettings

Arrays = dict[str, NDArray]
# A rotation is off by at most this many times the largest error among its columns.
ANGLE_PER_ERROR = {"rotvec": 3**0.5, "euler": 3.0, "quaternion_xyzw": 4.1, "quaternion_wxyz": 4.1}


class WholeChunkScheme(Scheme):
    """Works on offsets [B, T, D]: actions less their origin, which is the action before the chunk
    in the columns that are relative, and zero in the others.

    A row's grammar is a small automaton. Its state is `state_size` integers, all zero at first.
    """

    max_arms = 1
    whole_chunks = True
    state_size = 1
    escape_tokens = range(0)

    def __init__(self, settings: FitSettings, columns: Columns, arrays: Arrays) -> None:
        self.settings, self.columns, self._arrays = settings, columns, arrays
        self.orders = arrays["orders"]
        self.tolerance = np.empty(columns.width)
        for part, at, _ in columns.parts:
            self.tolerance[at] = part.tolerance

    @classmethod
    @abstractmethod
    def train(cls, offsets: Floats, corpus: Corpus, settings: FitSettings) -> Arrays:
        """The tables to store, learned from sampled windows."""

    @abstractmethod
    def allows(self, states: Longs, ids: Longs, horizon: int) -> Flags:
        """Whether `ids` [...] may follow `states` [..., state_size]; the two broadcast."""

    @abstractmethod
    def advance(self, states: Longs, ids: Longs, horizon: int) -> Longs:
        """The states [B, state_size] after legal `ids` [B]."""

    @abstractmethod
    def finished(self, states: Longs, horizon: int) -> Flags: ...

    @abstractmethod
    def render(self, ids: Longs, origin: Floats, horizon: int) -> Floats:
        """Chunks [B, T, D] from legal rows or their prefixes, [B, L] and padded with -1."""

    def decodable(self, states: Longs, horizon: int) -> Flags:
        return self.finished(states, horizon)

    @classmethod
    def fit(cls, corpus: Corpus, settings: FitSettings) -> Self:
        name, columns, log = settings.scheme, corpus.columns, FitLog()
        if any(part.input_order for part in columns.profile.components):
            raise ValueError(f"{name} takes no profile with an input_order: use set_bpe or search")
        if settings.order == 2:
            raise ValueError(f"order must be 0 (absolute) or 1 (relative) with {name}, got 2")
        orders = np.full(columns.width, settings.order or 0, np.int32)
        if settings.order is None:
            orders[:] = is_relative([actions for actions, _, _ in corpus.episodes])
        with log.phase("train"):
            windows = _windows(corpus, settings, orders)
            arrays = cls.train(np.concatenate(list(windows)), corpus, settings)
        scheme = cls(settings, corpus.columns, arrays | {"orders": orders})
        scheme.fit_seconds = log.seconds
        facts = {"scheme": name, "orders": orders.tolist(), "vocab_size": scheme.vocab_size}
        scheme.report = corpus.counts() | facts
        return scheme

    @classmethod
    def load(cls, settings: FitSettings, columns: Columns, arrays: Arrays) -> Self:
        return cls(settings, columns, arrays)

    def arrays(self) -> Arrays:
        return {name: np.ascontiguousarray(array) for name, array in self._arrays.items()}

    def split(self, chunks: Chunks) -> tuple[Floats, Floats]:
        """The actions to reproduce [B, T, D], and their origin [B, 1, D]."""
        _require_all(self.settings.scheme, self.columns, chunks.active)
        return _targets(self.columns, chunks.actions), chunks.previous[:, None] * self.orders

    def stream(
        self, previous: Floats, velocity: Floats, horizon: int, active: Active
    ) -> "WholeChunkStream":
        _require_all(self.settings.scheme, self.columns, active)
        return WholeChunkStream(self, previous[:, None] * self.orders, horizon)

    @property
    def closes(self) -> Ints:  # type: ignore[override]
        return np.zeros(self.vocab_size, np.int32)

    def token_cells(self, column: int) -> Floats:
        raise ValueError(
            f"a token of {self.settings.scheme} writes no fixed cells, which policy=planner "
            "needs: use policy=autoregressive"
        )


def column_bounds(columns: Columns) -> Floats:
    """The error [D] that each column may have, in action units, for the tolerance to hold."""
    bounds = np.empty(columns.width)
    for part, at, _ in columns.parts:
        bounds[at] = np.divide(part.tolerance, part.scale * ANGLE_PER_ERROR.get(part.space, 1))
    return bounds


def _require_all(name: str, columns: Columns, active: Active) -> None:
    if active != columns.everything:
        raise ValueError(f"active does not apply to the scheme {name}, which needs every column")


def _targets(columns: Columns, actions: Floats) -> Floats:
    def target(part: Component, values: Floats) -> Floats:
        if part.is_quaternion:
            return values / np.linalg.norm(values, axis=-1, keepdims=True)
        return scaled(part, values) / part.scale if part.clip else values

    targets = actions.copy()
    for part, at, _ in columns.parts:
        targets[..., at] = target(part, actions[..., at])
    return targets


def _windows(corpus: Corpus, settings: FitSettings, orders: NDArray) -> Iterator[Floats]:
    """Offsets [B, horizon, D]. An episode that is too short holds its last action."""
    for chunks in corpus.sample(settings.horizon, settings.fit_actions):
        offsets = _targets(corpus.columns, chunks.actions) - chunks.previous[:, None] * orders
        yield held(offsets, settings.horizon)


def held(chunks: Floats, horizon: int) -> Floats:
    """[..., T, D] cut to `horizon` frames, or lengthened by holding the last."""
    return chunks[..., np.arange(horizon).clip(max=chunks.shape[-2] - 1), :]


class WholeChunkStream:
    """As `Stream`, without the members that tell of single cells."""

    def __init__(self, scheme: WholeChunkScheme, origin: Floats, horizon: int) -> None:
        if horizon < 1:
            raise ValueError(f"horizon must be at least 1, got {horizon}")
        self.horizon, self._scheme, self._origin = horizon, scheme, origin
        self._states = np.zeros((len(origin), scheme.state_size), np.int64)
        self._ids = np.full((len(origin), 8), -1)
        self._lengths = np.zeros(len(origin), np.int64)

    def mask(self) -> Flags:
        ids = np.arange(self._scheme.vocab_size)[None]
        return self._scheme.allows(self._states[:, None], ids, self.horizon)

    def push(self, tokens: ArrayLike) -> None:
        ids, size = token_ids(tokens, len(self._states)), self._scheme.vocab_size
        rows = np.flatnonzero(ids != -1)
        ids, states = ids[rows], self._states[rows]
        known = (ids >= 0) & (ids < size)
        legal = known & self._scheme.allows(states, ids * known, self.horizon)
        if not legal.all():
            bad = legal.argmin()
            reason = f"it cannot follow the {self._lengths[rows[bad]]} tokens before it"
            if not known[bad]:
                reason = f"the vocabulary has ids 0 to {size - 1}"
            raise ValueError(f"illegal token {ids[bad]} in row {rows[bad]}: {reason}")
        if self._lengths.max(initial=0) == self._ids.shape[1]:
            self._ids = np.hstack([self._ids, np.full_like(self._ids, -1)])
        self._ids[rows, self._lengths[rows]] = ids
        self._lengths[rows] += 1
        self._states[rows] = self._scheme.advance(states, ids, self.horizon)

    def extend(self, rows: Rows) -> None:
        if len(rows) != len(self._states):
            raise ValueError(f"got {len(rows)} token rows for {len(self._states)} chunks")
        self.write(*flatten(rows, self._scheme.vocab_size))

    def write(self, tokens: Longs, ends: Longs) -> None:
        at = np.r_[0, ends][:-1]
        while (due := at < ends).any():
            self.push(np.where(due, tokens.take(at, mode="clip"), -1))
            at = at + 1

    def reorder(self, rows: ArrayLike) -> None:
        for name in ("_origin", "_states", "_ids", "_lengths"):
            setattr(self, name, getattr(self, name)[np.asarray(rows)])

    @property
    def done(self) -> Flags:
        return self._scheme.finished(self._states, self.horizon)

    @property
    def can_stop(self) -> Flags:
        return self._scheme.decodable(self._states, self.horizon)

    @property
    def frames(self) -> Longs:
        """Any token may still change any frame, so none is final until the row is."""
        return self.done * self.horizon

    @property
    def cursor(self) -> Longs:
        return np.stack([self.frames, np.zeros_like(self.frames)], axis=1)

    def actions(self) -> Floats:
        return self._scheme.render(self._ids, self._origin, self.horizon)
