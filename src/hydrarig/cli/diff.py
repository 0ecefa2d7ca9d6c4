"""Compare two runs: their settings, what made their stages differ, and their metrics."""

from hydrarig.cli.arguments import verb_parser
from hydrarig.engine.disk import Json
from hydrarig.engine.plan.changes import changes
from hydrarig.engine.store.runs import Run, open_run
from hydrarig.report.text import table


def main(arguments: list[str]) -> int:
    parser = verb_parser("diff", __doc__)
    parser.add_argument("ids", nargs=2, metavar="ID")
    args = parser.parse_args(arguments)
    a, b = (open_run(prefix, args.store) for prefix in args.ids)
    sections: list[tuple[list[str], list[list[object]]]] = [
        (["setting", a.name, b.name], _differing(a.settings, b.settings)),
        (
            ["stage", "difference"],
            [[name, line] for name in a.refs | b.refs for line in _causes(a, b, name)],
        ),
        (["metric", a.name, b.name], _differing(a.metrics, b.metrics)),
    ]
    print("\n\n".join(table(header, rows) for header, rows in sections if rows))
    return 0


def _differing(a: Json, b: Json) -> list[list[object]]:
    rows = ([name, a.get(name, ""), b.get(name, "")] for name in a | b)
    return [row for row in rows if repr(row[1]) != repr(row[2])]


def _causes(a: Run, b: Run, stage: str) -> list[str]:
    if stage not in a.refs or stage not in b.refs:
        return [f"only in {(a if stage in a.refs else b).id}"]
    if a.refs[stage] == b.refs[stage]:
        return ["none: they share it"]
    before, after = a.provenance(stage), b.provenance(stage)
    if not (before and after):
        return ["another key, and not both are in the store"]
    return [str(change) for change in changes(before, after)]
