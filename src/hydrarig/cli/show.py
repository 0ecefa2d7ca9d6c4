"""Show a run, or one stage's result by its key."""

import json

from hydrarig.cli.arguments import run_or_result, verb_parser
from hydrarig.engine.store.results import Store
from hydrarig.engine.store.runs import CONFIG, Run, strict
from hydrarig.report.text import near, table


def main(arguments: list[str]) -> int:
    parser = verb_parser("show", __doc__)
    parser.add_argument("id", help="a prefix of a run's id or a stage's key")
    parser.add_argument("--config", action="store_true", help="print the resolved config")
    parser.add_argument("--json", action="store_true", help="print the whole record")
    args = parser.parse_args(arguments)
    store = Store.existing(args.store)
    run = run_or_result(store, args.id)
    if isinstance(run, str):
        print(json.dumps(store.provenance(run), indent=1))
    elif args.config:
        print((run.folder / CONFIG).read_text(encoding="utf-8"), end="")
    elif args.json:
        print(json.dumps(run.record | {"status": run.status, "metrics": strict(run.metrics)}))
    else:
        print(_describe(run))
    return 0


def _describe(run: Run) -> str:
    rows = []
    for name, ref in run.refs.items():
        if record := run.provenance(name):
            state = "used" if run.settings.get(f"use.{name}") else "stored"
            where = f"{record['host']}, {record['device']}, threads={record['threads']}"
            rows.append(
                [name, state, round(record["seconds"], 1), where, near(run.store.result(ref))]
            )
        else:
            work = run.store.work(ref)
            state = "failed" if name in run.errors else "begun" if work.exists() else "missing"
            rows.append([name, state, "", "", near(work) if work.exists() else ""])
    parts = [
        f"run {run.name}: {run.status}\n{run.record['command']}",
        *run.record.get("contradictions", []),
        table(["stage", "state", "seconds", "ran on", "path"], rows),
        *([table(["metric", "value"], run.metrics.items())] if run.metrics else []),
        *(f"{name} failed: {error}" for name, error in run.errors.items()),
    ]
    return "\n\n".join(parts)
