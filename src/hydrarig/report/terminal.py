"""A comparison as plain text."""

from hydrarig.report import findings
from hydrarig.report.compare import Comparison
from hydrarig.report.text import cell, table

_ROWS = 12


def summary(comparison: Comparison) -> str:
    """The ranking, and then what it comes to: the end is what stays on the screen."""
    whole = comparison.configurations
    parts = []
    if comparison.factors:
        rows, rivals = [], whole.from_leader
        for level in whole.levels[:_ROWS]:
            rival = rivals.get(level.values)
            gap = [findings.interval(rival.reversed, "+"), rival.verdict] if rival else ["", ""]
            rows.append([*level.values, level.repeats, findings.interval(level.mean), *gap])
        header = [*whole.names, "seeds", comparison.metric, "from the first", "difference"]
        more = len(whole.levels) - _ROWS
        parts.append(table(header, rows) + f"\n... and {more} more" * (more > 0))
    lines = [findings.headline(comparison) + "."]
    lines += [f"{subject}: {sentence}" for subject, sentence in findings.findings(comparison)]
    lines += findings.caveats(comparison)
    if any(level.mean.error is not None for level in whole.levels):
        over = f", stratified by {comparison.task[0]}" if comparison.task else ""
        lines.append(f"± is a 95% interval over seeds{over}.")
    return "\n\n".join([*parts, "\n  ".join(map(cell, lines))])
