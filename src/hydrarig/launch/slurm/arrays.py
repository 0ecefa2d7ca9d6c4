"""Packs the jobs of one stage into few arrays, so that each waits for its own parents only.

All elements of an array have the same dependencies. `afterok` names one parent for all of them;
`aftercorr` gives each element the parent with its own index, as for one evaluation of each seed.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import NamedTuple


class Element(NamedTuple):
    array: str
    task: int | None  # its index; None for a job that is in no array

    def __str__(self) -> str:
        return self.array if self.task is None else f"{self.array}_{self.task}"


class Array(NamedTuple):
    refs: dict[int, str]  # by index
    dependency: str


Parents = Mapping[str, Element]
"""The unfinished jobs that one job needs, by stage name."""


def pack(jobs: Mapping[str, Parents], size: int) -> list[Array]:
    """`jobs` are by ref. No array gets an index of `size` or more."""
    names = sorted({name for parents in jobs.values() for name in parents})
    choices = [set(), *(_in_step_with(name, names, jobs) for name in names)]
    return min((list(_pack(jobs, paired, size)) for paired in choices), key=len)


def spans(indices: list[int]) -> str:
    """As `--array` takes them: 0-3,7."""
    runs = groupby(enumerate(sorted(indices)), key=lambda pair: pair[1] - pair[0])
    lists = ([index for _, index in run] for _, run in runs)
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in lists)


def _in_step_with(name: str, names: list[str], jobs: Mapping[str, Parents]) -> set[str]:
    """The parents that always have the same index as `name`."""
    having = [parents for parents in jobs.values() if name in parents]
    return {n for n in names if all(p[n].task == p[name].task for p in having if n in p)}


def _pack(jobs: Mapping[str, Parents], paired: set[str], size: int) -> Iterator[Array]:
    arrays: dict[tuple[str, int], dict[int, str]] = defaultdict(dict)
    taken: Counter[tuple[str, int | None]] = Counter()
    for ref, parents in jobs.items():
        index = next((parents[name].task for name in sorted(paired & parents.keys())), None)
        if index is not None and index >= size:
            index = None
        dependency = ",".join(
            f"aftercorr:{parent.array}"
            if name in paired and index is not None and parent.task == index
            else f"afterok:{parent}"
            for name, parent in sorted(parents.items())
        )
        number = taken[dependency, index]
        taken[dependency, index] += 1
        if index is None:
            number, index = divmod(number, size)
        arrays[dependency, number][index] = ref
    return (Array(refs, dependency) for (dependency, _), refs in arrays.items())
