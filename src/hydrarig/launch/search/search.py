"""Runs a study's trials through a launcher's runner.

Trial n is chosen, and pruned, in the light of trials 0 to n - n_jobs and no others. A search thus
takes the same course however its trials are timed or interrupted.
"""

import math
import time
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from hydrarig.engine.errors import SettingError, UserError, allowed
from hydrarig.engine.store.results import split_ref
from hydrarig.engine.store.runs import history_of, metrics_of
from hydrarig.launch.launcher import Runner, StageLauncher
from hydrarig.launch.search.space import Space
from hydrarig.launch.search.study import Settings, Study, Trial
from hydrarig.launch.session import Point, Session
from hydrarig.launch.slurm.ledger import CANCELLED
from hydrarig.report.text import cell

if TYPE_CHECKING:
    from hydrarig.launch.search.sampler import Sampler

_RUNG_GROWTH = 1.1
_LEAST_PAUSE, _PAUSE_PER_READING = 0.2, 20  # reading logs takes a twentieth of the time at most


def curve_of(values: list[float], first: int) -> list[float]:
    """Means over stretches that grow by a tenth: a long, noisy log in a hundred steady numbers."""
    curve, start, end = [], 0, first
    while end <= len(values):
        curve.append(sum(values[start:end]) / (end - start))
        start, end = end, max(end + 1, int(end * _RUNG_GROWTH))
    return curve


@dataclass
class Entry:
    trial: Trial
    point: Point | None  # None if its settings were refused
    watched: str | None = None  # the ref of the stage whose log can prune it


