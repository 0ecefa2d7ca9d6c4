"""Means and interquartile means over seeds, stratified by task, with 95% intervals.

The protocol is that of Agarwal et al. (2021), with one change. A percentile interval of three
seeds cannot be wider than their range, which misses the truth a quarter of the time. So the
bootstrap gives only the standard error, and Student's t turns that into an interval.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

ALPHA = 0.05
RESAMPLES = 2000
Strata = Sequence[Sequence[float]]
"""For each task, a value for each seed."""


class Estimate(NamedTuple):
    value: float
    error: float | None = None  # the standard error; None unless every task has two seeds
    freedom: float = 1.0

    @property
    def margin(self) -> float | None:
        """Half the width of the 95% interval."""
        return self.error and self.error * t_critical(self.freedom)

    @property
    def p(self) -> float | None:
        """Of a value at least this far from 0, if the truth is 0."""
        if self.error is None:
            return None
        return (
            t_tails(self.value / self.error, self.freedom) if self.error else float(not self.value)
        )


def mean(strata: Strata) -> Estimate:
    """The mean of the tasks' means. Its bootstrap variance has a closed form, so none is drawn."""
    return _weighted([(1 / len(strata), values) for values in strata])


def unpaired_difference(first: Strata, second: Strata) -> Estimate:
    """Welch's comparison of two stratified means."""
    weights = [1 / len(first)] * len(first) + [-1 / len(second)] * len(second)
    return _weighted(list(zip(weights, [*first, *second])))


def _weighted(terms: list[tuple[float, Sequence[float]]]) -> Estimate:
    centres = [math.fsum(values) / len(values) for _, values in terms]
    value = math.fsum(weight * centre for (weight, _), centre in zip(terms, centres))
    if any(len(values) < 2 for _, values in terms):
        return Estimate(value)
    errors = [
        abs(weight)
        * math.hypot(*(v - centre for v in values))
        / math.sqrt(math.perm(len(values), 2))
        for (weight, values), centre in zip(terms, centres)
    ]
    error = math.hypot(*errors)
    if error <= 1e-12 * max(map(abs, centres)):  # rounding, not noise
        return Estimate(value, 0.0)
    shares = ((part / error) ** 4 / (len(values) - 1) for part, (_, values) in zip(errors, terms))
    return Estimate(value, error, 1 / sum(shares))  # Welch and Satterthwaite


def interquartile_mean(strata: Strata) -> Estimate:
    """The mean of the middle half of all runs, with seeds resampled within each task."""
    import numpy as np  # the comparison that ends a sweep does without it

    count = sum(map(len, strata))
    if not (cut := count // 4) and len(strata) == 1:
        return mean(strata)
    middle = slice(cut, count - cut)
    ordered = np.sort(np.concatenate(strata))
    value = float(ordered[middle].mean())
    if min(map(len, strata)) < 2:
        return Estimate(value)
    rng = np.random.default_rng(0)
    drawn = np.hstack([rng.choice(values, (RESAMPLES, len(values))) for values in strata])
    spread = (np.sort(drawn)[:, middle] - value).mean(axis=1).std()
    # Resampling n of n understates the variance by (n - 1) / n.
    error = float(spread) * math.sqrt(count / (count - len(strata)))
    # Only the tasks that reach into the middle half lend it their degrees of freedom.
    kept = [np.clip(values, ordered[cut], ordered[-cut - 1]).tolist() for values in strata]
    return Estimate(value, error, mean(kept).freedom)


def holm(ps: Sequence[float], family: int) -> list[float]:
    """P-values adjusted for having made `family` comparisons, of which these are some."""
    adjusted, floor = [1.0] * len(ps), 0.0
    for rank, index in enumerate(sorted(range(len(ps)), key=ps.__getitem__)):
        adjusted[index] = floor = max(floor, min(1.0, ps[index] * (family - rank)))
    return adjusted


def t_tails(t: float, freedom: float) -> float:
    """P(|T| > |t|) for Student's T."""
    # Not scipy.special: importing it takes 0.25 s, and a warm sweep with its summary takes 0.5 s.
    x = freedom / (freedom + t * t)
    if x < (freedom + 2) / (freedom + 5):
        return _incomplete_beta(x, freedom / 2, 0.5)
    return 1 - _incomplete_beta(t * t / (freedom + t * t), 0.5, freedom / 2)


@cache
def t_critical(freedom: float) -> float:
    """Where the tails hold ALPHA. They are convex, so Newton's method climbs to it from below."""
    scale = math.exp(-_log_beta(freedom / 2, 0.5)) / math.sqrt(freedom)
    t, step = 1.9, 1.0
    while step > 1e-9:
        density = scale * (1 + t * t / freedom) ** (-(freedom + 1) / 2)
        step = (t_tails(t, freedom) - ALPHA) / (2 * density)
        t += step
    return t


def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


def _incomplete_beta(x: float, a: float, b: float) -> float:
    """I_x(a, b) = x^a (1-x)^b / (a B(a, b)) * 2F1(a + b, 1; a + 1; x), summed term by term."""
    if x == 0:
        return 0.0
    total = term = 1.0
    n = 0
    while term > 1e-16 * total:
        term *= x * (a + b + n) / (a + 1 + n)
        total, n = total + term, n + 1
    return total * math.exp(a * math.log(x) + b * math.log1p(-x) - _log_beta(a, b)) / a
