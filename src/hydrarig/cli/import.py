"""Check an RO-Crate archive that `hydrarig export` wrote, and add its runs to the store."""

from pathlib import Path

from hydrarig.cli.arguments import verb_parser
from hydrarig.engine.store.results import Store
from hydrarig.report.findings import count
from hydrarig.report.text import table
from hydrarig.report.unpack import import_crate


def main(arguments: list[str]) -> int:
    parser = verb_parser("import", __doc__)
    parser.add_argument("crate", metavar="FILE.zip")
    args = parser.parse_args(arguments)
    runs, new = import_crate(Path(args.crate).expanduser(), Store.at(args.store))
    print(table(["run", "command"], ([run.id, run.record["command"]] for run in runs)))
    print(f"\nok: {count(len(runs), 'run')} verified, {count(new, 'new stage result')}")
    return 0
