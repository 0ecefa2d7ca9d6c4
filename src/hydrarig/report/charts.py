"""The geometry of a comparison's figures. The page's templates draw them."""

import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from hydrarig.report import statistics
from hydrarig.report.compare import Comparison, Effect, Level
from hydrarig.report.statistics import Estimate
from hydrarig.report.summaries import is_number

_GRID_SIDE = 10
_SCATTER_FROM = 6  # levels


class Axis:
    """Places values between 0 and 1, on a log scale if that is allowed and they span decades."""

    def __init__(self, values: Sequence[float], *, log: bool = False, margin: float = 0.04) -> None:
        low, high = min(values), max(values)
        # A few values near zero are no reason: most must be small beside the largest.
        self.log = log and 0 < 50 * low <= high and 4 * sorted(values)[len(values) // 2] < high
        if self.log:
            low, high = math.log10(low), math.log10(high)
        flat = high - low <= 1e-9 * abs(high)
        margin = (abs(high) / 10 or 1) if flat else (high - low) * margin
        self._low, self._high = low - margin, high + margin

    def __call__(self, value: float) -> float:
        return ((math.log10(value) if self.log else value) - self._low) / (self._high - self._low)

    def ticks(self, most: int = 6) -> list[tuple[float, str]]:
        """Round values, each as its place and its label."""
        low, high = self._low, self._high
        if self.log:
            spacing: float = math.ceil((high - low) / most)
        else:
            power = 10.0 ** math.floor(math.log10((high - low) / most))
            spacing = next(power * m for m in (1, 2, 5, 10, 20) if high - low <= power * m * most)
        counts = range(math.ceil(low / spacing), math.floor(high / spacing) + 1)
        values = [float(f"1e{n * spacing}") if self.log else n * spacing for n in counts]
        return [(self(value), _label(value)) for value in values]


def _label(value: float) -> str:
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if size <= abs(value) < size * 1000 and value % (size / 10) == 0:
            return f"{value / size:g}{suffix}"
    return f"{value:.10g}"


class Scatter(NamedTuple):
    across: Axis
    up: Axis
    points: list[tuple[float, float]]


class Grid(NamedTuple):
    title: str
    rows: list[str]
    columns: list[str]
    cells: dict[tuple[str, str], tuple[Estimate, float]]  # with its shade, 1 for the best


def forest_axis(effects: Sequence[Effect], most: int) -> Axis:
    """One scale for the first levels of all the effects, so that their sizes can be compared.

    An unusually wide interval runs off the end, rather than squeeze the rest.
    """
    levels = [level for effect in effects for level in effect.levels[:most]]
    margin = median(level.mean.margin or 0 for level in levels)
    ends = [level.mean.value + side for level in levels for side in (-margin, margin)]
    return Axis(ends + [value for level in levels for value in seed_values(level)], margin=0.08)


def seed_values(level: Level) -> list[float]:
    """None where there are several tasks, whose differences would pass for noise."""
    return list(level.strata[0]) if len(level.strata) == 1 else []


def scatter(effect: Effect) -> Scatter | None:
    """The metric against a numeric setting that took many values."""
    try:
        points = [(float(level.name), level.mean.value) for level in effect.levels]
    except ValueError:
        return None
    if len(points) < _SCATTER_FROM or not all(is_number(x) for x, _ in points):
        return None
    across, up = (Axis(values, log=True) for values in zip(*points))
    return Scatter(across, up, [(across(x), up(y)) for x, y in points])


def grids(comparison: Comparison) -> list[Grid]:
    """The two strongest settings against each other, and the leading combinations by task."""
    found = []
    crossed = [effect for effect in comparison.effects if effect.differences][:2]
    if len(crossed) == 2:
        first, second = crossed
        split = len(first.names)
        cells = {
            (", ".join(level.values[:split]), ", ".join(level.values[split:])): level.mean
            for level in comparison.effect(first.names + second.names).levels
        }
        title = f"{first.name} (rows) against {second.name}"
        found.append(_grid(title, _names(first), _names(second), cells, comparison.lower))
    if comparison.task:
        levels = comparison.configurations.levels[:_GRID_SIDE]
        cells = {
            (task[0], level.name): statistics.mean([values])
            for level in levels
            for task, values in level.by_task.items()
        }
        tasks = [task[0] for task in comparison.tasks]
        title = " against ".join(
            filter(None, [f"{comparison.task[0]} (rows)", ", ".join(comparison.factors)])
        )
        found.append(_grid(title, tasks, [level.name for level in levels], cells, comparison.lower))
    return found


def _names(effect: Effect) -> list[str]:
    return [level.name for level in effect.levels[:_GRID_SIDE]]


def _grid(
    title: str,
    rows: list[str],
    columns: list[str],
    means: dict[tuple[str, str], Estimate],
    lower: bool,
) -> Grid:
    axis = Axis([estimate.value for estimate in means.values()], margin=0)
    cells = {place: (mean, abs(lower - axis(mean.value))) for place, mean in means.items()}
    return Grid(title, rows, columns, cells)
