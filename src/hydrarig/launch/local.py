"""What hydrarig's launchers share, and the default one: stages in parallel on this machine."""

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

from hydrarig.engine.attempt import forget_failure
from hydrarig.engine.disk import Json
from hydrarig.engine.errors import SettingError, UserError
from hydrarig.engine.outcomes import Outcome
from hydrarig.engine.plan import Node
from hydrarig.engine.scheduler import Scheduler
from hydrarig.launch.order import on_stop_signals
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
        self._session: Session = task_function

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        raise UserError("this launcher needs one of hydrarig's own sweepers")

    @abstractmethod
    def runner(self, points: list[Point]) -> AbstractContextManager[Runner]:
        """Raises UserError if one of these points cannot run."""

    def run_points(self, points: list[Point]) -> None:
        with self.runner(points) as runner, self.stopping_on_signals(runner):
            self.start(runner, points)
            while self.waits and runner.busy:
                runner.poll()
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


class LocalLauncher(StageLauncher):
    @contextmanager
    def runner(self, points: list[Point]) -> Iterator[Scheduler]:
        session = self._session
        session.freeze(points)
        with Scheduler(session.store, session.options.placement, session.console) as scheduler:
            refuse_bad_settings(session, scheduler, points)
            yield scheduler

    def start(self, runner: Runner, points: list[Point]) -> None:
        super().start(runner, points)
        for ref in {ref for point in points for ref in point.refs} - runner.outcomes.keys():
            forget_failure(self._session.store.work(ref))


def is_own_launcher(config: DictConfig) -> bool:
    return config.hydra.launcher._target_.startswith("hydra_plugins.hydrarig_plugins.")


def own_launcher(
    session: Session, context: HydraContext, config: DictConfig, point: Point
) -> StageLauncher:
    if "${" in str(config.hydra.launcher):
        config = with_settings(config, point.tree)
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


def refuse_bad_settings(
    session: Session, scheduler: Scheduler, points: list[Point], *, with_torch: bool = True
) -> None:
    """Make the checks that need stage code: settings' own rules, and missing extras."""

    def is_checked(target: str) -> bool:
        code = None if with_torch else session.planner.index.closure([target])
        return not code or "torch" not in code.imports.keys() | code.sources.keys()

    trials = [pair for pair in session.planner.trials if is_checked(pair[1].target)]
    session.planner.trials = []
    doubtful = {
        node.source: node
        for node in session.nodes(points)
        if not node.pinned
        and session.planner.code[node.source].lacks_extra
        and not session.store.result(node.ref).exists()
    }
    # Imports come first, so that a missing extra is not blamed on a setting.
    imports: list[tuple[Node, Json]] = [
        (node, {"_target_": target})
        for node in doubtful.values()
        for target in filter(is_checked, node.targets)
    ]
    checks = imports + [
        (node, {"_target_": trial.target, "arguments": trial.value}) for node, trial in trials
    ]
    if not checks or not (refusal := scheduler.first_refusal(checks, warm=with_torch)):
        return
    number, message = refusal
    if number < len(imports):
        raise UserError(message)
    node, trial = trials[number - len(imports)]
    field, _, rest = message.partition(" ")
    if field.partition(".")[0] in trial.value:
        raise session.explain(node, SettingError((*trial.place, field), rest))
    raise session.explain(node, SettingError(trial.place, f"is wrong: {message}"))
