"""What a sweep's settings did to one metric.

The seed is the unit of repetition. Runs with one seed share stages, so they are averaged before
any noise is estimated, and a result that several seeds share counts once.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal, NamedTuple

from hydrarig.report import statistics
from hydrarig.report.statistics import ALPHA, Estimate, Strata
from hydrarig.report.summaries import (
    RunSummary,
    is_number,
    lower_is_better,
    reaching,
    seeds_among,
    task_among,
)

ALL_PAIRS_UP_TO = 6
Values = tuple[str, ...]
Verdict = Literal["clear", "suggestive", "within noise", "untested", "same result"]


class Slot(NamedTuple):
    """Two runs in one slot differ only in the settings under comparison."""

    task: Values
    context: Values
    seed: Values


class Sample(NamedTuple):
    value: float
    origin: str  # the key of the result that reported it


Samples = dict[Slot, Sample]


@dataclass(frozen=True)
class Level:
    """One value of a setting, or one combination of several."""

    values: Values
    summaries: list[RunSummary]
    samples: Samples
    by_task: dict[Values, list[float]]
    mean: Estimate

    @property
    def name(self) -> str:
        return ", ".join(self.values)

    @property
    def strata(self) -> Strata:
        return list(self.by_task.values())

    @property
    def repeats(self) -> int:
        return min(map(len, self.strata))


@dataclass(frozen=True)
class Difference:
    """`first` minus `second`, with all other settings equal."""

    first: Level
    second: Level
    estimate: Estimate
    paired: bool
    verdict: Verdict = "untested"

    @property
    def reversed(self) -> Estimate:
        return self.estimate._replace(value=0 - self.estimate.value)


@dataclass(frozen=True)
class Effect:
    names: Values
    levels: list[Level]  # best first
    differences: list[Difference]
    matched: bool  # whether all the means are over the same values of the other settings

    @property
    def name(self) -> str:
        return ", ".join(self.names)

    @property
    def spread(self) -> float:
        return max((abs(d.estimate.value) for d in self.differences), default=0.0)

    @property
    def from_leader(self) -> dict[Values, Difference]:
        return {d.second.values: d for d in self.differences if d.first is self.levels[0]}

    def has(self, *verdicts: Verdict) -> bool:
        return any(difference.verdict in verdicts for difference in self.differences)

    def settings(self, level: Level) -> str:
        return " ".join(map("=".join, zip(self.names, level.values)))


class Comparison:
    """At least one of the summaries must have a finite value of `metric`."""

    def __init__(
        self,
        summaries: Sequence[RunSummary],
        metric: str,
        *,
        task: str | None = None,
        lower: bool | None = None,
    ) -> None:
        self.metric, self._stage = metric, metric.partition("/")[0]
        self.lower = lower_is_better(metric) if lower is None else lower
        self.summaries = [
            summary for summary in summaries if is_number(summary.metrics.get(metric))
        ]
        due = [summary for summary in summaries if self._stage in summary.keys]
        self.left_out = [summary for summary in due if not is_number(summary.metrics.get(metric))]
        names = reaching(self.summaries, self._stage)
        self.seeds, self.task = seeds_among(names), task_among(names, task)
        self.factors = tuple(name for name in names if name not in (*self.seeds, *self.task))
        self.tasks = sorted({summary.values_of(self.task) for summary in self.summaries})
        self.configurations = self.effect(self.factors)
        effects = [self.effect(names) for names in self._independent_factors()]
        self.effects = sorted(effects, key=lambda e: (not e.has("clear"), -e.spread))

    def effect(self, names: Values) -> Effect:
        members: dict[Values, list[RunSummary]] = defaultdict(list)
        for summary in self.summaries:
            members[summary.values_of(names)].append(summary)
        others = [name for name in (*self.factors, *self.seeds[1:]) if name not in names]
        samples = {values: self._samples(group, others) for values, group in members.items()}
        shared = _shared_slots(list(samples.values()))
        levels = []
        for values, own in samples.items():
            slots = [slot for slot in own if slot in shared] if others and shared else own
            by_task = _by_task((slot, own[slot]) for slot in slots)
            estimate = statistics.mean(list(by_task.values()))
            levels.append(Level(values, members[values], own, by_task, estimate))
        # A mean over some of the tasks must not outrank one over all of them.
        sign = 1 if self.lower else -1
        levels.sort(key=lambda level: (-len(level.by_task), sign * level.mean.value))
        return Effect(names, levels, _differences(levels), bool(shared) or not others)

    def _samples(self, summaries: list[RunSummary], others: list[str]) -> Samples:
        return {
            Slot(t.values_of(self.task), t.values_of(others), t.values_of(self.seeds[:1])): Sample(
                t.metrics[self.metric], t.keys[self._stage]
            )
            for t in summaries
        }

    def _independent_factors(self) -> list[Values]:
        """Settings that only ever change together, as in a zipped sweep, make one factor."""
        together: dict[object, list[str]] = defaultdict(list)
        for name in self.factors:
            numbers: dict[Values, int] = {}
            pattern = tuple(
                numbers.setdefault(t.values_of([name]), len(numbers)) for t in self.summaries
            )
            # In a random search every setting is new each time, and each still has its plot.
            alone = len(numbers) == len(self.configurations.levels)
            together[name if alone else pattern].append(name)
        return [tuple(names) for names in together.values()]


def _shared_slots(groups: Sequence[Samples]) -> set[Slot]:
    """The slots that every group has or, if those leave one seed, all in the shared contexts."""
    slots = set.intersection(*map(set, groups))
    if len({slot.seed for slot in slots}) > 1:
        return slots
    contexts = set.intersection(*({slot[:2] for slot in group} for group in groups))
    return {slot for group in groups for slot in group if slot[:2] in contexts}


def _by_task(samples: Iterable[tuple[Slot, Sample]]) -> dict[Values, list[float]]:
    """For each task, the mean of each seed's samples."""
    units: dict[tuple[Values, Values], list[Sample]] = defaultdict(list)
    for slot, sample in samples:
        units[slot.task, slot.seed].append(sample)
    distinct: dict[Values, dict[frozenset[str], float]] = defaultdict(dict)
    for (task, _), unit in units.items():
        origins = frozenset(sample.origin for sample in unit)
        distinct[task][origins] = math.fsum(sample.value for sample in unit) / len(unit)
    return {task: list(values.values()) for task, values in distinct.items()}


