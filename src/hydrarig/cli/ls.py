"""List runs, with only the settings that differ between them."""

import json
import time
from fnmatch import fnmatchcase
from typing import Any

from hydrarig.cli.arguments import add_selection, selected_runs, verb_parser
from hydrarig.engine.errors import UserError
from hydrarig.engine.store.runs import Run, strict
from hydrarig.report.selection import distinguishing, require_known, value_of
from hydrarig.report.summaries import RunSummary, target_metrics
from hydrarig.report.text import table

_DEFAULT_METRICS = 5


def main(arguments: list[str]) -> int:
    parser = verb_parser("ls", __doc__)
    add_selection(parser)
    parser.add_argument("--sort", default="created", help="a setting or metric (default: created)")
    parser.add_argument("-r", "--reverse", action="store_true", help="largest first")
    parser.add_argument("-n", "--limit", type=int, help="show only the first so many")
    parser.add_argument("--metrics", help="patterns, like 'codec/*,*/loss' (default: the target's)")
    parser.add_argument("--json", action="store_true", help="one JSON line a run")
    args = parser.parse_intermixed_args(arguments)
    runs = _sorted(selected_runs(args), args.sort, args.reverse)[: args.limit]
    settings = distinguishing(runs)
    if args.json:
        for run in runs:
            line = {
                "id": run.id,
                "name": run.name,
                "overrides": run.overrides,
                "status": run.status,
            }
            differing = {name: run.settings.get(name) for name in settings}
            print(json.dumps(line | {"settings": differing, "metrics": strict(run.metrics)}))
        return 0
    metrics = _metric_columns(runs, args.metrics)
    if "/" in args.sort and args.sort not in metrics + settings:
        metrics.insert(0, args.sort)
    rows = (
        [
            run.name,
            time.strftime("%Y-%m-%d %H:%M", time.localtime(run.record["created"])),
            run.status,
            *(run.settings.get(name, "") for name in settings),
            *(run.metrics.get(name, "") for name in metrics),
        ]
        for run in runs
    )
    print(table(["run", "created", "status", *settings, *metrics], rows))
    return 0


def _sorted(runs: list[Run], name: str, reverse: bool) -> list[Run]:
    """Runs without the value come last, whichever the direction."""
    require_known(runs, name)
    pairs = [(value_of(run, name), run) for run in runs]
    blank = [run for value, run in pairs if value is None or value != value]

    def order(pair: tuple[Any, Run]) -> tuple[bool, Any]:
        return (False, pair[0]) if isinstance(pair[0], int | float) else (True, str(pair[0]))

    valued = (pair for pair in pairs if pair[0] is not None and pair[0] == pair[0])
    return [run for _, run in sorted(valued, key=order, reverse=reverse)] + blank


def _metric_columns(runs: list[Run], patterns: str | None) -> list[str]:
    if patterns is None:
        summaries = [RunSummary(run.id, {}, run.metrics, run.record["stages"]) for run in runs]
        return target_metrics(summaries)[:_DEFAULT_METRICS]
    names = list({name: None for run in runs for name in run.metrics})
    chosen = [name for name in names if any(fnmatchcase(name, p) for p in patterns.split(","))]
    if names and not chosen:
        raise UserError(f"no metric matches {patterns}; there are {', '.join(names[:12])}")
    return chosen
