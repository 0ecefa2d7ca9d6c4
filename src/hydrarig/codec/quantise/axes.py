"""An axis is the grid of one cell column: cell i stands for i steps up, or down, from zero."""

from typing import get_args

import numpy as np

from hydrarig.codec.arrays import Floats, per_column
from hydrarig.codec.profile import Component, Overflow, Selection

Axes = np.recarray

AXIS = np.dtype(
    [
        ("tolerance", "f8"),
        ("down", "f8"),  # the step below zero
        ("up", "f8"),
        ("origin", "f8"),  # the position of cell 0 at order 0, and of the lattice with `snap`
        ("floor", "f8"),  # first-order positions are clamped to floor..ceiling
        ("ceiling", "f8"),  # for a rotation, the longest second-order cell
        ("low", "i4"),  # the cells that have an atom are low..high
        ("high", "i4"),
        ("first", "i4"),  # the id of the atom for `low`
        ("atoms", "i4"),
        ("order", "i4"),
        ("selection", "i4"),
        ("overflow", "i4"),
        ("rotation", "?"),
        ("snap", "?"),  # start from the lattice point nearest to the preceding action
        ("skips_zero", "?"),
        ("free", "?"),  # derived and continuous, so its step may be refined
        ("active", "?"),
    ],
    align=True,
)
NEAREST, SMOOTH, MOMENTUM_LAZY = range(3)
REFUSE, CLIP, ESCAPE = range(3)

# A cell beyond low..high is written as up to CARRY_DIGITS hexadecimal digits and an atom. One
# that no grid point can serve is LITERAL, and written as all the digits of its float64 position.
DIGITS = 16
CARRY_DIGITS = 4
LITERAL_DIGITS = 16
MAX_CARRY = DIGITS**CARRY_DIGITS // 2
LITERAL = -(2**31)
WIDEST = 1 << 13

# A token grid holds each token's id at its root cell, and a negative number elsewhere.
EMPTY, ESCAPED = -1, -2


def blank_axes(count: int) -> Axes:
    axes = np.zeros(count, AXIS).view(np.recarray)
    axes.floor, axes.ceiling, axes.active = -np.inf, np.inf, True
    axes.low, axes.high, axes.atoms = -WIDEST, WIDEST, 2 * WIDEST + 1
    return axes


def safe_step(tolerance: Floats, magnitude: Floats) -> Floats:
    """Just under twice the tolerance, leaving room for float32 rounding near `magnitude`.

    At a step of one tolerance no room is needed: rounding at most doubles the error of a
    float32 input.
    """
    margin = np.maximum(tolerance * 2.0**-12, magnitude * 2.0**-22)
    return 2 * np.maximum(tolerance - margin, tolerance * 0.499)


def component_axes(component: Component, magnitude: Floats, overflow: Overflow) -> Axes:
    """A component's axes. Those of a derived one still need their order and range."""
    axes = blank_axes(component.cell_width)
    axes.tolerance = per_column("tolerance", component.tolerance, len(axes))
    axes.rotation = component.rotates
    axes.order = 1 if component.order is None else component.order
    axes.selection = get_args(Selection).index(component.selection or "nearest")
    axes.overflow = ESCAPE if component.derived else get_args(Overflow).index(overflow)
    axes.free = component.derived and not component.rotates
    if component.rotates:
        # A cubic cell's half diagonal is the worst case, and Exp never stretches a distance.
        axes.up = axes.down = safe_step(axes.tolerance, np.full(3, 2 * np.pi)) / np.sqrt(3)
    else:
        axes.up = axes.down = safe_step(axes.tolerance, magnitude)
    if not component.derived:
        (_bound_rotation if component.rotates else _bound_additive)(axes, component)
    return axes


def _split(length: Floats, widest: Floats, safe: Floats) -> tuple[Floats, Floats]:
    """Equal parts of `length` no wider than `widest`: their number and their width."""
    count = np.ceil(length / widest - 1e-9)
    step = np.where(count > 0, np.minimum(length / np.maximum(count, 1), safe), safe)
    count = np.maximum(count, np.ceil(length / step - 0.25))
    if (most := count.max()) > WIDEST:
        raise ValueError(f"limits span {most:.0f} steps; at most {WIDEST} a side can be coded")
    return count, step


def _bound_additive(axes: Axes, component: Component) -> None:
    order, widest = int(axes.order[0]), 2 * axes.tolerance
    low, high = component.limits(order)
    if order == 2:
        low, high = low - widest, high + widest
    # Two-level columns keep their exact levels.
    safe = np.where((order == 0) & (high - low <= widest), widest, axes.up)
    below, axes.down = _split(-low, widest, safe)
    axes.high, axes.up = _split(high, widest, safe)
    axes.low = -below
    if order == 1 and component.position is not None:
        axes.floor, axes.ceiling = component.limits(0)


def _bound_rotation(axes: Axes, component: Component) -> None:
    order, tolerance = int(axes.order[0]), axes.tolerance
    corner = np.abs(component.limits(order)).max(axis=0)
    reach = np.linalg.norm(corner, 1 if component.space == "euler" else 2)
    radius = np.minimum(np.pi, reach + (2 * order - 1) * tolerance)
    axes.high, axes.up = _split(radius, 2 * tolerance / np.sqrt(3), axes.up)
    axes.low, axes.down = -axes.high, axes.up
    if order == 2 and axes.overflow[0] != ESCAPE:
        axes.ceiling = radius