def _differences(levels: list[Level]) -> list[Difference]:
    few = len(levels) <= ALL_PAIRS_UP_TO
    pairs = combinations(levels, 2) if few else ((levels[0], other) for other in levels[1:])
    found = [difference for pair in pairs if (difference := _difference(*pair))]
    tested = {n: p for n, d in enumerate(found) if (p := d.estimate.p) is not None}
    # The leader was picked after the fact, so every pair counts as a comparison made.
    family = len(tested) if few else math.comb(len(levels), 2)
    for (n, p), adjusted in zip(tested.items(), statistics.holm(list(tested.values()), family)):
        verdict: Verdict = (
            "clear" if adjusted < ALPHA else "suggestive" if p < ALPHA else "within noise"
        )
        found[n] = replace(found[n], verdict=verdict)
    return found


def _difference(first: Level, second: Level) -> Difference | None:
    if not (shared := _shared_slots([first.samples, second.samples])):
        return None
    a, b = ({s: v for s, v in level.samples.items() if s in shared} for level in (first, second))
    if a == b:
        return Difference(first, second, Estimate(0.0), True, "same result")
    if paired := a.keys() == b.keys():
        gaps = ((s, Sample(a[s].value - b[s].value, a[s].origin + b[s].origin)) for s in a)
        estimate = statistics.mean(list(_by_task(gaps).values()))
        if estimate.error != 0:
            return Difference(first, second, estimate, paired)
    # Counts of successes can by chance differ by the same amount at every seed. That is not
    # the absence of noise, so each side's own noise is used then too.
    strata = (list(_by_task(side.items()).values()) for side in (a, b))
    return Difference(first, second, statistics.unpaired_difference(*strata), paired=False)
