"""The report as one HTML file that needs nothing else."""

import base64
import hashlib
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from hydrarig.report import charts, findings, statistics
from hydrarig.report.compare import Comparison
from hydrarig.report.gallery import gallery
from hydrarig.report.graph import failures, stage_graph
from hydrarig.report.learning import learning
from hydrarig.report.summaries import is_number, label
from hydrarig.report.sweep import REVISION, Sweep

_TEMPLATES = Path(__file__).with_name("templates")
_METRIC_COLUMNS = 10


def render(sweep: Sweep, comparisons: Sequence[Comparison], title: str | None = None) -> str:
    """The first comparison is the one that the page opens with."""
    levels = comparisons[0].configurations.levels if comparisons else []
    leading = [summary for level in levels for summary in level.summaries]
    variants = {stage: sweep.variants(stage, leading) for stage in reversed(sweep.stages)}
    curves = (learning(sweep.store, stage, own) for stage, own in variants.items())
    compared = [comparison.metric for comparison in comparisons]
    script = (_TEMPLATES / "page.js").read_text(encoding="utf-8")
    return (
        _environment()
        .get_template("page.html")
        .render(
            title=title or " × ".join(sweep.settings) or f"Run {sweep.runs[0].id}",
            written=time.strftime("%Y-%m-%d %H:%M %Z"),
            sweep=sweep,
            common=[
                line
                for line in sweep.runs[0].overrides
                if all(line in run.overrides for run in sweep.runs)
            ],
            revised=REVISION in sweep.settings,
            statuses=Counter(run.status for run in sweep.runs),
            comparisons=comparisons,
            failures=failures(sweep),
            curves=[stage for stage in curves if stage.charts],
            shelves=gallery(sweep, variants),
            graph=stage_graph(sweep),
            columns=list(dict.fromkeys(compared + sweep.metrics[:_METRIC_COLUMNS])),
            rows=zip(sweep.runs, sweep.summaries),
            results={
                ref: [[name, _shown(value)] for name, value in record["metrics"].items()]
                for ref, record in sweep.records.items()
            },
            script=script,
            script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )


def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(charts=charts, words=findings, statistics=statistics)
    environment.filters.update(shown=_shown, duration=_duration, percent=_percent)
    environment.tests.update(finite=is_number)
    return environment


def _shown(value: object) -> str:
    return findings.number(value) if isinstance(value, float) else label(value)


def _percent(share: float) -> str:
    return f"{100 * min(max(share, 0), 1):.1f}%"


def _duration(seconds: float) -> str:
    for size, unit in ((3600, "h"), (60, "min")):
        if seconds >= 1.5 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.1f} s"
