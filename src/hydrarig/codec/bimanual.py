"""Two arms through one vocabulary: each is tokenised alone, and their streams are interleaved.

Actions hold the left arm's columns, then the right arm's. The next token belongs to the arm
whose first incomplete frame is earlier, or to the left one on a tie.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hydrarig.codec import storage
from hydrarig.codec.arrays import Flags, Floats, Longs, finite
from hydrarig.codec.codec import ActionCodec
from hydrarig.codec.corpus import check_episodes
from hydrarig.codec.decode.stream import Rows, Stream, final_actions, flatten, token_ids
from hydrarig.codec.profile import check_choice
from hydrarig.codec.settings import check_arms


def _to_rows(name: str, values: ArrayLike | None, axes: tuple[str, ...], width: int) -> Any:
    """[B, ..., 2 D] to [2 B, ..., D], left arms first."""
    if values is None:
        return None
    return np.concatenate(np.split(finite(name, values, axes, width), 2, axis=-1))


def _to_columns(values: NDArray) -> NDArray:
    return np.concatenate(np.split(values, 2), axis=-1)


def _halves(arrays: Iterable[ArrayLike | None] | None, side: int) -> Any:
    if arrays is None:
        return None
    return [None if a is None else np.array_split(np.asarray(a), 2, axis=-1)[side] for a in arrays]


class TwoArmStream:
    """As `Stream`, over both arms' columns."""

    def __init__(self, arms: Stream) -> None:
        self._arms, self.horizon = arms, arms.horizon

    @property
    def turn(self) -> Longs:
        """The row, among all left arms and then all right ones, that takes each next token."""
        left, right = np.split(self._arms.cursor[:, 0], 2)
        return np.arange(len(left)) + len(left) * (right < left)

    def mask(self) -> Flags:
        return self._arms.mask()[self.turn]

    def push(self, tokens: ArrayLike) -> None:
        turn = self.turn
        both = np.full(2 * len(turn), -1)
        both[turn] = token_ids(tokens, len(turn))
        self._arms.push(both)

    def extend(self, rows: Rows) -> None:
        for tokens in zip_longest(*rows, fillvalue=-1):
            self.push(tokens)

    def reorder(self, rows: ArrayLike) -> None:
        self._arms.reorder(np.r_[rows, np.add(rows, len(self.done))])

    @property
    def done(self) -> Flags:
        return np.logical_and(*np.split(self._arms.done, 2))

    can_stop = done

    @property
    def frames(self) -> Longs:
        return self.known.min(axis=1)

    @property
    def cursor(self) -> Longs:
        turn = self.turn
        cursor = self._arms.cursor[turn]
        cursor[turn >= len(turn), 1] += self._arms.known.shape[1]
        return cursor

    @property
    def known(self) -> Longs:
        return _to_columns(self._arms.known)

    @property
    def position(self) -> Floats:
        return _to_columns(self._arms.position)

    @property
    def velocity(self) -> Floats:
        return _to_columns(self._arms.velocity)

    def actions(self) -> Floats:
        return _to_columns(self._arms.actions())


