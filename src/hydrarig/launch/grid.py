"""The default sweeper: every combination, planned whole before anything runs."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from hydra.core.override_parser.types import Override
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from hydrarig.launch.launcher import is_own_launcher, own_launcher
from hydrarig.launch.overrides import expand, last_of_each, parse_overrides, too_many
from hydrarig.launch.session import Point, Session


def sweeper_settings(config: DictConfig) -> dict[str, Any]:
    settings: Any = OmegaConf.to_container(config.hydra.sweeper)
    return settings


def plan_grid(session: Session, config: DictConfig) -> list[Point]:
    limit = config.hydra.sweeper.get("max_points", 1)  # a search's config stands for one point
    grid = list(islice(_grid(session, config, limit), limit + 1))
    if len(grid) > limit:
        raise too_many(limit)
    return session.plan(grid)


def _grid(session: Session, config: DictConfig, limit: int) -> Iterator[list[Override]]:
    composer, given = session.composer, session.overrides
    # Each preset may bring a sweep of its own, so presets are expanded first.
    swept = [o for o in given if o.key_or_group == "experiment" and o.is_sweep_override()]
    for presets in expand(composer, swept, [], limit):
        chosen = iter(presets)
        overrides = [next(chosen) if override in swept else override for override in given]
        if swept:
            config = composer.hydra_settings([o for o in overrides if not o.is_sweep_override()])
        settings = sweeper_settings(config)
        overrides = with_params(settings["params"], overrides)
        yield from expand(composer, overrides, settings.get("zip", []), limit)


def with_params(params: dict[str, Any] | None, overrides: list[Override]) -> list[Override]:
    """The sweep kept in `hydra.sweeper.params`, and after it the command line."""
    kept = parse_overrides(f"{key}={value}" for key, value in (params or {}).items())
    return last_of_each(kept + overrides)


class GridSweeper(Sweeper):
    def __init__(self, **settings: Any) -> None:
        """The settings are read from the config, because presets can change them."""

    def setup(self, *, hydra_context: HydraContext, task_function: Any, config: DictConfig) -> None:
        self._session: Session = task_function
        self._context, self._config = hydra_context, config

    def sweep(self, arguments: list[str]) -> None:
        session = self._session
        points = plan_grid(session, self._config)
        if session.options.dry_run:
            session.conclude(points, session.survey(points))
            return
        if is_own_launcher(self._config):
            own_launcher(session, self._context, self._config, points[0]).run_points(points)
        else:
            from hydrarig.launch.stock import run_points

            run_points(session, self._context, self._config, points)
