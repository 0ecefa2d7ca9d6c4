"""Tables of runs, in formats for spreadsheets, dataframes and papers."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from hydrarig.report import findings, statistics
from hydrarig.report.compare import Comparison
from hydrarig.report.statistics import Estimate
from hydrarig.report.summaries import label, seeds_among
from hydrarig.report.sweep import REVISION, Sweep

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~$]")
_LATEX = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "[": "{[}",  # after \\ or a rule, either would be read as an argument
        "*": "{*}",
    }
)


class Table(NamedTuple):
    header: list[str]
    rows: list[list[Any]]  # None where there is no value


def by_run(sweep: Sweep, metrics: Sequence[str], *, commands: bool) -> Table:
    rows = [
        [
            run.id,
            run.status,
            *((summary if name == REVISION else run).settings.get(name) for name in sweep.settings),
            *map(run.metrics.get, metrics),
            *[run.record["command"]] * commands,
        ]
        for run, summary in zip(sweep.runs, sweep.summaries)
    ]
    return Table(["id", "status", *sweep.settings, *metrics, *["command"] * commands], rows)


def pooled(sweep: Sweep, comparisons: Sequence[Comparison], *, in_full: bool) -> Table:
    """A row for each combination of settings, ranked by the first metric.

    `in_full` gives the mean, the interquartile mean and their bounds a column each.
    """
    task = comparisons[0].task
    names = tuple(n for n in sweep.settings if n not in (*seeds_among(sweep.settings), *task))
    header = [*names, *["tasks"] * len(task), "seeds"]
    ranking = comparisons[0].effect(names).levels
    typed = {run.name: run.settings for run in sweep.runs}
    rows = [
        [
            typed[level.summaries[0].id].get(name, None if name != REVISION else text)
            for name, text in zip(names, level.values)
        ]
        + [len(level.by_task)] * len(task)
        + [level.repeats]
        for level in ranking
    ]
    parts = [f"{kind}{end}" for kind in ("mean", "iqm") for end in ("", "_low", "_high")]
    for comparison in comparisons:
        header += [f"{comparison.metric}:{p}" for p in parts] if in_full else [comparison.metric]
        levels = {level.values: level for level in comparison.effect(names).levels}
        for row, ranked in zip(rows, ranking):
            if not (level := levels.get(ranked.values)):
                row += [None] * (len(parts) if in_full else 1)
            elif in_full:
                row += _bounded(level.mean) + _bounded(statistics.interquartile_mean(level.strata))
            else:
                row.append(level.mean)
    return Table(header, rows)


def _bounded(estimate: Estimate) -> list[float | None]:
    value, margin = estimate.value, estimate.margin
    return [value, None, None] if margin is None else [value, value - margin, value + margin]


def as_csv(table: Table) -> bytes:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def cell(value: Any) -> Any:
        if value is None or type(value) in (int, float):
            return value
        return "'" * bool(_FORMULA.match(text := label(value))) + text

    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(cell, row) for row in [table.header, *table.rows])
    return buffer.getvalue().encode(errors="replace")


def as_parquet(table: Table) -> bytes:
    """A column of mixed kinds, or of lists, is stored as text."""
    import pyarrow as pa
    from pyarrow import parquet

    columns = []
    for values in zip(*table.rows):
        kinds = {type(value) for value in values if value is not None}
        try:
            plain = kinds == {bool} or kinds <= {int, float}
            column = pa.array(values) if plain else None
        except (OverflowError, pa.ArrowInvalid):  # integers past 64 bits
            column = None
        texts = (None if v is None else label(v).encode(errors="replace") for v in values)
        columns.append(pa.array(texts, pa.string()) if column is None else column)
    parquet.write_table(pa.table(columns, table.header), buffer := io.BytesIO())
    return buffer.getvalue()


def as_markdown(table: Table) -> bytes:
    header, *rows = _typeset(table, lambda text: _MARKDOWN.sub(r"\\\g<0>", text), " ± ".join)
    rule = ["---:" if numeric else "---" for numeric in _numeric(table)]
    lines = (f"| {' | '.join(row)} |\n" for row in [header, rule, *rows])
    return "".join(lines).encode(errors="replace")


def as_latex(table: Table) -> bytes:
    """A tabular that needs the booktabs package."""

    def escape(text: str) -> str:
        return re.sub(r"^\(|-(?=-)", r"{\g<0>}", text.translate(_LATEX))

    def formula(figures: list[str]) -> str:
        text = r" \pm ".join(figures).replace(",", "{,}")
        text = re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", text)
        return "$" + text.replace("inf", r"\infty").replace("nan", r"\mathrm{NaN}") + "$"

    header, *rows = (" & ".join(row) + r" \\" for row in _typeset(table, escape, formula))
    columns = "".join("r" if numeric else "l" for numeric in _numeric(table))
    opening = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule"]
    return "\n".join([*opening, *rows, r"\bottomrule", "\\end{tabular}\n"]).encode(errors="replace")


def _typeset(
    table: Table, escape: Callable[[str], str], numbers: Callable[[list[str]], str]
) -> list[list[str]]:
    def cell(value: Any) -> str:
        if isinstance(value, Estimate):
            return numbers(findings.figures(value))
        if type(value) in (int, float):
            return numbers([f"{value:.6g}" if isinstance(value, float) else str(value)])
        text = "" if value is None else label(value)
        return escape("".join(c if c.isprintable() else " " for c in text))

    return [list(map(cell, row)) for row in [table.header, *table.rows]]


def _numeric(table: Table) -> list[bool]:
    kinds = (int, float, Estimate, type(None))
    return [all(type(value) in kinds for value in column) for column in zip(*table.rows)]
