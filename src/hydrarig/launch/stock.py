"""Hydra's own launchers (basic, joblib, submitit), with one job for each unfinished point.

Such a launcher composes each job's config when the job starts, from files that may have changed.
Here it gets a config loader that serves what was planned instead.
"""

import os
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from hydrarig.engine.disk import Json, digest_of, read_sealed, seal, token, write_atomically
from hydrarig.engine.environment import (
    absolute,
    call_resolvers_with,
    check_again,
    is_concealed,
    real_path,
)
from hydrarig.engine.errors import summarise
from hydrarig.engine.execution.outcomes import Outcome
from hydrarig.engine.masking import mask
from hydrarig.engine.store.attempt import forget_failure, record_failure
from hydrarig.engine.store.results import Store
from hydrarig.launch.concealment import call_resolver, concealing, shell_line
from hydrarig.launch.job_spec import JobSpec, Report, run_job
from hydrarig.launch.launcher import load_launcher, with_settings
from hydrarig.launch.preflight import refuse_bad_settings
from hydrarig.launch.resolve import register_resolvers
from hydrarig.launch.session import Point, Session
from hydrarig.launch.slurm.client import requeue_this_job

_SUBMITIT_SLURM = "hydra_plugins.hydra_submitit_launcher.submitit_launcher.SlurmLauncher"
_WARNING_SECONDS = 40  # where the launcher does not say
_MAX_IDLE_RESTARTS = 3


@dataclass(frozen=True)
class FrozenSweep:
    """Both the launcher's config loader and its task function. It travels to every job."""

    folder: Path
    on_slurm: bool

    def file(self, overrides: Sequence[str], kind: str) -> Path:
        return self.folder / f"{digest_of(list(overrides))[:16]}.{kind}"

    def load_sweep_config(self, master: DictConfig, overrides: list[str]) -> DictConfig:
        register_resolvers()
        config = with_settings(master, read_sealed(self.file(overrides, "json"))["tree"])
        config.hydra.overrides.task = overrides
        form = config.hydra.job.config.override_dirname
        named = [o for o in overrides if o.partition("=")[0].lstrip("+~") not in form.exclude_keys]
        name = form.item_sep.join(sorted(named)).replace("=", form.kv_sep)
        config.hydra.job.override_dirname = name
        return config

    def __call__(self, config: DictConfig) -> None:
        overrides: Any = OmegaConf.to_container(HydraConfig.get().overrides.task)
        record = read_sealed(self.file(overrides, "json"))
        call_resolvers_with(call_resolver)
        check_again()
        spec = JobSpec.from_record(record["order"], Store(real_path(record["store"])))
        report = Report(self.file(overrides, "report"))
        if number := run_job(spec, report, requeue_this_job if self.on_slurm else None):
            if not self.on_slurm:
                signal.raise_signal(number)  # now that the stages are saved, the launcher's turn
            # Not a return: submitit would tell the submitter that the job is over.
            sys.exit(128 + number)


def run_points(
    session: Session, context: HydraContext, config: DictConfig, points: list[Point]
) -> None:
    on_slurm = config.hydra.launcher._target_ == _SUBMITIT_SLURM
    store, outcomes = session.store, session.survey(points)
    unfinished = {p.id: p for p in points if not all(outcomes[ref].provenance for ref in p.refs)}
    due = list(unfinished.values())
    refuse_bad_settings(session, due, with_torch=not on_slurm)
    if not due or session.options.dry_run:
        session.conclude(points, outcomes)
        return
    session.freeze(due)
    config = with_settings(config, due[0].tree)
    with concealing():
        written, setup = str(config.hydra.sweep.dir), list(config.hydra.launcher.get("setup") or [])
    folder = real_path(written).absolute()
    config.hydra.sweep.dir = _literal(str(folder))
    if is_concealed(written):  # Hydra's copy of its settings would spell the folder out
        config.hydra.output_subdir = None
    if is_concealed(setup):
        config.hydra.launcher.setup = [_literal(shell_line(line)) for line in setup]
    sweep = FrozenSweep(folder / f"jobs-{token()}", on_slurm)
    for point in due:
        record: Json = {"tree": point.tree, "order": _spec(session, config, point).record()}
        record["store"] = absolute(session.options.store)
        write_atomically(sweep.file(point.overrides, "json"), seal(record))
    for node in session.nodes(due):
        forget_failure(store.work(node.ref))
    session.record(points, outcomes, "submitted" if on_slurm else "planned")
    try:
        _launch(session, sweep, context, config, due)
    except KeyboardInterrupt:
        session.exit_status = 128 + signal.SIGINT
    outcomes = session.survey(points)
    for point in due:
        _adopt_report(session, Report(sweep.file(point.overrides, "report")), outcomes)
    silence = Outcome("failed", error=f"its job ended with no result; see {mask(str(folder))}")
    for point in [] if session.exit_status else due:
        missing = [ref for ref in point.refs if not outcomes[ref].provenance]
        if missing and not any(outcomes[ref].error for ref in missing):
            outcomes[missing[0]] = silence
            record_failure(store.work(missing[0]), str(silence.error))
    session.conclude(points, outcomes, "submitted" if on_slurm else "planned")


def _literal(text: str) -> str:
    return text.replace("${", "\\${")


def _spec(session: Session, config: DictConfig, point: Point) -> JobSpec:
    placement = session.options.placement
    return JobSpec(
        store=session.store,
        # The launcher decides how much runs at once.
        placement=replace(placement, workers=placement.workers or 1),
        nodes=session.nodes([point]),
        warning_seconds=config.hydra.launcher.get("signal_delay_s", _WARNING_SECONDS),
        max_idle_restarts=_MAX_IDLE_RESTARTS,
    )


def _launch(
    session: Session,
    sweep: FrozenSweep,
    context: HydraContext,
    config: DictConfig,
    points: list[Point],
) -> None:
    loader: Any = sweep
    launcher = load_launcher(
        HydraContext(config_loader=loader, callbacks=context.callbacks), sweep, config
    )
    watching: Any = nullcontext()
    if sweep.on_slurm:
        from hydrarig.launch.slurm.stock import watched_by_squeue  # needs an extra

        watching = watched_by_squeue()
    try:
        with watching, redirect_stdout(sys.stderr):  # Hydra logs to standard output
            for returned in launcher.launch([point.overrides for point in points], 0):
                _ = returned.return_value  # raises what the job raised
    except Exception as error:
        if os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise
        session.console.notice(f"the launcher failed: {summarise(error)}")


def _adopt_report(session: Session, report: Report, outcomes: dict[str, Outcome]) -> None:
    """Say which stored stages this launch computed, and why the others are missing."""
    for ref, (state, error) in report.endings.items():
        record = outcomes[ref].provenance
        news = ("ran", "resumed") if record else ("failed", "skipped")
        if state in news and outcomes[ref].state in ("cached", "planned", "skipped"):
            outcomes[ref] = Outcome(state, record, error or None)  # type: ignore[arg-type]
            session.console.finished(session.planner.nodes[ref], outcomes[ref])
