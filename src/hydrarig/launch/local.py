"""The default launcher: distinct stages in parallel on this machine."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig

from hydrarig.engine.disk import Json
from hydrarig.engine.errors import SettingError, UserError
from hydrarig.engine.placement import STOP_SIGNALS
from hydrarig.engine.plan import Node
from hydrarig.engine.scheduler import Scheduler
from hydrarig.launch.session import Point, Session


class LocalLauncher(Launcher):
    def __init__(self) -> None:
        pass

    def setup(self, *, hydra_context: HydraContext, task_function: Any, config: DictConfig) -> None:
        self._session: Session = task_function

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        raise UserError("hydra/launcher=local needs one of hydrarig's own sweepers")

    def run_points(self, points: list[Point]) -> None:
        session = self._session
        session.freeze(points)
        with Scheduler(session.store, session.options.placement, session.console) as scheduler:
            refuse_bad_settings(session, scheduler, points)
            with stopping_on_signals(session, scheduler):
                scheduler.add(session.nodes(points))
                if scheduler.busy:  # so that `ls` and `gc` know of them meanwhile
                    session.record(points, scheduler.outcomes)
                outcomes = scheduler.run()
        session.conclude(points, outcomes)


def refuse_bad_settings(session: Session, scheduler: Scheduler, points: list[Point]) -> None:
    """Make the checks that need stage code: settings' own rules, and missing extras."""
    trials, session.planner.trials = session.planner.trials, []
    checks: list[tuple[Node, Json]] = [
        (node, {"_target_": trial.target, "arguments": trial.value}) for node, trial in trials
    ]
    doubtful = {
        node.source: node
        for node in session.nodes(points)
        if not node.pinned
        and session.planner.code[node.source].lacks_extra
        and not session.store.result(node.ref).exists()
    }
    for node in doubtful.values():
        checks += [(node, {"_target_": target}) for target in node.targets]
    if not checks or not (refusal := scheduler.first_refusal(checks)):
        return
    number, message = refusal
    if number >= len(trials):
        raise UserError(message)
    node, trial = trials[number]
    field, _, rest = message.partition(" ")
    if field.partition(".")[0] in trial.value:
        raise session.explain(node, SettingError((*trial.place, field), rest))
    raise session.explain(node, SettingError(trial.place, f"is wrong: {message}"))


@contextmanager
def stopping_on_signals(session: Session, scheduler: Scheduler) -> Iterator[None]:
    """The first Ctrl-C has stages checkpoint and leave; the second kills them."""
    received: list[int] = []

    def stop(number: int, frame: Any) -> None:
        received.append(number)
        session.exit_status = 128 + number
        scheduler.stop()
        if received.count(signal.SIGINT) > 1:
            scheduler.kill()

    before = {number: signal.signal(number, stop) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if received:
            session.console.notice("stopped; the same command continues from here")
