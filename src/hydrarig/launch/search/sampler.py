"""All that Optuna is asked: which trial to try, and whether to give one up.

Its studies here are in memory, and each answer depends only on the arguments. So a search that
was killed gets the same answers again, with no sampler state to save.
"""

from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState, create_trial

from hydrarig.engine.disk import Json, digest_of
from hydrarig.launch.search.space import Choice, Interval, Space
from hydrarig.launch.search.study import Settings, Trial

_MOST_RIVALS = 100


class Sampler:
    def __init__(self, space: Space, settings: Settings) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._settings = settings
        self._distributions = {key: _distribution(d) for key, d in space.dimensions.items()}
        directions: Any = list(settings.objectives.values())
        self._study = optuna.create_study(directions=directions)
        self._told = 0

    def suggest(self, number: int, finished: list[Trial]) -> Json:
        """`finished` must begin with the trials of the call before."""
        for trial in finished[self._told :]:
            # A failure counts as the worst outcome; Optuna would ignore it and ask for it again.
            state = TrialState.COMPLETE if trial.state == "complete" else TrialState.PRUNED
            told = create_trial(
                state=state,
                values=trial.values,
                params=trial.params,
                distributions=self._distributions,
            )
            self._study.add_trial(told)
        self._told = len(finished)
        settings = self._settings
        seed = int(digest_of([settings.seed, number])[:8], 16)
        self._study.sampler = (
            optuna.samplers.TPESampler(seed=seed, n_startup_trials=settings.startup_trials)
            if settings.sampler == "tpe"
            else optuna.samplers.RandomSampler(seed)
        )
        asked = self._study.ask(self._distributions)
        self._study.tell(asked, state=TrialState.FAIL)  # which every sampler overlooks
        return asked.params

    def pruning_point(self, curve: list[float], start: int, finished: list[Trial]) -> int | None:
        """The length, above `start`, at which the curve first falls behind the median."""
        settings = self._settings
        pruner = optuna.pruners.MedianPruner(n_startup_trials=max(settings.startup_trials, 1))
        direction: Any = settings.prune_direction
        study = optuna.create_study(direction=direction, pruner=pruner)
        rivals = [trial.curve for trial in finished if trial.state == "complete" and trial.curve]
        for rival in rivals[-max(_MOST_RIVALS, settings.startup_trials) :]:
            study.add_trial(create_trial(value=0, intermediate_values=dict(enumerate(rival))))
        judged = study.ask()
        for rung, value in enumerate(curve):
            judged.report(value, rung)
            if rung >= start and judged.should_prune():
                return rung + 1
        return None


def _distribution(dimension: Interval | Choice) -> BaseDistribution:
    if isinstance(dimension, Choice):
        count = len(dimension.options)
        if dimension.ordered:
            return IntDistribution(0, count - 1)
        return CategoricalDistribution(range(count))
    if dimension.whole:
        return IntDistribution(int(dimension.low), int(dimension.high), log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)
