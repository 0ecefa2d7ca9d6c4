"""A search from its settings to its closing lines."""

import shlex
import sys
from collections.abc import Callable
from contextlib import ExitStack
from importlib.util import find_spec
from typing import Any

from hydra.types import HydraContext
from omegaconf import DictConfig

from hydrarig.engine.disk import Json
from hydrarig.engine.errors import SettingError, UserError, allowed
from hydrarig.engine.store.results import split_ref
from hydrarig.launch.hydra_settings import SharedSettings, is_own, sweeper_settings
from hydrarig.launch.launcher import Runner, StageLauncher, own_launcher
from hydrarig.launch.options import is_option
from hydrarig.launch.overrides import unswept, with_params
from hydrarig.launch.search.search import Entry, Search
from hydrarig.launch.search.space import Space
from hydrarig.launch.search.study import Settings, Study, best
from hydrarig.launch.session import Point, Session
from hydrarig.report.text import cell, near, table


def run_search(session: Session, context: HydraContext, config: DictConfig) -> bool:
    """False, with nothing done, if nothing is swept."""
    given = unswept(session.overrides)
    settings = Settings.parse(sweeper_settings(session.composer, config, given))
    space = Space(session.composer, with_params(settings.params, session.overrides))
    if not space.dimensions:
        return False
    if not find_spec("optuna"):
        raise ModuleNotFoundError(name="optuna")  # shown as the install command
    if not is_own(config.hydra.launcher):
        raise UserError("hydra/sweeper=optuna runs on hydra/launcher=local or slurm")
    first, *others = map(space.at, space.examples())
    shared = SharedSettings(session.composer, config, given)
    for overrides in (first, *others):
        shared.require(overrides)
    (example,) = session.plan([first])
    _require_stages(settings, [example, *session.plan(others)])
    fixed = [
        str(o.input_line)
        for o in space.overrides
        if not (o.is_sweep_override() or o.is_hydra_override() or is_option(o.key_or_group))
    ]
    definition = {"space": space.describe(), "overrides": sorted(fixed), **settings.identity()}
    study = Study(session.store, definition | {"objective": list(settings.objectives)})
    search = Search(session, space, settings, study)
    launcher = own_launcher(session, context, config, example)
    if not launcher.waits:
        raise UserError("a search chooses trials from results, so it needs hydra.launcher.wait")
    session.planner.take_checks(but=[] if study.folder.exists() else example.refs)
    if session.options.dry_run:
        _unless_searched(lambda: launcher.check([example]), space)
        points = search.preview() or [example]
        session.conclude(points, session.survey(points))
        return True
    with ExitStack() as stack:
        runner = _unless_searched(lambda: stack.enter_context(launcher.runner([example])), space)
        with launcher.stopping_on_signals(runner):
            search.run(launcher, runner)
    _conclude(session, search.entries, runner, launcher, settings, study)
    return True


def _require_stages(settings: Settings, points: list[Point]) -> None:
    stages = {split_ref(ref)[0] for point in points for ref in point.refs}
    named = [("objective", name) for name in settings.objectives] + [("prune", settings.prune)]
    for key, name in named:
        if name and (stage := name.partition("/")[0]) not in stages:
            problem = f"is {name}, but no stage {stage} runs. {allowed(stage, stages)}"
            raise SettingError(("hydra", "sweeper", key), problem)


def _unless_searched(checked: Callable[[], Any], space: Space) -> Any:
    try:
        return checked()
    except SettingError as error:
        if ".".join(error.path) not in {key.lstrip("+") for key in space.dimensions}:
            raise
    # Only the example's value of a searched key is wrong, and trials will have other values.
    return checked()


def _conclude(
    session: Session,
    entries: list[Entry],
    runner: Runner,
    launcher: StageLauncher,
    settings: Settings,
    study: Study,
) -> None:
    results: list[Json] = []
    for entry in entries:
        trial = entry.trial
        if entry.point:
            pending = launcher.pending if trial.state == "running" else "planned"
            (result,) = session.record([entry.point], runner.outcomes, pending)
            about = {"number": trial.number, "state": trial.state, "values": trial.values}
            results.append(result | {"trial": about})
    session.console.close()
    as_json = session.options.output == "json"
    if as_json and results:
        session.present(results)
    elif not as_json:
        print(_table(entries, settings), end="\n\n")
    trials = [entry.trial for entry in entries]
    front = best(trials, settings.objectives)
    if not front or any(trial.state == "failed" for trial in trials):
        session.exit_status = session.exit_status or 1
    lines = [f"study {near(study.folder)}" + ("" if front else ": no trial has completed")]
    store = [str(o.input_line) for o in session.overrides if o.key_or_group == "store"]
    for trial in front:
        point = entries[trial.number].point
        assert point
        scores = zip(settings.objectives, trial.values or [])
        text = ", ".join(f"{name}={cell(value)}" for name, value in scores)
        lines.append(f"best: trial {trial.number}, run {trial.run}, {text}")
        lines.append(" ".join([session.command(point), *map(shlex.quote, store)]))
    print(*lines, sep="\n", file=sys.stderr if as_json else sys.stdout, flush=True)


def _table(entries: list[Entry], settings: Settings) -> str:
    lines = [set(entry.trial.overrides) for entry in entries if entry.point]
    common = set.intersection(*lines) if lines else set()
    blanks: list[Any] = [""] * len(settings.objectives)
    rows = (
        [
            trial.number,
            trial.run or "",
            trial.state,
            *(trial.values or blanks),
            " ".join(line for line in trial.overrides if line not in common),
        ]
        for trial in (entry.trial for entry in entries)
    )
    return table(["trial", "run", "state", *settings.objectives, "overrides"], rows)
