"""PNG plots of a stage's metric log. Pillow draws them before matplotlib would have loaded."""

import re
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from hydrarig.engine.curves import Axis, Curve, read_curves, stretches
from hydrarig.engine.disk import remove_tree
from hydrarig.engine.store import METRICS, PLOTS

if TYPE_CHECKING:
    from PIL.Image import Image

_WIDTH, _HEIGHT = 400, 260
_LEFT, _TOP, _RIGHT, _BOTTOM = 62, 32, 384, 220
_COLUMNS = 3
_MOST_PANELS = 60
_STRETCHES = 160
_OVERSAMPLING = 2  # Pillow's lines are not antialiased
_INK, _FAINT, _GRID, _LINE, _BAND = "#1c2430", "#667085", "#e6e9ee", "#2563c9", "#cddcf4"


def draw_plots(out: Path) -> None:
    """One picture for each prefix, such as `train/`, with a panel for each name. Never raises."""
    try:
        groups: dict[str, dict[str, Curve]] = defaultdict(dict)
        curves = [item for item in read_curves(out / METRICS).items() if len(item[1].steps) > 1]
        if len(curves) > _MOST_PANELS:
            print(f"plotting the first {_MOST_PANELS} of {len(curves)} metrics", file=sys.stderr)
        for name, curve in curves[:_MOST_PANELS]:
            prefix = name.partition("/")[0] if "/" in name else ""
            groups[re.sub(r"[^\w-]", "_", prefix.lower())[:50] or "metrics"][name] = curve
        for prefix, group in groups.items():
            (out / PLOTS).mkdir(exist_ok=True)
            _sheet(group).save(out / PLOTS / f"{prefix}.png", compress_level=1)
    except Exception as error:  # the result matters more than its plots
        remove_tree(out / PLOTS)
        print(f"no plots: {error!r}", file=sys.stderr)


def _sheet(curves: dict[str, Curve]) -> "Image":
    from PIL import Image, ImageDraw, ImageFont

    rows, columns = -(-len(curves) // _COLUMNS), min(len(curves), _COLUMNS)
    sheet = Image.new("RGB", (columns * _WIDTH, rows * _HEIGHT), "white")
    small, large = ImageFont.load_default(11), ImageFont.load_default(14)
    for number, (name, curve) in enumerate(curves.items()):
        points = stretches(curve, _STRETCHES)
        across = Axis([curve.steps[0], curve.steps[-1]], margin=0.01)
        up = Axis([value for point in points for value in point[2:]], log=True)
        panel = Image.new("RGB", (_WIDTH, _HEIGHT), "white")
        panel.paste(_lines(points, across, up), (_LEFT, _TOP))
        write: Callable[..., None] = ImageDraw.Draw(panel).text
        write((_LEFT, 10), " ".join(name.split())[:48], _INK, large)
        write((_RIGHT, _HEIGHT - 6), "step", _FAINT, small, "rb")
        for place, label in across.ticks():
            write((_LEFT + place * (_RIGHT - _LEFT), _BOTTOM + 6), label, _FAINT, small, "mt")
        for place, label in up.ticks():
            write((_LEFT - 6, _BOTTOM - place * (_BOTTOM - _TOP)), label, _FAINT, small, "rm")
        sheet.paste(panel, (number % _COLUMNS * _WIDTH, number // _COLUMNS * _HEIGHT))
    return sheet


def _lines(points: list[tuple[float, float, float, float]], across: Axis, up: Axis) -> "Image":
    """The mean of each stretch, over a band from its least to its greatest value."""
    from PIL import Image, ImageDraw

    width, height = (_RIGHT - _LEFT) * _OVERSAMPLING, (_BOTTOM - _TOP) * _OVERSAMPLING
    area = Image.new("RGB", (width, height), "white")
    draw = ImageDraw.Draw(area)
    for place, _ in up.ticks():
        draw.line([0, (1 - place) * height, width, (1 - place) * height], _GRID, _OVERSAMPLING)
    mean, least, greatest = (
        [(across(point[0]) * width, (1 - up(point[column])) * height) for point in points]
        for column in (1, 2, 3)
    )
    draw.polygon(least + greatest[::-1], _BAND)
    draw.line(mean, _LINE, 3)
    return area.reduce(_OVERSAMPLING)
