"""Training episodes, served as blocks of windows, each with the action before it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hydrarig.codec.arrays import Floats, Longs, finite
from hydrarig.codec.columns import Active, Chunks, Columns, Subset
from hydrarig.codec.profile import Profile, complete_profile

BLOCK_VALUES = 1 << 18
DEFAULT_RELATIVE_TOLERANCE = 0.005

Subsets = Sequence[Subset]


def check_episodes(episodes: Iterable[ArrayLike]) -> list[NDArray]:
    arrays = [
        finite(f"episode {index}", episode, ("step", "column"), None)
        for index, episode in enumerate(episodes)
    ]
    if not any(array.size for array in arrays):
        raise ValueError("the corpus is empty: episodes must hold at least one action")
    return arrays


def one_each(name: str, values: Sequence | None, count: int) -> Sequence:
    if values is not None and len(values) != count:
        raise ValueError(f"{name} has {len(values)} entries for {count} episodes")
    return [None] * count if values is None else values


class Corpus:
    """Episodes [T, active columns], with each column's `low` and `high` [D] over all of them."""

    open_tolerance = False  # none was given, so the scheme may choose another than `columns` has

    def __init__(
        self,
        episodes: list[NDArray],
        columns: Columns,
        active: Subsets | None = None,
        previous: Sequence[ArrayLike | None] | None = None,
    ) -> None:
        self.columns = columns
        self.episodes: list[tuple[NDArray, NDArray, Active]] = []
        self.low, self.high = np.full(columns.width, np.inf), np.full(columns.width, -np.inf)
        count = len(episodes)
        given = one_each("active", active, count), one_each("previous", previous, count)
        for index, (actions, subset, before) in enumerate(zip(episodes, *given)):
            if not len(actions):
                continue
            used = columns.subset(subset)
            if actions.shape[1] != len(used):
                raise ValueError(
                    f"episode {index} has width {actions.shape[1]}, but {len(used)} columns are "
                    "expected; pass `active` for episodes that use fewer"
                )
            if before is not None:
                before = finite("previous", before, ("column",), len(used))
            self.episodes.append((actions, actions[0] if before is None else before, used))
            by_column, at = np.ascontiguousarray(actions.T), list(used)
            self.low[at] = np.minimum(self.low[at], by_column.min(axis=1))
            self.high[at] = np.maximum(self.high[at], by_column.max(axis=1))
        unseen = self.low > self.high
        self.low[unseen] = self.high[unseen] = 0.0

    @property
    def lengths(self) -> Longs:
        return np.array([len(actions) for actions, _, _ in self.episodes])

    @property
    def frames(self) -> int:
        return int(self.lengths.sum())

    def counts(self) -> dict[str, Any]:
        return {
            "trajectories": len(self.episodes),
            "actions": self.frames,
            "active_values": sum(actions.size for actions, _, _ in self.episodes),
            "trajectories_by_width": dict(Counter(str(len(used)) for _, _, used in self.episodes)),
        }

    def split(self, every: int, frames: int) -> tuple[Corpus, Corpus]:
        """Set aside one episode in `every`. Each part is thinned to a few times `frames`.

        Both keep this corpus's ranges.
        """
        kept, held_out = copy(self), copy(self)
        kept.episodes = [one for index, one in enumerate(self.episodes, 1) if index % every]
        held_out.episodes = self.episodes[every - 1 :: every]
        kept.episodes = kept.episodes[:: max(1, kept.frames // (4 * frames))]
        held_out.episodes = held_out.episodes[:: max(1, 8 * held_out.frames // frames)]
        return kept, held_out

    def two_level(self, column: int) -> bool:
        """Whether a column only ever takes its lowest and its highest value."""
        low, high = self.low[column], self.high[column]
        series = (one[:, used.index(column)] for one, _, used in self.episodes if column in used)
        return all(((values == low) | (values == high)).all() for values in series)

    def window_count(self, horizon: int, frames: int) -> int:
        """How many windows make up about `frames`, if the corpus has that many."""
        return min(int(np.maximum(self.lengths - horizon + 1, 1).sum()), -(-frames // horizon))

    def sample(self, horizon: int, frames: int, seed: int = 0) -> Iterator[Chunks]:
        """Windows spread evenly over the corpus; they overlap if `frames` exceeds its size."""
        edges = np.r_[0, np.maximum(self.lengths - horizon + 1, 1).cumsum()]
        count = self.window_count(horizon, frames)
        strata = np.arange(count + 1) * edges[-1] // count
        picks = np.random.default_rng(seed).integers(strata[:-1], strata[1:])
        starts = np.split(picks, np.searchsorted(picks, edges[1:-1]))
        return self._cut([some - edge for some, edge in zip(starts, edges)], horizon)

    def tiles(self, horizon: int) -> Iterator[Chunks]:
        """Consecutive full windows. An episode shorter than the horizon is one window."""
        starts = [np.arange(0, max(length - horizon + 1, 1), horizon) for length in self.lengths]
        return self._cut(starts, horizon)

    def _cut(self, starts: list[NDArray], horizon: int) -> Iterator[Chunks]:
        rows = max(1, BLOCK_VALUES // (horizon * self.columns.width))
        waiting: dict[tuple[Active, int], list[NDArray]] = defaultdict(list)
        counts: dict[tuple[Active, int], int] = defaultdict(int)
        for (actions, before, active), some in zip(self.episodes, starts):
            if not len(some):
                continue
            kind = active, min(horizon, len(actions))
            padded = np.concatenate([before[None], before[None], actions])
            for at in range(0, len(some), rows):
                steps = some[at : at + rows, None] + np.arange(kind[1] + 2)
                waiting[kind].append(padded.take(steps, axis=0))
                counts[kind] += len(steps)
                if counts[kind] >= rows:
                    del counts[kind]
                    yield self._join(waiting.pop(kind), active)
        for (active, _), pieces in waiting.items():
            yield self._join(pieces, active)

    def _join(self, pieces: list[NDArray], active: Active) -> Chunks:
        """Each piece is [B, 2 + T, active columns]: two frames of context, then the window."""
        padded, columns = np.concatenate(pieces), self.columns
        parts = padded[:, 0], padded[:, 1], padded[:, 2:]
        earlier, previous, actions = (columns.widen("an episode", one, active) for one in parts)
        velocity = columns.boundary("velocity", None, len(padded), active)
        if columns.profile.boundary == "increment":
            velocity = columns.difference(earlier, previous)
        return Chunks(actions, previous, velocity, active)


def share_of_range(episodes: Sequence[NDArray], share: float | None = None) -> Floats:
    """A tolerance [D]. A constant column counts as having a range of 1."""
    if len({one.shape[1] for one in episodes if len(one)}) > 1:
        raise ValueError("the episodes differ in width")
    ends = [(one.min(axis=0), one.max(axis=0)) for one in episodes if len(one)]
    extent = np.ptp(np.concatenate(ends, dtype=float), axis=0)
    return (share or DEFAULT_RELATIVE_TOLERANCE) * np.where(extent > 0, extent, 1.0)


def training_corpus(
    episodes: Iterable[ArrayLike],
    profile: Profile,
    tolerance: ArrayLike | None,
    active: Subsets | None,
    previous: Sequence[ArrayLike | None] | None,
    tolerance_optional: bool = False,
) -> Corpus:
    """The corpus of a fit, under `profile` completed for all of its columns."""
    arrays = check_episodes(episodes)
    given = one_each("active", active, len(arrays))
    subsets = [None if some is None else tuple(some) for some in given]
    width = max(max(s) + 1 if s else a.shape[1] for a, s in zip(arrays, subsets) if len(a))
    if active is not None and profile.columns:
        width = max(width, profile.columns[-1] + 1)
    left_open = tolerance_optional and tolerance is None and len(profile.columns) < width
    if left_open:
        tolerance = share_of_range(arrays)
    columns = Columns(complete_profile(profile, width, tolerance, np.ones(width, bool)))
    corpus = Corpus(arrays, columns, subsets, previous)
    corpus.open_tolerance = left_open
    # Only now are the constant columns known, which alone may have a tolerance of zero.
    complete_profile(profile, width, tolerance, corpus.low == corpus.high)
    return corpus
