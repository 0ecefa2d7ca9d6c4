"""Show what the store can do without, and with --delete remove it.

Every run is kept unless --drop names it or --keep leaves it out. What a kept, running or
submitted run needs is never removed.
"""

import stat
from pathlib import Path

from hydrarig.cli.arguments import current_runs, verb_parser
from hydrarig.engine.disk import entries
from hydrarig.engine.errors import UserError
from hydrarig.engine.store.garbage import find_garbage
from hydrarig.engine.store.results import Store
from hydrarig.report.selection import select
from hydrarig.report.text import near, table


def main(arguments: list[str]) -> int:
    parser = verb_parser("gc", __doc__)
    parser.add_argument("--drop", nargs="+", metavar="ID|FILTER", help="forget these runs")
    parser.add_argument("--keep", nargs="+", metavar="ID|FILTER", help="forget all other runs")
    parser.add_argument("--delete", "--yes", action="store_true", help="remove what is listed")
    args = parser.parse_args(arguments)
    store = Store.existing(args.store)
    runs = current_runs(store)
    dropping = (
        {run.name for run in select(runs, args.drop or [])} if args.drop or args.keep else set()
    )
    if args.keep:
        if not (kept := select(runs, args.keep)):
            raise UserError(f"--keep {' '.join(args.keep)} matches no run")
        dropping -= {run.name for run in kept}
    garbage = list(find_garbage(store, runs, dropping))
    sizes = [_size(item.path) for item in garbage]
    if garbage:
        rows = (
            [_megabytes(size), item.reason, near(item.path)] for item, size in zip(garbage, sizes)
        )
        print(table(["size", "reason", "path"], rows), end="\n\n")
    if args.delete:
        for item in garbage:
            if moved := store.rescue(item.path):
                print(moved)
            store.discard(item.path)
        print(f"freed {_megabytes(sum(sizes))}")
    else:
        print(
            f"would free {_megabytes(sum(sizes))}; add --delete" if garbage else "nothing to free"
        )
    return 0


def _size(path: Path) -> int:
    if path.is_symlink() or not path.is_dir():
        return path.lstat().st_size
    return sum(status.st_size for _, status in entries(path) if stat.S_ISREG(status.st_mode))


def _megabytes(size: int) -> str:
    return f"{size / 1e6:.2f} MB"
