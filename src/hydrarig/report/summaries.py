"""Runs reduced to what a comparison needs, and the choice of what to compare them by."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from hydrarig.engine.disk import Json

UNSET = "(unset)"
_TASK_NAMES = ("env", "task")
_LARGEST = 1e150  # its square is finite
_HEADLINES = ("success", "score", "accuracy", "acc", "return", "reward", "tokens_per_action",
              "depth_abs_rel", "action_error", "loss", "error")  # fmt: skip
_LOWER_IS_BETTER = re.compile(
    r"(?<![a-z])(loss|err|error|nll|r?mse|mae|ppl|perplexity|abs_rel|tokens|cost|regret|distance"
    r"|latency|seconds|time|std|wer|cer|fid|lpips)(es|s)?(?![a-z])"
)


@dataclass(frozen=True)
class RunSummary:
    id: str
    settings: dict[str, str]  # those that tell it from the others, as text
    metrics: Json
    keys: dict[str, str]  # by stage name; the target is last

    @property
    def target(self) -> str:
        return next(reversed(self.keys))

    def values_of(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(self.settings.get(name, UNSET) for name in names)


def label(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def is_number(value: Any) -> bool:
    """False for NaN and infinity too."""
    return isinstance(value, int | float) and abs(value) < _LARGEST


def from_results(results: Sequence[Json]) -> list[RunSummary]:
    """From the points of one sweep, which only their overrides tell apart."""
    summaries = []
    for result in results:
        settings: dict[str, str] = {}
        for line in result["overrides"]:
            name, _, value = line.lstrip("+~").partition("=")
            settings[name] = f"{settings[name]},{value}" if name in settings else value
        keys = {stage["name"]: stage["key"] for stage in result["stages"]}
        summaries.append(RunSummary(result["id"], settings, result["metrics"], keys))
    return summaries


def varying(summaries: Sequence[RunSummary]) -> list[str]:
    names = dict.fromkeys(name for summary in summaries for name in summary.settings)
    return [name for name in names if len({t.settings.get(name) for t in summaries}) > 1]


def reaching(summaries: Sequence[RunSummary], stage: str) -> list[str]:
    """The varying settings, less those that leave the key of `stage` as it is."""
    names = [name for name in varying(summaries) if name != "target"]
    for name in list(names):
        others = [other for other in names if other != name]
        keys = defaultdict(set)
        for summary in summaries:
            keys[summary.values_of(others)].add(summary.keys[stage])
        changed_alone = len(keys) < len({summary.values_of(names) for summary in summaries})
        if changed_alone and all(len(found) == 1 for found in keys.values()):
            names = others
    return names


def seeds_among(names: Iterable[str]) -> list[str]:
    """The first of them numbers the repeats of an experiment."""
    return sorted((name for name in names if re.search(r"(^|[._])seed$", name)), key=len)


def task_among(names: Sequence[str], task: str | None) -> list[str]:
    return [name for name in ([task] if task else _TASK_NAMES) if name in names]


def lower_is_better(metric: str) -> bool:
    return bool(_LOWER_IS_BETTER.search(metric.partition("/")[2].lower()))


def prominence(name: str) -> int:
    """Lower for a name that sounds more like the outcome of an experiment."""
    words = re.split(r"[/_]", name)
    fits = (2 * n + (name != word) for n, word in enumerate(_HEADLINES) if word in (name, *words))
    return min(fits, default=2 * len(_HEADLINES))


def ranked_metrics(summaries: Sequence[RunSummary]) -> list[str]:
    """The numeric metrics, likeliest subject of the sweep first.

    The best of each stage come before the lesser metrics of any stage but the target.
    """
    counts = Counter(
        name for summary in summaries for name, value in summary.metrics.items() if is_number(value)
    )
    targets = Counter(summary.target for summary in reversed(summaries))
    usual = {name.partition("/")[0]: count for name, count in reversed(counts.most_common())}

    def rank(name: str) -> tuple[int, int, int, int]:
        stage, _, own = name.partition("/")
        rare = 2 * counts[name] < usual[stage]
        return -targets[stage], rare or own.count("/") > 1, prominence(own), -counts[name]

    ordered = sorted(counts, key=rank)
    firsts = {name.partition("/")[0]: name for name in reversed(ordered)}
    leading = [name for name in ordered if name in firsts.values()]
    own = [name for name in ordered if name.partition("/")[0] in targets]
    return list(dict.fromkeys(own[:3] + leading + ordered))


def target_metrics(summaries: Sequence[RunSummary]) -> list[str]:
    """Those of the stages that the runs were asked to reach: the ranked ones, then any text."""
    targets = tuple({f"{summary.target}/" for summary in summaries})
    names = dict.fromkeys(name for summary in summaries for name in summary.metrics)
    ordered = dict.fromkeys([*ranked_metrics(summaries), *names])
    return [name for name in ordered if name.startswith(targets)]