class Search:
    def __init__(self, session: Session, space: Space, settings: Settings, study: Study) -> None:
        self.entries: list[Entry] = []
        self._session, self._space, self._settings, self._study = session, space, settings, study
        self._open: list[Entry] = []
        # A stage is judged once, for the first trial that needs it, and others share the verdict.
        self._judge_of: dict[str, Trial] = {}
        self._judged: set[int] = set()
        self._next_reading = 0.0

    @cached_property
    def _sampler(self) -> "Sampler":
        from hydrarig.launch.search.sampler import Sampler  # a finished study needs no Optuna

        return Sampler(self._space, self._settings)

    def run(self, launcher: StageLauncher, runner: Runner) -> None:
        while not runner.stopping:
            number = len(self.entries)
            oldest = self._open[0].trial.number if self._open else number
            if number < min(self._settings.n_trials, oldest + self._settings.n_jobs):
                self._begin(launcher, runner)
            elif self._open or runner.busy:
                runner.poll()
            else:
                break
            self._review(runner)

    def preview(self) -> list[Point]:
        """The trials that are known without running any."""
        settings = self._settings
        for number in range(settings.n_trials):
            if earlier := self._study.recall(number):
                self.entries.append(self._plan(earlier))
            elif number < settings.n_jobs:
                trial = Trial(number=number, params=self._sampler.suggest(number, []))
                self.entries.append(self._plan(trial))
            else:
                break
        return [entry.point for entry in self.entries if entry.point]

    def _before(self, number: int) -> list[Trial]:
        return [entry.trial for entry in self.entries[: max(number - self._settings.n_jobs + 1, 0)]]

    def _plan(self, trial: Trial) -> Entry:
        try:
            (point,) = self._session.plan([self._space.at(trial.params)])
        except UserError as error:
            trial.state, trial.error = "failed", str(error)
            return Entry(trial, None)
        trial.run, trial.overrides = point.id, point.overrides
        stage = (self._settings.prune or "").partition("/")[0]
        return Entry(trial, point, next((r for r in point.refs if split_ref(r)[0] == stage), None))

    def _begin(self, launcher: StageLauncher, runner: Runner) -> None:
        number = len(self.entries)
        earlier = self._study.recall(number)
        params = earlier.params if earlier else self._sampler.suggest(number, self._before(number))
        entry = self._plan(Trial(number=number, params=params))
        trial = entry.trial
        self.entries.append(entry)
        # Values are always read from the results. A verdict stands while the run is the same.
        if earlier and earlier.run == trial.run and earlier.state in ("complete", "pruned"):
            self._judged.add(number)
            trial.curve = earlier.curve
            if earlier.state == "pruned":
                trial.state = "pruned"
        elif trial.state == "running":
            self._study.keep(trial)
        if entry.watched and self._judge_of.setdefault(entry.watched, trial).state == "pruned":
            trial.state = "pruned"
        if entry.point and trial.state == "running":
            self._open.append(entry)
            launcher.start(runner, [entry.point])
        else:
            self._close(entry, runner)

    def _review(self, runner: Runner) -> None:
        began = time.monotonic()
        due = began >= self._next_reading
        for entry in list(self._open):
            assert entry.point
            outcomes = [runner.outcomes.get(ref) for ref in entry.point.refs]
            errors = [outcome.error for outcome in outcomes if outcome and outcome.error]
            if CANCELLED.error in errors:
                runner.stop()
            if runner.stopping and not errors and not all(o and o.provenance for o in outcomes):
                continue
            if entry.watched and (due or entry.watched in runner.outcomes) and not errors:
                self._judge(entry, entry.watched, runner)
            if entry.trial.state == "running" and outcomes[-1]:
                self._score(entry, runner, errors)
            if entry.trial.state != "running":
                self._open.remove(entry)
                self._close(entry, runner)
        if due:
            spent = time.monotonic() - began
            self._next_reading = began + max(_LEAST_PAUSE, min(spent * _PAUSE_PER_READING, 30))

    def _judge(self, entry: Entry, ref: str, runner: Runner) -> None:
        trial, settings = entry.trial, self._settings
        if self._judge_of[ref].state == "failed":
            self._judge_of[ref] = trial
        if (judge := self._judge_of[ref]) is not trial:
            if judge.state == "pruned":
                trial.state = "pruned"
            return
        if trial.number in self._judged:
            return
        name = str(settings.prune).partition("/")[2]
        over = ref in runner.outcomes and runner.outcomes[ref].provenance
        history = history_of(self._session.store, ref)
        values = [line[name] for line in history if isinstance(line.get(name), int | float)]
        if over:
            self._judged.add(trial.number)
        if over and not values and not any(e.trial.curve for e in self.entries):
            logged = {f"{split_ref(ref)[0]}/{key}" for line in history for key in line}
            raise _unknown("prune", str(settings.prune), "logged", logged)
        curve = curve_of(values, settings.prune_after)
        if len(curve) > len(trial.curve):
            end = self._sampler.pruning_point(curve, len(trial.curve), self._before(trial.number))
            trial.curve = curve[:end]
            if end:
                trial.state = "pruned"
                for doomed in self._with_dependants(ref):
                    if doomed not in runner.outcomes:
                        runner.cancel(doomed)

    def _with_dependants(self, ref: str) -> list[str]:
        """Among the stages of open trials."""
        found = [ref]
        for node in self._session.nodes(entry.point for entry in self._open if entry.point):
            if any(parent in found for parent in node.parents):
                found.append(node.ref)
        return found

    def _score(self, entry: Entry, runner: Runner, errors: list[str]) -> None:
        assert entry.point
        trial, outcomes = entry.trial, runner.outcomes
        metrics = metrics_of({r: outcomes[r].provenance for r in entry.point.refs if r in outcomes})
        values: list[Any] = [metrics.get(name) for name in self._settings.objectives]
        if not errors and not outcomes[entry.point.refs[-1]].provenance:
            errors = ["it needs a stage that was pruned"]
        for name, value in zip(self._settings.objectives, [] if errors else values):
            if name not in metrics and not any(e.trial.values for e in self.entries):
                raise _unknown("objective", name, "reported", set(metrics))
            if not isinstance(value, int | float) or not math.isfinite(value):
                errors.append(f"{name} is {cell(value)}")
        if errors:
            trial.state, trial.error = "failed", errors[0]
        else:
            trial.state, trial.values = "complete", list(map(float, values))

    def _close(self, entry: Entry, runner: Runner) -> None:
        trial = entry.trial
        self._study.keep(trial)
        if entry.point and runner.busy:
            self._session.record([entry.point], runner.outcomes)
        scores = zip(self._settings.objectives, trial.values or [])
        detail = trial.error or " ".join(f"{name}={cell(value)}" for name, value in scores)
        self._session.console.notice(f"trial {trial.number} {trial.state} {detail}".rstrip())


def _unknown(key: str, name: str, verb: str, known: set[str]) -> SettingError:
    problem = f"is {name}, which was not {verb}. {allowed(name, known)}"
    return SettingError(("hydra", "sweeper", key), problem)
