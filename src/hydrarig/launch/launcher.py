"""What hydrarig's launchers share, and how the chosen one is loaded."""

import signal
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from hydrarig.engine.disk import Json
from hydrarig.engine.errors import UserError
from hydrarig.engine.execution.outcomes import Outcome
from hydrarig.engine.execution.stopping import on_stop_signals
from hydrarig.engine.params.build import locate
from hydrarig.engine.plan.node import Node
from hydrarig.launch.session import Point, Session


class Runner(Protocol):
    """Whatever gets nodes computed. The engine's `Scheduler` is one, and explains the methods."""

    outcomes: dict[str, Outcome]
    stopping: bool

    @property
    def busy(self) -> bool: ...

    def add(self, nodes: Iterable[Node]) -> None: ...

    def poll(self) -> None: ...

    def cancel(self, ref: str) -> None: ...

    def stop(self) -> None: ...

    def kill(self) -> None: ...


class StageLauncher(Launcher):
    """Launches the distinct stages of a sweep, where Hydra's launchers launch its points."""

    waits = True
    pending = "planned"  # the status of a run that is not over
    parting = "stopped; the same command continues from here"

    def setup(self, *, hydra_context: HydraContext, task_function: Any, config: DictConfig) -> None:
        self.serve(task_function)

    def serve(self, session: Session) -> None:
        self._session = session

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        raise UserError("this launcher needs one of hydrarig's own sweepers")

    @abstractmethod
    def runner(self, points: list[Point]) -> AbstractContextManager[Runner]:
        """Raises UserError if one of these points cannot run."""

    @abstractmethod
    def check(self, points: list[Point]) -> None:
        """The checks of `runner`, for a dry run."""

    def run_points(self, points: list[Point]) -> None:
        if self._session.options.dry_run:
            self.check(points)
            self._session.conclude(points, self._session.survey(points))
            return
        with self.runner(points) as runner, self.stopping_on_signals(runner):
            self.start(runner, points)
            while self.waits and runner.busy:
                runner.poll()
                self._session.meanwhile()
        self._session.conclude(points, runner.outcomes, self.pending)

    def start(self, runner: Runner, points: list[Point]) -> None:
        session = self._session
        session.freeze(points)
        runner.add(session.nodes(points))
        if self.waits and runner.busy:  # so that `ls` and `gc` know of them meanwhile
            session.record(points, runner.outcomes, self.pending)

    @contextmanager
    def stopping_on_signals(self, runner: Runner) -> Iterator[None]:
        """The first Ctrl-C has stages checkpoint and leave; the second kills them."""

        def stop(received: list[int]) -> None:
            self._session.exit_status = 128 + received[-1]
            runner.stop()
            if received.count(signal.SIGINT) > 1:
                runner.kill()

        with on_stop_signals(stop) as received:
            yield
        if received:
            self._session.console.notice(self.parting)


def own_launcher(
    session: Session, context: HydraContext, config: DictConfig, point: Point
) -> StageLauncher:
    if "${" in str(config.hydra.launcher):
        config = with_settings(config, point.tree)
    if not issubclass(kind := locate(config.hydra.launcher._target_), StageLauncher):
        raise UserError("that launcher is for a Hydra app of your own; here, use local or slurm")
    Plugins.instance().register(kind)
    launcher = load_launcher(context, session, config)
    assert isinstance(launcher, StageLauncher)
    return launcher


def load_launcher(context: HydraContext, task: Any, config: DictConfig) -> Launcher:
    try:
        return Plugins.instance().instantiate_launcher(context, task, config)
    except OmegaConfBaseException as error:
        hint = "Write the shell's ${NAME} as $NAME."
        reason = str(error).splitlines()[0]
        raise UserError(f"hydra.launcher cannot be resolved: {reason}. {hint}") from error


def with_settings(config: DictConfig, tree: Json) -> DictConfig:
    """Hydra's node beside a point's settings, to which it may refer."""
    whole = OmegaConf.create(tree)
    whole.hydra = config.hydra
    return whole
