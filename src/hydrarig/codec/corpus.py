"""Training episodes, served as blocks of re-anchored windows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import copy

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hydrarig.codec.profile import Floats
from hydrarig.codec.quantiser import Active, Chunks, Columns, finite

BLOCK_VALUES = 1 << 18

Subsets = Sequence[Iterable[int] | None]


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
        given = (
            one_each("active", active, len(episodes)),
            one_each("previous", previous, len(episodes)),
        )
        for index, (actions, subset, before) in enumerate(zip(episodes, *given)):
            if not len(actions):
                continue
            used = columns.subset(subset)
            if actions.shape[1] != len(used):
                raise ValueError(
                    f"episode {index} has width {actions.shape[1]}, but {len(used)} columns are "
                    "expected; pass `active` for episodes that use fewer"
                )
            before = (
                actions[0] if before is None else finite("previous", before, ("column",), len(used))
            )
            self.episodes.append((actions, before, used))
            by_column, at = np.ascontiguousarray(actions.T), list(used)
            self.low[at] = np.minimum(self.low[at], by_column.min(axis=1))
            self.high[at] = np.maximum(self.high[at], by_column.max(axis=1))
        unseen = self.low > self.high
        self.low[unseen] = self.high[unseen] = 0.0

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.array([len(actions) for actions, _, _ in self.episodes])

    @property
    def frames(self) -> int:
        return int(self.lengths.sum())

    def split(self, every: int, frames: int) -> tuple[Corpus, Corpus]:
        """Set aside one episode in `every`. Each part is thinned to a few times `frames`.

        Both keep this corpus's ranges.
        """
        kept, spared = copy(self), copy(self)
        kept.episodes = [one for index, one in enumerate(self.episodes, 1) if index % every]
        spared.episodes = self.episodes[every - 1 :: every]
        kept.episodes = kept.episodes[:: max(1, kept.frames // (4 * frames))]
        spared.episodes = spared.episodes[:: max(1, 8 * spared.frames // frames)]
        return kept, spared

    def two_level(self, column: int) -> bool:
        """Whether a column only ever takes its lowest and its highest value."""
        for actions, _, active in self.episodes:
            if column in active:
                values = actions[:, active.index(column)]
                if ((values != self.low[column]) & (values != self.high[column])).any():
                    return False
        return True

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
            led = np.concatenate([before[None], before[None], actions])
            for at in range(0, len(some), rows):
                steps = some[at : at + rows, None] + np.arange(kind[1] + 2)
                waiting[kind].append(led.take(steps, axis=0))
                counts[kind] += len(steps)
                if counts[kind] >= rows:
                    del counts[kind]
                    yield self._join(waiting.pop(kind), active)
        for (active, _), pieces in waiting.items():
            yield self._join(pieces, active)

    def _join(self, pieces: list[NDArray], active: Active) -> Chunks:
        """Each piece is [B, 2 + T, active columns]: two frames of context, then the window."""
        led, columns = np.concatenate(pieces), self.columns
        earlier, previous, actions = (
            columns.widen("an episode", part, active) for part in (led[:, 0], led[:, 1], led[:, 2:])
        )
        velocity: Floats = columns.boundary("velocity", None, len(led), active)
        if columns.profile.boundary == "increment":
            velocity = columns.difference(earlier, previous)
        return Chunks(actions, previous, velocity, active)
