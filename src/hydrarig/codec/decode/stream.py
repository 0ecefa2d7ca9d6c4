"""A batch of chunks that are being written token by token."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hydrarig.codec.arrays import Flags, Floats, Longs
from hydrarig.codec.columns import Active
from hydrarig.codec.decode import grammar
from hydrarig.codec.decode.grammar import CURSOR, OPEN, PENDING, UNUSED, Grammar
from hydrarig.codec.quantise.quantiser import Quantiser

Rows = Sequence[Sequence[int]]


def token_ids(tokens: ArrayLike, rows: int | None = None) -> Longs:
    ids = np.asarray(tokens)
    if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise ValueError(f"tokens must be a list of integer ids, got {ids.dtype} {list(ids.shape)}")
    if rows is not None and len(ids) != rows:
        raise ValueError(f"got {len(ids)} tokens for {rows} rows")
    return ids.astype(np.int64)


def flatten(rows: Rows, vocab_size: int) -> tuple[Longs, Longs]:
    """All rows' tokens in one array, and where each row ends."""
    try:
        ends = np.cumsum([len(row) for row in rows], dtype=np.int64)
    except TypeError as error:
        raise ValueError("rows must hold one list of token ids for each chunk") from error
    tokens = token_ids(list(chain.from_iterable(rows)))
    if (unknown := tokens[(tokens < 0) | (tokens >= vocab_size)]).size:
        raise ValueError(
            f"illegal token {unknown[0]}: the vocabulary has ids 0 to {vocab_size - 1}"
        )
    return tokens, ends


class Stream:
    """Made by `ActionCodec.stream`. Arrays have a row for each chunk and its active columns."""

    def __init__(
        self,
        quantiser: Quantiser,
        rules: Grammar,
        previous: Floats,
        velocity: Floats,
        horizon: int,
        active: Active,
    ) -> None:
        if horizon < 1:
            raise ValueError(f"horizon must be at least 1, got {horizon}")
        self.horizon = horizon
        self._quantiser, self._grammar, self._tables = quantiser, rules, tuple(rules)
        self._previous, self._velocity = previous.copy(), velocity.copy()
        self._active = list(active)
        rows, columns, self._width = len(previous), len(rules.axes), rules.fits.shape[1]
        status = np.zeros((horizon, self._width), np.uint8)
        status[:, :columns][:, ~rules.axes["active"]] = UNUSED
        status[-1, columns:] = UNUSED
        self._statuses = np.repeat(status.reshape(1, -1), rows, axis=0)
        self._cells = np.zeros((rows, horizon, columns))
        self._states = np.zeros((rows, 3), np.int64)
        self._states[:, CURSOR] = status.argmin()

    def mask(self) -> Flags:
        """The tokens that may come next, [B, V]; none once a row is done."""
        return grammar.mask(self._tables, self._statuses, self._states)

    def push(self, tokens: ArrayLike) -> None:
        """Append one token to each row; -1 skips a row."""
        ids = token_ids(tokens, len(self._statuses))
        self.write(ids, np.arange(1, len(ids) + 1))

    def extend(self, rows: Rows) -> None:
        """Append any number of tokens to each row."""
        if len(rows) != len(self._statuses):
            raise ValueError(f"got {len(rows)} token rows for {len(self._statuses)} chunks")
        self.write(*flatten(rows, len(self._grammar.sizes)))

    def write(self, tokens: Longs, ends: Longs) -> None:
        """As `extend`, for rows that are already flattened."""
        bad = grammar.push(self._tables, tokens, ends, self._statuses, self._states, self._cells)
        if bad < 0:
            return
        row = int(np.searchsorted(ends, bad, side="right"))
        frame, column = self.cursor[row]
        reason = f"it does not fit at frame {frame}, column {column} of {self.horizon} frames"
        if not 0 <= tokens[bad] < len(self._grammar.sizes):
            reason = f"the vocabulary has ids 0 to {len(self._grammar.sizes) - 1}"
        elif frame == self.horizon:
            reason = f"all {self.horizon} frames are already complete"
        raise ValueError(f"illegal token {tokens[bad]} in row {row}: {reason}")

    def reorder(self, rows: ArrayLike) -> None:
        """Keep the given rows, in that order and with repeats, as a beam search does."""
        for name in ("_statuses", "_cells", "_states", "_previous", "_velocity"):
            setattr(self, name, getattr(self, name)[np.asarray(rows)])

    @property
    def done(self) -> Flags:
        return self._states[:, CURSOR] == self._statuses.shape[1]

    @property
    def can_stop(self) -> Flags:
        """Whether each row decodes as it is. Only a sparse stream may stop before it is done."""
        if not self._grammar.may_stop:
            return self.done
        stated = self._written[:, 0, self._grammar.axes["order"] == 0] != OPEN
        return stated.all(axis=1) & (self._states[:, PENDING] == 0)

    @property
    def frames(self) -> Longs:
        """How many leading frames of `actions()` are final, [B]."""
        return self.known.min(axis=1)

    @property
    def cursor(self) -> Longs:
        """The frame and the column of the first open cell, [B, 2]; (horizon, 0) when done."""
        frame, place = np.divmod(self._states[:, CURSOR], self._width)
        columns = self._quantiser.columns.cell_columns
        return np.stack([frame, np.take(columns, place, mode="clip")], axis=1)

    @property
    def known(self) -> Longs:
        """How many leading frames of each column are final, [B, D]."""
        return self._known()[:, self._active]

    @property
    def position(self) -> Floats:
        """Each column's last final action, [B, D]; at first, the preceding action."""
        return self._latest()[1][:, self._active]

    @property
    def velocity(self) -> Floats:
        """The increment that led to `position`, [B, D]."""
        change = self._quantiser.columns.difference(*self._latest())
        return np.where(self._known() > 0, change, self._velocity)[:, self._active]

    def actions(self) -> Floats:
        """The chunks [B, T, D]. Open cells count as zero, or hold their value at order 0."""
        actions = self._actions()
        return actions if len(self._active) == actions.shape[2] else actions[..., self._active]

    @property
    def _written(self) -> NDArray[np.uint8]:
        statuses = self._statuses.reshape(len(self._statuses), self.horizon, self._width)
        return np.ascontiguousarray(statuses[..., : self._cells.shape[2]])

    def _actions(self) -> Floats:
        boundary = self._previous, self._velocity
        return self._quantiser.reconstruct(self._cells, self._written, *boundary)

    def _known(self) -> Longs:
        known = np.logical_and.accumulate(self._written != OPEN, axis=1).sum(axis=1)
        for part, _, places in self._quantiser.columns.parts:
            if part.rotates:
                known[:, places] = known[:, places].min(axis=1, keepdims=True)
        return self._quantiser.columns.per_action_column(known)

    def _latest(self) -> tuple[Floats, Floats]:
        """Each column's last two final actions."""
        path = np.concatenate([self._previous[:, None], self._actions()], axis=1)
        known = self._known()[:, None]
        before = np.take_along_axis(path, np.maximum(known - 1, 0), axis=1)
        return before[:, 0], np.take_along_axis(path, known, axis=1)[:, 0]


def final_actions(stream: Any) -> Floats:
    """The chunks [B, T, D] of a stream whose rows must all be complete."""
    if not stream.can_stop.all():
        row = int(stream.can_stop.argmin())
        frame, column = stream.cursor[row]
        raise ValueError(
            f"illegal token stream: row {row} is incomplete, ending at frame {frame}, "
            f"column {column} of {stream.horizon} frames"
        )
    return stream.actions()
