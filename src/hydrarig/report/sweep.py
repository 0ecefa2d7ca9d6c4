"""The runs of a report, with what its sections share."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from hydrarig.engine.disk import Json, canonical
from hydrarig.engine.errors import UserError, allowed
from hydrarig.engine.plan.node import Node
from hydrarig.engine.store.runs import Run
from hydrarig.report.compare import Comparison
from hydrarig.report.selection import distinguishing, require_known
from hydrarig.report.summaries import (
    RunSummary,
    label,
    ranked_metrics,
    reaching,
    seeds_among,
    task_among,
    varying,
)

REVISION = "(revision)"


class Variant(NamedTuple):
    """The results of one stage that differ only in their seed."""

    task: str
    name: str
    refs: list[str]


class Sweep:
    def __init__(self, runs: Sequence[Run], task: str | None = None) -> None:
        if not runs:
            raise UserError("there are no such runs in the store; see hydrarig ls")
        if task:
            require_known(runs, task)
        self.runs, self.store, self.task = runs, runs[0].store, task
        refs = dict.fromkeys(ref for run in runs for ref in run.refs.values())
        self.records = {ref: record for ref in refs if (record := self.store.readable(ref))}
        names = [*distinguishing(runs), *filter(None, [task])]
        self.summaries = []
        for run, revision in zip(runs, self._revisions()):
            settings = {name: label(run.settings[name]) for name in names if name in run.settings}
            settings[REVISION] = f"r{revision}"
            self.summaries.append(RunSummary(run.name, settings, run.metrics, run.record["stages"]))
        self.settings = varying(self.summaries)

    @cached_property
    def stages(self) -> list[str]:
        """Parents first."""
        longest_first = sorted({tuple(t.keys) for t in self.summaries}, key=lambda k: (-len(k), k))
        return list(dict.fromkeys(name for names in longest_first for name in names))

    @cached_property
    def metrics(self) -> list[str]:
        """The likeliest subject of the sweep, and then the others that vary."""
        ranked = ranked_metrics(self.summaries)
        changing = [
            name
            for name in ranked
            if len({t.metrics[name] for t in self.summaries if name in t.metrics}) > 1
        ]
        return list(dict.fromkeys(ranked[:1] + changing)) if changing else ranked

    def compare(self, request: str) -> Comparison:
        """`request` is a metric, which `:min` or `:max` may follow."""
        name, _, goal = request.rpartition(":")
        if goal not in ("min", "max"):
            name, goal = request, ""
        if name not in self.metrics and name not in (known := ranked_metrics(self.summaries)):
            hint = allowed(name, known)[:300]
            raise UserError(f"no run has a finite value of the metric {name}. {hint}")
        return Comparison(
            self.summaries, name, task=self.task, lower=goal == "min" if goal else None
        )

    def variants(self, stage: str, first: Sequence[RunSummary]) -> list[Variant]:
        """The distinct results of a stage by the settings that reach it; those of `first` lead."""
        summaries = [summary for summary in self.summaries if stage in summary.keys]
        names = reaching(summaries, stage)
        task = task_among(names, self.task)
        factors = [name for name in names if name not in (*task, *seeds_among(names))]
        found: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        for summary in (*first, *summaries):
            if stage in summary.keys:
                name = " ".join(
                    f"{n}={summary.settings[n]}" for n in factors if n in summary.settings
                )
                found["".join(summary.values_of(task)), name][f"{stage}/{summary.keys[stage]}"] = (
                    None
                )
        return [Variant(*identity, list(refs)) for identity, refs in found.items()]

    def _revisions(self) -> list[int]:
        """For each run, a number that rises when code, a library or an input file has changed.

        Without it, results from before and after an edit would be pooled as one experiment.
        """
        versions: dict[str, dict[str, int]] = defaultdict(dict)
        of_result: dict[str, int] = {}
        latest, numbers = 1, []
        for run in self.runs:
            edited = latest + 1
            for ref in run.refs.values():
                if ref in self.records and ref not in of_result:
                    what, version = _made_of(self.records[ref])
                    of_result[ref] = versions[what].setdefault(
                        version, edited if versions[what] else 1
                    )
                    latest = max(latest, of_result[ref])
            numbers.append(max(of_result.get(ref, 1) for ref in run.refs.values()))
        return numbers


def _made_of(record: Json) -> tuple[str, str]:
    """The names of a result's code and files, and what they held."""
    files = record["files"].values()
    names = [Node.from_record(record).targets, [file["path"] for file in files]]
    contents = [record["modules"], record["libraries"], [file["digest"] for file in files]]
    return canonical(names), canonical(contents)
