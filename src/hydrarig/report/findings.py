"""A comparison in words."""

import math
from collections import defaultdict

from hydrarig.report.compare import ALL_PAIRS_UP_TO, Comparison, Difference, Effect
from hydrarig.report.statistics import Estimate

_NAMED = 3
_PHRASES = {
    "clear": "clearly {}",
    "suggestive": "perhaps {}",
    "within noise": "within noise of",
    "untested": "{}",
    "same result": "the same result as",
}


def number(value: float, sign: str = "") -> str:
    return f"{value:{sign},.0f}" if 1000 <= abs(value) < 1e9 else f"{value:{sign}.4g}"


def figures(estimate: Estimate, sign: str = "") -> list[str]:
    """The value and any margin, to the margin's second digit."""
    value, margin = estimate.value, estimate.margin
    if not margin:
        return [number(value, sign)] + ["0"] * (margin == 0)
    places = 1 - math.floor(math.log10(float(f"{margin:.2g}")))
    if not -6 < places < 7:
        return [number(value, sign), f"{margin:.2g}"]
    return [f"{value:{sign}z,.{max(places, 0)}f}", f"{margin:,.{max(places, 0)}f}"]


def interval(estimate: Estimate, sign: str = "") -> str:
    return " ± ".join(figures(estimate, sign))


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'s' * (amount != 1)}"


def headline(comparison: Comparison) -> str:
    metric, whole = comparison.metric, comparison.configurations
    best = "lowest" if comparison.lower else "highest"
    if not comparison.factors:
        over = f", on average over {len(comparison.tasks)} tasks" if comparison.task else ""
        return f"{metric} is {interval(whole.levels[0].mean)}{over}"
    tested = [
        e for e in (*comparison.effects, whole) if e.has("clear", "suggestive", "within noise")
    ]
    if not tested:
        return f"{whole.settings(whole.levels[0])} gave the {best} {metric}"
    if not (telling := [effect for effect in tested if effect.has("clear")]):
        for effect in tested:
            if len(effect.levels) <= ALL_PAIRS_UP_TO and effect.has("suggestive"):
                leader = effect.settings(effect.levels[0])
                return f"{leader} may give the {best} {metric}; more seeds would tell"
        return f"No setting changed {metric} by clearly more than the noise between seeds"
    effect = telling[0]
    rivals = effect.from_leader
    close = [
        level
        for level in effect.levels[1:]
        if level.values not in rivals
        or rivals[level.values].verdict != "clear"
        or (rivals[level.values].estimate.value < 0) != comparison.lower
    ]
    leader = effect.settings(effect.levels[0])
    if not close:
        return f"{leader} gives the {best} {metric}"
    if len(close) == 1:
        return f"{leader} and {close[0].name} give the {best} {metric}"
    return f"{effect.name} changes {metric}; {effect.levels[0].name} leads, but not beyond doubt"


def findings(comparison: Comparison) -> list[tuple[str, str]]:
    """A subject and a sentence for each setting, the largest effect first."""
    found = [(e.name, _sentence(e)) for e in comparison.effects if e.differences]
    whole = comparison.configurations
    if len(comparison.factors) > 1:
        leader = whole.levels[0]
        sentence = f"{whole.settings(leader)}, at {interval(leader.mean)}"
        if whole.has("clear", "suggestive", "within noise"):
            close = sum(d.verdict == "within noise" for d in whole.from_leader.values())
            sentence += f". Within noise of it: {close} of the {len(whole.levels) - 1} others"
        found.append(("best combination", sentence + "."))
    return found


def caveats(comparison: Comparison) -> list[str]:
    notes = []
    if left_out := comparison.left_out:
        broken = sum(comparison.metric in summary.metrics for summary in left_out)
        reasons = {
            "without a finite value": broken,
            "that did not report it": len(left_out) - broken,
        }
        listed = " and ".join(f"{amount} {reason}" for reason, amount in reasons.items() if amount)
        total = count(len(left_out) + len(comparison.summaries), "run")
        notes.append(f"Of {total}, these figures leave out {listed}.")
    if all(level.repeats < 2 for level in comparison.configurations.levels) and comparison.factors:
        notes.append("No result was repeated with another seed, so its noise is unknown.")
    if any(level.mean.error == 0 for level in comparison.configurations.levels):
        notes.append("± 0 means that these seeds all gave one value; others may not.")
    if confounded := [effect.name for effect in comparison.effects if not effect.differences]:
        notes.append(f"Never changed alone, so no effect is estimated: {', '.join(confounded)}.")
    return notes


def _sentence(effect: Effect) -> str:
    leader = effect.levels[0]
    if effect.levels[ALL_PAIRS_UP_TO:] and effect.has("within noise") and not effect.has("clear"):
        rivals = f"any of the other {len(effect.levels) - 1} values"
        return f"{leader.name}, at {interval(leader.mean)}, is not clearly apart from {rivals}."
    groups: dict[str, list[Difference]] = defaultdict(list)
    for difference in effect.from_leader.values():
        gap = difference.estimate.value
        side = "above" if gap > 0 else "below" if gap < 0 else "level with"
        groups[_PHRASES[difference.verdict].format(side)].append(difference)
    clauses = []
    for phrase, members in groups.items():
        names = [f"{d.second.name} ({interval(d.estimate, '+')})" for d in members[:_NAMED]]
        names += [f"{len(members) - _NAMED} more"] * (len(members) > _NAMED)
        clauses.append(f"{phrase} {_listed(names)}")
    return f"{leader.name}, at {interval(leader.mean)}, is {'; '.join(clauses) or 'first'}."


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
