"""The stage graph of a sweep: what its runs shared, and what failed."""

import os
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import NamedTuple

from hydrarig.engine.store.contents import LOG
from hydrarig.engine.store.results import split_ref
from hydrarig.engine.store.runs import Run
from hydrarig.report.sweep import Sweep

_TAIL_BYTES = 3000


@dataclass
class Stage:
    name: str
    needs: list[str] = field(default_factory=list)
    distinct: int = 0
    finished: int = 0
    uses: int = 0
    seconds: float = 0.0
    unshared_seconds: float = 0.0  # had each run computed its own
    column: int = 0
    row: int = 0


class Failure(NamedTuple):
    stage: str
    error: str
    log: str
    runs: list[Run]


def stage_graph(sweep: Sweep) -> dict[str, Stage]:
    stages = {name: Stage(name) for name in sweep.stages}
    for ref, uses in Counter(ref for run in sweep.runs for ref in run.refs.values()).items():
        stage = stages[split_ref(ref)[0]]
        stage.distinct += 1
        stage.uses += uses
        if record := sweep.records.get(ref):
            stage.finished += 1
            stage.seconds += record["seconds"]
            stage.unshared_seconds += record["seconds"] * uses
            stage.needs += [n for n in record["needs"] if n in stages and n not in stage.needs]
    for stage in stages.values():
        if not stage.finished:  # only results record their needs, so ask a run's config
            run = next(run for run in sweep.runs if stage.name in run.refs)
            with suppress(FileNotFoundError):
                needs = run.config["stages"][stage.name].get("needs") or []
                stage.needs = [name for name in needs if name in run.refs]
    _lay_out(stages)
    return stages


def _lay_out(stages: dict[str, Stage]) -> None:
    """Give each stage a place, and keep only the needs that no other need implies."""
    try:
        order = list(TopologicalSorter({n: s.needs for n, s in stages.items()}).static_order())
    except CycleError:  # two experiments use the same names in opposite orders
        order = list(stages)
    ancestors: dict[str, set[str]] = {}
    rows: Counter[int] = Counter()
    for stage in map(stages.__getitem__, order):
        needs = [name for name in stage.needs if name in ancestors]
        implied = {above for name in needs for above in ancestors[name]}
        ancestors[stage.name] = implied | set(needs)
        stage.needs = [name for name in needs if name not in implied]
        stage.column = max((stages[name].column + 1 for name in needs), default=0)
    # A stage whose edge skips columns goes below the others, where the edge passes no box.
    reach = {n: s.column for s in map(stages.__getitem__, order) for n in s.needs}
    for stage in sorted(stages.values(), key=lambda stage: reach.get(stage.name, 0)):
        stage.row = rows[stage.column]
        rows[stage.column] += 1


def failures(sweep: Sweep) -> list[Failure]:
    """By cause. A command that has completed since it failed is left out."""
    completed = {
        r.record["command"]: r.record["created"] for r in sweep.runs if r.status == "complete"
    }
    causes: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in sweep.runs:
        if (
            run.status == "failed"
            and completed.get(run.record["command"], 0) < run.record["created"]
        ):
            for cause in run.errors.items():
                causes[cause].append(run)
    return [
        Failure(stage, error, _tail(sweep.store.work(runs[0].refs[stage]) / LOG), runs)
        for (stage, error), runs in causes.items()
    ]


def _tail(path: Path) -> str:
    with suppress(FileNotFoundError), path.open("rb") as log:
        start = log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
        text = log.read().decode(errors="replace")
        return text.partition("\n")[2] if start else text
    return ""
