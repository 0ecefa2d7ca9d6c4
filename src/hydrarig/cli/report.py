"""Compare runs in one HTML file that works offline, and print what it concludes."""

from pathlib import Path

from hydrarig.cli.arguments import add_comparison, add_selection, verb_parser
from hydrarig.engine.disk import write_atomically
from hydrarig.engine.errors import UserError
from hydrarig.engine.store.runs import open_runs
from hydrarig.report.page import render
from hydrarig.report.selection import select
from hydrarig.report.sweep import Sweep
from hydrarig.report.terminal import summary

_METRICS = 8


def main(arguments: list[str]) -> int:
    parser = verb_parser("report", __doc__)
    add_selection(parser)
    parser.add_argument("--out", default="report.html", metavar="FILE", help="default: report.html")
    parser.add_argument("--title", help="default: the settings that differ")
    add_comparison(parser)
    args = parser.parse_intermixed_args(arguments)
    if (out := Path(args.out).expanduser()).is_dir():
        raise UserError(f"--out must name a file, but {args.out} is a folder")
    sweep = Sweep(select(open_runs(args.store), args.selection), args.task)  # asks no cluster
    comparisons = [sweep.compare(name) for name in args.metric or sweep.metrics[:_METRICS]]
    if not args.metric and comparisons and comparisons[0].factors:
        comparisons = [comparison for comparison in comparisons if comparison.factors]
    page = render(sweep, comparisons, args.title)
    write_atomically(out, page.encode(errors="replace").decode())  # file names need not be UTF-8
    if comparisons:
        print(summary(comparisons[0]), end="\n\n")
    print(f"wrote {args.out}")
    return 0
