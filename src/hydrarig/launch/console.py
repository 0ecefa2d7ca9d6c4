"""What a launch shows: progress on standard error, results on standard output."""

import json
import sys
import time
from collections import Counter
from typing import TYPE_CHECKING, Any

from hydrarig.engine.disk import Json
from hydrarig.engine.execution.outcomes import Observer, Outcome
from hydrarig.engine.masking import mask
from hydrarig.engine.plan.node import Node
from hydrarig.engine.store.results import idle_because
from hydrarig.engine.store.runs import strict
from hydrarig.launch.options import Options
from hydrarig.report.compare import Comparison
from hydrarig.report.summaries import from_results, is_number, target_metrics
from hydrarig.report.terminal import summary
from hydrarig.report.text import cell, near, table

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_SECONDS_BETWEEN_LINES = 15.0  # of progress, where standard error is not a terminal


class Console(Observer):
    def __init__(self) -> None:
        self._bars: Progress | None = None
        self._tasks: dict[str, TaskID] = {}
        self._last_line: dict[str, float] = {}
        self._values: dict[str, str] = {}

    def notice(self, message: str) -> None:
        message = mask(message)
        if self._bars:
            self._bars.console.print(message, markup=False, highlight=False, soft_wrap=True)
        else:
            print(message, file=sys.stderr, flush=True)

    def started(self, node: Node) -> None:
        self._last_line[node.ref] = time.monotonic()
        if sys.stderr.isatty():
            self._bars = self._bars or _start_bars()
            self._tasks[node.ref] = self._bars.add_task(node.label, total=None, values="")

    def progressed(self, node: Node, step: int, total: int) -> None:
        if self._bars and node.ref in self._tasks:
            self._bars.update(self._tasks[node.ref], completed=step, total=total)
        elif time.monotonic() - self._last_line.get(node.ref, 0) > _SECONDS_BETWEEN_LINES:
            self._last_line[node.ref] = time.monotonic()
            self.notice(
                f"{node.label}: step {step} of {total}  {self._values.get(node.ref, '')}".rstrip()
            )

    def logged(self, node: Node, values: Json) -> None:
        self._values[node.ref] = text = " ".join(f"{k}={cell(v)}" for k, v in values.items())
        if self._bars and node.ref in self._tasks:
            self._bars.update(self._tasks[node.ref], values=text)

    def finished(self, node: Node, outcome: Outcome) -> None:
        if self._bars and node.ref in self._tasks:
            self._bars.remove_task(self._tasks.pop(node.ref))
        if outcome.error:
            self.notice(f"{node.label} failed: {outcome.error}")
        elif reason := idle_because(outcome.provenance):
            self.notice(f"{node.label} has nothing to do: {reason}")
        elif outcome.provenance and outcome.state != "cached":
            self.notice(f"{node.label} {outcome.state} in {outcome.provenance['seconds']:.1f} s")

    def close(self) -> None:
        if self._bars:
            self._bars.stop()
            self._bars = None

    def show_results(self, results: list[Json], options: Options) -> None:
        self.close()
        if options.output == "json":
            lines = (json.dumps(r | {"metrics": strict(r["metrics"])}) for r in results)
            print(*lines, sep="\n", flush=True)
        else:
            print(_one_point(results[0]) if len(results) == 1 else _sweep(results), flush=True)


def _start_bars() -> "Progress":
    from rich import console, progress  # slow to import, and a finished sweep shows no bars

    bars = progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.fields[values]}", markup=False),
        console=console.Console(stderr=True),
        refresh_per_second=4,
        transient=True,
        redirect_stdout=False,
    )
    bars.start()
    return bars


def _place(stage: Json) -> str:
    return near(stage["path"] + ("/log" if "error" in stage else ""))


def _one_point(result: Json) -> str:
    stages = [[stage["name"], stage["state"], _place(stage)] for stage in result["stages"]]
    parts = [table(["stage", "state", "path"], stages), f"run {result['id']}: {result['status']}"]
    if result["metrics"]:
        parts.insert(0, _metrics(result))
    return "\n\n".join(parts)


def _metrics(result: Json) -> str:
    """All of the target's, and of the other stages those that are not nested."""
    target = result["stages"][-1]["name"] + "/"
    metrics = result["metrics"].items()
    shown = [item for item in metrics if item[0].startswith(target) or item[0].count("/") == 1]
    more = len(metrics) - len(shown)
    note = f"\n... and {more} more: hydrarig show {result['id']}" if more else ""
    return table(["metric", "value"], shown) + note


def _sweep(results: list[Json]) -> str:
    common = set.intersection(*(set(result["overrides"]) for result in results))
    summaries = from_results(results)
    shown = target_metrics(summaries)[:3]
    rows: list[list[Any]] = [
        [
            result["id"],
            result["status"],
            " ".join(line for line in result["overrides"] if line not in common),
            *(result["metrics"].get(name, "") for name in shown),
        ]
        for result in results
    ]
    stages = {stage["path"]: stage for result in results for stage in result["stages"]}
    states = Counter(stage["state"] for stage in stages.values())
    counts = ", ".join(f"{count} {state}" for state, count in states.items())
    lines = [table(["run", "status", "overrides", *shown], rows), ""]
    lines += [f"{s['name']} failed; see {_place(s)}" for s in stages.values() if "error" in s]
    if shown and any(is_number(result["metrics"].get(shown[0])) for result in results):
        lines += [""] * ("failed" in states) + [summary(Comparison(summaries, shown[0])), ""]
    return "\n".join([*lines, f"{len(results)} points, {len(stages)} distinct stages: {counts}"])
