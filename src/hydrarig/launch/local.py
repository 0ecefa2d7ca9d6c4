"""The default launcher: stages in parallel on this machine."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hydrarig.engine.errors import SettingError
from hydrarig.engine.execution.pool import Pool
from hydrarig.engine.execution.scheduler import Scheduler
from hydrarig.engine.store.attempt import forget_failure
from hydrarig.launch.launcher import Runner, StageLauncher
from hydrarig.launch.preflight import refuse_bad_settings
from hydrarig.launch.session import Point


class LocalLauncher(StageLauncher):
    def __init__(self, **settings: Any) -> None:
        self.pool: Pool | None = None
        self._unknown = sorted(settings)  # Hydra would bury an error here in a traceback

    def check(self, points: list[Point]) -> None:
        self._refuse_unknown()
        refuse_bad_settings(self._session, points)

    def _refuse_unknown(self) -> None:
        for name in self._unknown:
            problem = "is unknown: the local launcher is steered by `workers` and `threads`"
            raise SettingError(("hydra", "launcher", name), problem)

    @contextmanager
    def runner(self, points: list[Point]) -> Iterator[Scheduler]:
        session = self._session
        self._refuse_unknown()
        session.freeze(points)
        placement = session.options.placement
        with Scheduler(session.store, placement, session.console, pool=self.pool) as scheduler:
            refuse_bad_settings(session, points, scheduler)
            yield scheduler

    def start(self, runner: Runner, points: list[Point]) -> None:
        super().start(runner, points)
        for ref in {ref for point in points for ref in point.refs} - runner.outcomes.keys():
            forget_failure(self._session.store.work(ref))
