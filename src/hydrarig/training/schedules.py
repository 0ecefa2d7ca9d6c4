"""Learning-rate schedules. Each gives the share of the peak rate at a step, counted from 0."""

import math


def cosine(step: int, steps: int) -> float:
    """A linear warm-up over a twentieth of the steps, then half a cosine down to zero."""
    progress = (step + 0.5) / steps
    return min(20 * progress, (1 + math.cos(math.pi * progress)) / 2)


def trapezoid(step: int, steps: int) -> float:
    """A linear warm-up over 20 steps, and a linear decay to zero over the second half."""
    return min((step + 1) / 20, 1, 2 * (1 - step / steps))
