"""Learning curves, pooled over seeds."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hydrarig.engine.metrics.curves import read_curves, stretches
from hydrarig.engine.store.attempt import Attempt
from hydrarig.engine.store.contents import METRICS
from hydrarig.engine.store.results import Store
from hydrarig.report.charts import Axis
from hydrarig.report.summaries import prominence
from hydrarig.report.sweep import Variant

_LINES = 10
_TASKS = 6
_SEEDS = 20
_CHARTS = 18
_POINTS = 80
_LOG_BYTES = 12 << 20  # a stage's; past this, no further seeds are read


class Line(NamedTuple):
    colour: int
    path: str  # in per cent of the chart
    band: str


class Chart(NamedTuple):
    title: str
    across: Axis
    up: Axis
    lines: list[Line]


class Learning(NamedTuple):
    stage: str
    legend: list[str]
    charts: list[Chart]
    drawn: int  # logs
    total: int


def learning(store: Store, stage: str, variants: Sequence[Variant]) -> Learning:
    logs = {ref: log for variant in variants for ref in variant.refs if (log := _log(store, ref))}
    variants = [
        v._replace(refs=refs) for v in variants if (refs := [r for r in v.refs if r in logs])
    ]
    legend = list(dict.fromkeys(variant.name for variant in variants))[:_LINES]
    tasks = list(dict.fromkeys(variant.task for variant in variants))[:_TASKS]
    shown = [variant for variant in variants if variant.name in legend and variant.task in tasks]
    found: dict[tuple[str, str], dict[int, list[NDArray]]] = defaultdict(lambda: defaultdict(list))
    size = drawn = 0
    for batch in zip_longest(*(variant.refs[:_SEEDS] for variant in shown)):
        if size > _LOG_BYTES:
            break
        for variant, ref in zip(shown, batch):
            if ref is None:
                continue
            with suppress(FileNotFoundError, ValueError):  # just published, or damaged
                size += logs[ref].stat().st_size
                for name, curve in read_curves(logs[ref]).items():
                    if len(curve.steps) > 1 and not name.endswith("_step"):
                        points = np.array(stretches(curve, _POINTS))[:, :2]
                        found[name, variant.task][legend.index(variant.name)].append(points)
                drawn += 1
    names = sorted(dict.fromkeys(name for name, _ in found), key=prominence)
    order = sorted(found, key=lambda key: (names.index(key[0]), key[1]))[:_CHARTS]
    charts = [_chart(" · ".join(filter(None, key)), found[key]) for key in order]
    return Learning(stage, legend, charts, drawn, len(logs))


def _log(store: Store, ref: str) -> Path | None:
    """The metric log of a finished or running stage, unless it is empty."""
    attempt = None if store.result(ref).exists() else Attempt.latest(store.work(ref))
    log = (attempt.out if attempt else store.result(ref)) / METRICS
    with suppress(FileNotFoundError):
        return log if log.stat().st_size else None
    return None


def pooled(curves: Sequence[NDArray]) -> NDArray:
    """[P, 2] steps and values -> [P, 4] steps, and the mean, least and greatest of the curves."""
    steps = max(curves, key=lambda curve: curve[-1, 0])[:, 0]
    values = [np.interp(steps, curve[:, 0], curve[:, 1], np.nan, np.nan) for curve in curves]
    return np.stack([steps, *(f(values, axis=0) for f in (np.nanmean, np.nanmin, np.nanmax))], 1)


def _chart(title: str, by_colour: dict[int, list[NDArray]]) -> Chart:
    tables = {colour: pooled(curves) for colour, curves in by_colour.items()}
    everything = np.concatenate(list(tables.values()))
    across = Axis([0, *everything[:, 0].tolist()], margin=0.01)
    up = Axis(everything[:, 2:].ravel().tolist(), log=True)
    lines = []
    for colour, table in sorted(tables.items(), reverse=True):  # the leader is drawn on top
        mean, least, greatest = (
            [
                f"{100 * across(row[0]):.1f},{100 - 100 * up(row[column]):.1f}"
                for row in table.tolist()
            ]
            for column in (1, 2, 3)
        )
        band = least + greatest[::-1] if least != greatest else []
        lines.append(Line(colour, " ".join(mean), " ".join(band)))
    return Chart(title, across, up, lines)
