"""Repeated ids, and leakage between an episode pack's splits.

Each shard leaves only fingerprints, 24 bytes an episode. Where two match, their shards are read
again and compared exactly, so a match by chance costs time and is never reported.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hydrarig.packs import shards
from hydrarig.packs.layout import Index
from hydrarig.packs.problems import SPLITS, Claim, Problem, find_leaks
from hydrarig.packs.shards import Array, Tensor

_PROBES = np.arange(6)  # neighbours in mid-episode, which cost one cache miss
_MIXERS = np.cumprod(np.full(len(_PROBES), 0x9E3779B97F4A7C15, np.uint64)).view(np.int64)


@dataclass(frozen=True)
class Fingerprints:
    """What is kept of one shard. The arrays are int64."""

    split: str
    file: str
    reread: Callable[[], Index]
    tensors: dict[str, Tensor]
    ids: Array
    names: Array  # of its groups and dimensions
    contents: Array  # [episodes], or empty if a tensor file is damaged

    @classmethod
    def take(
        cls,
        split: str,
        file: str,
        index: Index,
        reread: Callable[[], Index],
        tensors: dict[str, Tensor],
    ) -> "Fingerprints":
        columns = index.columns
        pairs = {pair for row in filter(None, columns["dimensions"]) for pair in row.items()}
        ids = _hashes(columns["id"])
        groups = ids if columns["group"] == columns["id"] else _hashes(columns["group"])
        names = np.concatenate([groups, _hashes(pairs)])
        whole = tensors.keys() == index.starts.keys()
        contents = _probe(index, tensors) if whole else _hashes([])
        return cls(split, file, reread, tensors, ids, names, contents)


def repeated_ids(kept: Sequence[Fingerprints]) -> list[Problem]:
    suspects = _repeats(shard.ids for shard in kept)
    rows = [
        (shard.file, name)
        for shard in kept
        if _among(shard.ids, suspects)
        for name in shard.reread().columns["id"]
    ]
    uses = Counter(name for _, name in rows)
    return [
        Problem(file, f"shares its id with {uses[name] - 1} other episode(s)", name)
        for file, name in rows
        if uses[name] > 1
    ]


def leaks(kept: Sequence[Fingerprints]) -> list[Problem]:
    """Each episode whose group, dimension or whole content another split has too."""

    def in_two_splits(prints: Callable[[Fingerprints], Array]) -> Array:
        held = (_sorted(prints(shard) for shard in kept if shard.split == s) for s in SPLITS)
        return _repeats(np.delete(ours, np.flatnonzero(np.diff(ours) == 0)) for ours in held)

    names = in_two_splits(lambda shard: shard.names)
    contents = in_two_splits(lambda shard: shard.contents)
    return find_leaks(
        claim
        for shard in kept
        for claim in _claims(shard, _among(shard.names, names), _among(shard.contents, contents))
    )


def _claims(shard: Fingerprints, names: list[int], contents: list[int]) -> Iterator[Claim]:
    """Exact claims: every row's names if any is suspect, and the content of each suspect row."""
    if not names and not contents:
        return
    index = shard.reread()
    ids = index.columns["id"]
    for row in range(len(ids)) if names else ():
        group = index.columns["group"][row]
        yield Claim(f"group {group!r}", group, shard.split, shard.file, ids[row])
        for name, value in index.columns["dimensions"][row].items():
            yield Claim(f"{name} {value!r}", (name, value), shard.split, shard.file, ids[row])
    for row in contents:
        digest = shards.content_digest(
            (name, shard.tensors[name].read(starts[row], starts[row + 1]))
            for name, starts in index.starts.items()
            if starts[row] < starts[row + 1]
        )
        yield Claim("all of its content", digest, shard.split, shard.file, ids[row])


def _hashes(values: Collection[Hashable]) -> Array:
    return np.fromiter(map(hash, values), np.int64, len(values))


def _sorted(prints: Iterable[Array]) -> Array:
    joined = np.concatenate([_hashes([]), *prints])
    joined.sort()
    return joined


def _repeats(prints: Iterable[Array]) -> Array:
    ordered = _sorted(prints)
    return ordered[1:][np.diff(ordered) == 0]


def _among(prints: Array, suspects: Array) -> list[int]:
    """Where `prints` holds one of the sorted `suspects`."""
    if not len(suspects):
        return []
    nearest = suspects.take(np.searchsorted(suspects, prints), mode="clip")
    return np.flatnonzero(nearest == prints).tolist()


def _probe(index: Index, tensors: dict[str, Tensor]) -> Array:
    """int64 [episodes]: equal for episodes of equal content. Each gives one array's values."""
    prints = np.zeros(len(index.columns["id"]), np.int64)
    waiting = np.ones(len(prints), bool)
    # States tell episodes apart better than actions, which may be discrete.
    for name in sorted(tensors, key=lambda name: (name != "states", name)):
        if not waiting.any():
            break
        tensor = tensors[name]
        starts = index.starts[name] * math.prod(tensor.shape[1:])
        rows = np.flatnonzero(waiting & (np.diff(starts) > 0))
        first, end = starts[rows], starts[rows + 1]
        probed = tensor.pick(np.minimum((first + end) // 2 + _PROBES[:, None], end - 1))
        prints[rows] = np.einsum("p,pe->e", _MIXERS, probed.astype(np.int64)) + (end - first)
        waiting[rows] = False
    return prints
