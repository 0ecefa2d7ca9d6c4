"""Takes batches of jobs from Hydra's sweeper, has them computed, and hands back their values."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

from hydra import version
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, JobStatus, configure_log, filter_overrides, setup_globals
from hydra.errors import CompactHydraException
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from hydrarig.engine.errors import SettingError, UserError, missing_extra
from hydrarig.engine.execution.outcomes import Outcome
from hydrarig.engine.store.attempt import Attempt
from hydrarig.engine.store.contents import LOG
from hydrarig.launch.app import folders, job, returns
from hydrarig.launch.app.composing import Configs
from hydrarig.launch.app.planning import AppSession
from hydrarig.launch.concealment import concealing
from hydrarig.launch.launcher import StageLauncher
from hydrarig.launch.local import LocalLauncher
from hydrarig.launch.reasons import print_reasons
from hydrarig.launch.session import Point
from hydrarig.launch.slurm.launcher import SlurmLauncher

log = logging.getLogger(__name__)


class JobFailed(CompactHydraException):
    """The job's own exception stayed in its worker, and its traceback is in its log."""


class Sweep:
    def __init__(
        self, context: HydraContext, task: TaskFunction, config: DictConfig, *, on_slurm: bool
    ) -> None:
        self._context, self._task, self._config = context, task, config
        self._configs = Configs(context.config_loader, config)
        # Any other sweeper may choose its next jobs by the values of these.
        self._needs_values = not config.hydra.sweeper._target_.endswith(".BasicSweeper")
        with _briefly():
            with concealing():
                settings: Any = OmegaConf.to_container(config.hydra.launcher, resolve=True)
            del settings["_target_"]
            self._session = AppSession(task, settings)
            self._launcher = self._slurm(settings) if on_slurm else self._local(settings)
        self._launcher.serve(self._session)

    def launch(self, batch: Sequence[Sequence[str]], first: int) -> list[JobReturn]:
        setup_globals()
        session, hydra = self._session, self._config.hydra
        configure_log(hydra.hydra_logging, hydra.verbose)
        if session.options.output != "json" and not session.switches["why"]:
            log.info(f"Launching {len(batch)} jobs with hydrarig")
            for number, overrides in enumerate(batch, first):
                log.info(f"\t#{number} : {' '.join(filter_overrides(overrides))}")
        with _briefly():
            jobs = [self._plan(overrides, number) for number, overrides in enumerate(batch, first)]
            session.planner.save_caches()
            points = [point for point, _, _ in jobs]
            for point, folder, _ in [] if session.options.dry_run else jobs:
                if not folders.link(folder, session.store.result(point.refs[0])):
                    session.console.notice(f"{folder} holds files, so it is no link to {point.id}")
            self._run(points)
        is_stopped = session.exit_status > 1
        for point, folder, returned in jobs:
            self._settle(point.refs[0], folder, returned)
        if is_stopped or (session.options.dry_run and self._needs_values):
            sys.exit(session.exit_status)
        return [returned for _, _, returned in jobs]

    def _local(self, settings: dict[str, Any]) -> StageLauncher:
        if self._session.switches["echo"]:
            self._session.echo_jobs()
        return LocalLauncher(**settings)

    def _slurm(self, settings: dict[str, Any]) -> StageLauncher:
        if not self._session.script:
            raise UserError("Slurm can run only an app that was started from a script")
        (launcher := SlurmLauncher()).configure(settings)
        if self._needs_values and not launcher.waits:
            problem = "must be true with this sweeper, which needs its jobs' values"
            raise SettingError(("hydra", "launcher", "wait"), problem)
        return launcher

    def _plan(self, overrides: Sequence[str], number: int) -> tuple[Point, Path, JobReturn]:
        config = self._configs.take(overrides)
        settings = config.hydra
        settings.job.id = settings.job.num = number
        for name in settings.job.env_copy:  # Hydra has put in their values, which we must not store
            settings.job.env_set[name] = f"${{oc.env:{name}}}"
        outer = HydraConfig.instance().cfg
        try:
            HydraConfig.instance().set_config(config)
            OmegaConf.set_readonly(settings, False)
            folder = folders.of_job(config)
            point = self._session.plan_job(config)
            returned = JobReturn(overrides=point.overrides, task_name=settings.job.name)
            described: Any = HydraConfig.instance().cfg
        finally:
            HydraConfig.instance().cfg = outer
        OmegaConf.set_readonly(described.hydra, False)
        described.hydra.runtime.output_dir = str(folder).replace("${", "\\${")
        moves = settings.job.chdir
        moves = not version.base_at_least("1.2") if moves is None else moves
        returned.working_dir = str(folder if moves else Path.cwd())
        returned.cfg, returned.hydra_cfg = _without_hydra(config), described
        return point, folder, returned

    def _run(self, points: list[Point]) -> None:
        session = self._session
        if session.switches["why"]:
            print_reasons(session, points)
            return
        if not (session.script or session.options.dry_run):
            from hydrarig.launch.app.forking import ForkingPool  # slow to import, and seldom needed

            session.console.notice("this app was not started from a script, so nothing is reused")
            assert isinstance(self._launcher, LocalLauncher)
            self._launcher.pool = ForkingPool()
            job.inherited[:] = [(self._task, self._context)]
        try:
            self._launcher.run_points(points)
        finally:
            job.inherited.clear()
            session.console.close()

    def _settle(self, ref: str, folder: Path, returned: JobReturn) -> None:
        session = self._session
        outcome, work = session.outcomes.get(ref) or Outcome("planned"), session.store.work(ref)
        returned.status = JobStatus.COMPLETED
        if outcome.provenance:
            returned.return_value = returns.restored(outcome.provenance["notes"]["returned"])
        elif outcome.error:
            returned.status = JobStatus.FAILED
            returned.return_value = JobFailed(f"{outcome.error}\nSee {work / LOG}")
        elif self._launcher.waits and not session.options.dry_run:
            returned.status = JobStatus.FAILED
            returned.return_value = JobFailed("it was not run, because another job failed")
        if self._launcher.waits and not session.options.dry_run and folder.is_symlink():
            attempt = None if outcome.provenance else Attempt.latest(work)
            folders.link(folder, attempt.work if attempt else session.store.result(ref))


def _without_hydra(config: DictConfig) -> DictConfig:
    content = vars(config)["_content"]
    hydra = content.pop("hydra")  # or most of the copying would be in vain
    try:
        return deepcopy(config)
    finally:
        content["hydra"] = hydra


@contextmanager
def _briefly() -> Iterator[None]:
    """Hydra shows this kind of error without a traceback."""
    try:
        yield
    except (UserError, ModuleNotFoundError) as error:
        if isinstance(error, ModuleNotFoundError) and not missing_extra(error):
            raise
        raise CompactHydraException(f"hydrarig: {missing_extra(error) or error}") from error
