"""Arguments that the verbs share."""

import argparse
from contextlib import suppress

from hydrarig.engine.errors import UserError
from hydrarig.engine.store.results import Store
from hydrarig.engine.store.runs import Run, open_run, open_runs
from hydrarig.report.selection import select


def verb_parser(name: str, doc: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"hydrarig {name}", description=doc)
    parser.add_argument("--store", default="outputs", help="where results live (default: outputs)")
    return parser


def add_selection(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "selection",
        nargs="*",
        metavar="ID|FILTER",
        help="id prefixes, and filters like codec=bpe,bins status!=failed 'evaluate/success>0.9'",
    )


def add_comparison(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--metric",
        action="append",
        metavar="NAME[:min|:max]",
        help="what to compare by; may be repeated (default: chosen by name, the target's first)",
    )
    parser.add_argument(
        "--task", metavar="KEY", help="the setting that names the task (default: env)"
    )


def selected_runs(args: argparse.Namespace) -> list[Run]:
    """Oldest first; every run if nothing was selected."""
    return select(current_runs(Store.existing(args.store)), args.selection)


def current_runs(store: Store) -> list[Run]:
    """Every run, having asked Slurm about jobs that may have died without a word."""
    if (store.root / "slurm").is_dir():
        from hydrarig.launch.slurm import client, ledger  # most stores never need them

        with suppress(client.SlurmError):  # as in a copy of the store on a laptop
            ledger.live_jobs(store)
    return open_runs(store.root)


def run_or_result(store: Store, prefix: str) -> Run | str:
    """The run with this id prefix, or else the ref of the stage result with this key prefix."""
    try:
        return open_run(prefix, store.root)
    except UserError:
        if len(refs := store.find(prefix)) != 1:
            raise
        return refs[0]
