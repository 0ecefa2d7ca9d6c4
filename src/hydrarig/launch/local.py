"""The default launcher: stages in parallel on this machine."""

from collections.abc import Iterator
from contextlib import contextmanager

from hydrarig.engine.execution.scheduler import Scheduler
from hydrarig.engine.store.attempt import forget_failure
from hydrarig.launch.launcher import Runner, StageLauncher
from hydrarig.launch.preflight import refuse_bad_settings
from hydrarig.launch.session import Point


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
