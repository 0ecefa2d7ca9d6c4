"""Cancel your Slurm jobs for some runs, or without a selection for the whole store.

Checkpoints stay, so the command that submitted the jobs continues from them.
"""

from hydrarig.cli.arguments import add_selection, verb_parser
from hydrarig.engine.store.results import Store
from hydrarig.engine.store.runs import open_runs
from hydrarig.launch.slurm import ledger
from hydrarig.report.selection import select


def main(arguments: list[str]) -> int:
    parser = verb_parser("cancel", __doc__)
    add_selection(parser)
    args = parser.parse_intermixed_args(arguments)
    store = Store.existing(args.store)
    jobs = [job for job in ledger.live_jobs(store) if not job.known_ending()]
    shared = 0
    if args.selection:
        runs = open_runs(store.root)
        chosen = {run.name: run for run in select(runs, args.selection)}
        queued = {job.node.ref for job in jobs}
        others = [list(run.refs.values()) for run in runs if run.name not in chosen]
        needed = {ref for refs in others if refs[-1] in queued for ref in refs}
        named = {ref for run in chosen.values() for ref in run.refs.values()}
        shared = len(named & needed & queued)
        jobs = [job for job in jobs if job.node.ref in named and job.node.ref not in needed]
    own = ledger.own(jobs)
    ledger.cancel(store, own)
    left = {"that other runs need": shared, "of other users": len(jobs) - len(own)}
    notes = "".join(f"; left {count} {why}" for why, count in left.items() if count)
    print(f"cancelled {len(own)} job{'s' * (len(own) != 1)}{notes}")
    return 0