class TwoArmCodec:
    """As `ActionCodec`, for actions twice as wide as those of `arm`."""

    def __init__(self, arm: ActionCodec) -> None:
        check_arms(2, arm.scheme)
        self.arm, self.width = arm, 2 * arm.width
        self.scheme, self.horizon, self.vocab_size = arm.scheme, arm.horizon, arm.vocab_size
        self.report, self.fit_seconds = arm.report, arm.fit_seconds
        self.tolerance, self.orders = np.tile(arm.tolerance, 2), np.tile(arm.orders, 2)
        self.escape_tokens, self.token_closes = arm.escape_tokens, arm.token_closes
        self.rotation_columns = [c + at for at in (0, arm.width) for c in arm.rotation_columns]

    @classmethod
    def fit(
        cls,
        episodes: Iterable[ArrayLike],
        *,
        tolerance: ArrayLike | None = None,
        previous: Sequence[ArrayLike | None] | None = None,
        **options: Any,
    ) -> TwoArmCodec:
        """`profile` describes one arm. Of two matching columns' tolerances, the tighter holds."""
        arrays = check_episodes(episodes)
        width = arrays[0].shape[1]
        if width % 2:
            raise ValueError(f"two arms need an even width, got {width} columns")
        if tolerance is not None and np.size(tolerance) == width:
            pair = np.reshape(tolerance, (2, -1))
            tolerance = np.where(pair.all(axis=0), pair.min(axis=0), pair.max(axis=0))
        before = previous and _halves(previous, 0) + _halves(previous, 1)
        both = _halves(arrays, 0) + _halves(arrays, 1)
        return cls(ActionCodec.fit(both, tolerance=tolerance, previous=before, **options))

    def save(self, folder: storage.Folder) -> None:
        self.arm.save(folder, arms=2)

    def encode(
        self,
        chunks: ArrayLike,
        previous: ArrayLike | None = None,
        *,
        velocity: ArrayLike | None = None,
    ) -> list[list[int]]:
        actions = _to_rows("chunks", chunks, ("chunk", "step", "column"), self.width)
        before, speed = self._boundary(previous, velocity)
        rows = self.arm.encode(actions, before, velocity=speed)
        tokens, ends = flatten(rows, self.vocab_size)
        following = np.r_[0, ends[:-1]]
        stream = self.stream(_to_columns(actions[:, 0]), actions.shape[1])
        merged: list[list[int]] = [[] for _ in stream.done]
        while (live := ~stream.done).any():
            turn = stream.turn
            chosen = np.where(live, tokens.take(following[turn], mode="clip"), -1)
            following[turn] += 1
            stream.push(chosen)
            for row in np.flatnonzero(live):
                merged[row].append(int(chosen[row]))
        return merged

    def decode(
        self,
        rows: Rows,
        previous: ArrayLike | None = None,
        *,
        horizon: int | None = None,
        velocity: ArrayLike | None = None,
    ) -> Floats:
        tokens, ends = flatten(rows, self.vocab_size)
        tokenizer = self.arm.tokenizer
        if horizon is None and len(ends):
            frames = tokenizer.horizon_of(tokens[: ends[0]], ends[:1], tokenizer.columns.everything)
            horizon = frames and -(-frames // 2)
        if previous is None:
            previous = np.tile(tokenizer.columns.rest, (len(ends), 2))
        stream = self.stream(previous, horizon, velocity=velocity)
        stream.extend(rows)
        return final_actions(stream)

    def _boundary(self, previous: ArrayLike | None, velocity: ArrayLike | None) -> tuple[Any, Any]:
        shape = ("chunk", "column"), self.width
        return _to_rows("previous", previous, *shape), _to_rows("velocity", velocity, *shape)

    def stream(
        self, previous: ArrayLike, horizon: int | None = None, *, velocity: ArrayLike | None = None
    ) -> TwoArmStream:
        before, speed = self._boundary(previous, velocity)
        return TwoArmStream(self.arm.stream(before, horizon, velocity=speed))

    def max_tokens(self, horizon: int | None = None, *, escapes: bool = True) -> int:
        return 2 * self.arm.max_tokens(horizon, escapes=escapes)

    def token_cells(self, column: int = 0) -> Floats:
        """What each id writes when the cursor is at `column`, which tells the arm."""
        side, column = divmod(column, self.arm.width)
        cells = self.arm.token_cells(column)
        blank = np.full_like(cells, np.nan)
        return np.concatenate([blank, cells] if side else [cells, blank], axis=-1)

    def velocity(self, earlier: ArrayLike, previous: ArrayLike) -> Floats | None:
        both = self.arm.velocity(*self._boundary(earlier, previous))
        return None if both is None else _to_columns(both)

    def gaps(self, decoded: ArrayLike, wanted: ArrayLike) -> Floats:
        return np.dstack([self.arm.gaps(*_halves([decoded, wanted], side)) for side in (0, 1)])

    def tiles(
        self, episode: ArrayLike, previous: ArrayLike | None = None
    ) -> tuple[Floats, dict[str, Floats]]:
        left, right = (self.arm.tiles(*_halves([episode, previous], side)) for side in (0, 1))
        boundary = {name: np.hstack([left[1][name], right[1][name]]) for name in left[1]}
        return np.dstack([left[0], right[0]]), boundary

    def score(
        self, episodes: Iterable[ArrayLike], *, previous: Sequence[ArrayLike | None] | None = None
    ) -> dict[str, Any]:
        """As `ActionCodec.score`; the figures on vocabulary use are the two arms' mean."""
        arrays = list(episodes)
        left, right = (
            self.arm.score(_halves(arrays, side), previous=_halves(previous, side))
            for side in (0, 1)
        )
        sums = {name: left[name] + right[name] for name in left}
        means = {key: sums[key] / 2 for key in ("vocabulary_use", "bits_per_token", "escape_share")}
        return {**sums, **means, "actions": left["actions"]}


def fit_codec(
    episodes: Iterable[ArrayLike], arms: int = 1, **options: Any
) -> ActionCodec | TwoArmCodec:
    """`ActionCodec.fit`, for one arm or two."""
    check_choice("arms", arms, (1, 2))
    return (ActionCodec if arms == 1 else TwoArmCodec).fit(episodes, **options)


def load_codec(folder: storage.Folder) -> ActionCodec | TwoArmCodec:
    """Load what either kind of codec saved."""
    arms = storage.read(folder)[0]["arms"]
    arm = ActionCodec.load(folder, arms=arms)
    return arm if arms == 1 else TwoArmCodec(arm)
