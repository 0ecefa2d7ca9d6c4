"""Show a store's Slurm jobs: for each stage its latest one, and the unfinished ones in detail."""

import json
import sys
from collections import Counter, defaultdict

from hydrarig.cli.arguments import add_selection, selected_runs, verb_parser
from hydrarig.engine.disk import Json
from hydrarig.engine.store.results import Store
from hydrarig.launch.slurm import ledger
from hydrarig.launch.slurm.client import SlurmError
from hydrarig.launch.slurm.ledger import Job
from hydrarig.report.text import table

_STATES = ("running", "pending", "failed", "cancelled", "skipped", "unknown", "complete")
_MOST_ROWS = 40


def main(arguments: list[str]) -> int:
    parser = verb_parser("status", __doc__)
    add_selection(parser)
    parser.add_argument("--json", action="store_true", help="one JSON line a job")
    args = parser.parse_intermixed_args(arguments)
    store = Store.existing(args.store)
    try:
        live = ledger.live_jobs(store)
    except SlurmError as error:
        print(f"hydrarig: {error}. Showing only what the store knows.", file=sys.stderr)
        live = []
    past = [job for batch in ledger.batches(store, closed=True) for job in batch.jobs.values()]
    latest = {job.node.ref: job for job in past + live if job.batch.id}
    if args.selection:
        refs = {ref for run in selected_runs(args) for ref in run.refs.values()}
        latest = {ref: job for ref, job in latest.items() if ref in refs}
    rows = [_describe(store, job) for job in latest.values()]
    if args.json:
        sys.stdout.writelines(json.dumps(row) + "\n" for row in rows)
    else:
        print(_text(rows) if rows else "no Slurm jobs")
    return 0


def _describe(store: Store, job: Job) -> Json:
    detail = ""
    if job.queued and job.live and not job.known_ending():
        state = "pending" if job.queued.state == "PENDING" else "running"
        if state == "running" and (progress := job.report().progress):
            detail = f"step {progress[0]} of {progress[1]}"
        elif job.queued.reason != "None":
            detail = job.queued.reason
    elif store.result(job.node.ref).exists():
        state = "complete"
    elif ending := job.known_ending():
        state = ending.state if ending.state in _STATES else "complete"
        detail = ending.error if state != "cancelled" else ""
    else:
        state, detail = "unknown", f"ask on the cluster {job.batch.cluster}"
    names = {"job": str(job.element), "stage": job.node.name, "key": job.node.key}
    return names | {"state": state, "detail": detail, "output": str(job.output)}


def _text(rows: list[Json]) -> str:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        counts[row["stage"]][row["state"]] += 1
    states = [state for state in _STATES if any(count[state] for count in counts.values())]
    totals = ([stage, *(count[state] for state in states)] for stage, count in counts.items())
    parts = [table(["stage", *states], totals)]
    unfinished = [row for row in rows if row["state"] != "complete"]
    unfinished.sort(key=lambda row: _STATES.index(row["state"]))
    if shown := unfinished[:_MOST_ROWS]:
        cells = ([r["job"], r["stage"], r["key"][:8], r["state"], r["detail"]] for r in shown)
        parts.insert(0, table(["job", "stage", "key", "state", "detail"], cells))
    if more := len(unfinished) - len(shown):
        parts.insert(1, f"and {more} more; --json lists all")
    return "\n\n".join(parts)
