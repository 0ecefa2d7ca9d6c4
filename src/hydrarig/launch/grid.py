"""The default sweeper: every combination, planned whole before anything runs."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from hydra.core.override_parser.types import Override
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext
from omegaconf import DictConfig

from hydrarig.launch.hydra_settings import SharedSettings, is_own, sweeper_settings
from hydrarig.launch.launcher import own_launcher
from hydrarig.launch.options import POSITIVE, Rule, require
from hydrarig.launch.overrides import expand, too_many, unswept, with_params
from hydrarig.launch.session import Point, Session

_RULES: dict[str, Rule] = {
    "params": ("a mapping", lambda value: isinstance(value, dict | None)),
    "zip": ("a list of keys, or of such lists", lambda value: isinstance(value, list)),
    "max_points": POSITIVE,
}
_OF_A_PRESET = ("hydra.sweeper.params", "hydra.sweeper.zip")


def plan_grid(session: Session, config: DictConfig) -> list[Point]:
    limit = _settings(session, config, session.overrides)["max_points"]
    grid = list(islice(_grid(session, config, limit), limit + 1))
    if len(grid) > limit:
        raise too_many(limit)
    return session.plan(grid)


def _settings(session: Session, config: DictConfig, given: list[Override]) -> dict[str, Any]:
    settings = sweeper_settings(session.composer, config, unswept(given))
    if not config.hydra.sweeper._target_.endswith(".GridSweeper"):  # a search stands for one point
        return {"params": settings["params"], "zip": [], "max_points": 1}
    require(settings, _RULES, "hydra", "sweeper")
    return settings


def _grid(session: Session, config: DictConfig, limit: int) -> Iterator[list[Override]]:
    composer, given = session.composer, session.overrides
    shared = whole = SharedSettings(composer, config, unswept(given))
    # Each preset may bring a sweep of its own, so presets are expanded first.
    swept = [o for o in given if o.key_or_group == "experiment" and o.is_sweep_override()]
    for presets in expand(composer, swept, [], limit):
        chosen = iter(presets)
        overrides = [next(chosen) if override in swept else override for override in given]
        if swept:
            whole.require(unswept(overrides), but=_OF_A_PRESET)
            config = composer.hydra_settings(unswept(overrides))
            shared = SharedSettings(composer, config, unswept(overrides))
        settings = _settings(session, config, overrides)
        overrides = with_params(settings["params"], overrides)
        for point in expand(composer, overrides, settings["zip"], limit):
            shared.require(point)
            yield point


class GridSweeper(Sweeper):
    def __init__(self, **settings: Any) -> None:
        """The settings are read from the config, because presets can change them."""

    def setup(self, *, hydra_context: HydraContext, task_function: Any, config: DictConfig) -> None:
        self._session: Session = task_function
        self._context, self._config = hydra_context, config

    def sweep(self, arguments: list[str]) -> None:
        session = self._session
        points = plan_grid(session, self._config)
        if is_own(self._config.hydra.launcher):
            own_launcher(session, self._context, self._config, points[0]).run_points(points)
        else:
            from hydrarig.launch.stock import run_points

            run_points(session, self._context, self._config, points)
