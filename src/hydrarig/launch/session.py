"""One command's life: plan its points, hand them to a launcher, record and show the results."""

import argparse
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override

from hydrarig.engine.disk import Json, canonical, digest_of
from hydrarig.engine.environment import is_concealed, real_path
from hydrarig.engine.errors import InterpolationError, SettingError, UserError
from hydrarig.engine.execution.outcomes import Outcome, reusable
from hydrarig.engine.plan.node import Node
from hydrarig.engine.plan.pins import Pins
from hydrarig.engine.plan.planner import Planner, Unresolved
from hydrarig.engine.store.results import Damaged, Store, idle_because, split_ref
from hydrarig.engine.store.runs import ID_LENGTH, flatten_settings, metrics_of, write_run
from hydrarig.launch.compose import Composer
from hydrarig.launch.console import Console
from hydrarig.launch.options import OPTION_KEYS, Options, is_option
from hydrarig.launch.resolve import MISSING, is_interpolation, origin, resolve


@dataclass(frozen=True)
class Point:
    """One config of a sweep."""

    overrides: list[str]  # less those that only place the work
    choices: dict[str, str | None]  # the option taken from each config group
    tree: Json  # as composed
    config: Json  # resolved
    refs: list[str]  # parents first; the target is last
    contradictions: list[str]  # between its settings and the results that `use` takes

    @property
    def id(self) -> str:
        return split_ref(self.refs[-1])[1][:ID_LENGTH]

    @cached_property
    def settings(self) -> Json:
        """What tells this point from others: the config, less options and repeated values."""
        return _storable(self._flat(self.config))

    @property
    def identity(self) -> str:
        """Of the settings as written, since `${now:}` would make every repeat a new point."""
        return digest_of(repr(sorted(self._flat(self.tree).items())))[:ID_LENGTH]

    def _flat(self, config: Json) -> Json:
        own = {k: v for k, v in config.items() if k != "stages" and k not in OPTION_KEYS}
        stages = {name: self.tree["stages"][name] for name, _ in map(split_ref, self.refs)}
        written = flatten_settings(stages, "stages.")
        literal = {key: value for key, value in written if not is_interpolation(str(value))}
        return dict(flatten_settings(own)) | literal | self.choices


class Session:
    """Sweepers and launchers receive this as Hydra's task function."""

    def __init__(self, flags: argparse.Namespace, overrides: list[Override]) -> None:
        self.flags, self.overrides = flags, overrides
        self.console = Console()
        self.exit_status = 0
        self._options: Options | None = None
        self._frozen: set[str] = set()
        self._said: set[str] = set()
        self._first_user: dict[str, Point] = {}

    @cached_property
    def composer(self) -> Composer:
        return Composer(self.flags, self.overrides)

    @property
    def options(self) -> Options:
        assert self._options, "options come with the first point"
        return self._options

    @property
    def store(self) -> Store:
        return self.planner.store

    @cached_property
    def planner(self) -> Planner:
        store = Store.at(real_path(self.options.store))
        store.admit_group()
        options = self.options
        return Planner(store, read_only=options.dry_run, force=options.force, accept=options.accept)

    @cached_property
    def _pins(self) -> Pins:
        return Pins(self.planner)

    def plan(self, grid: Iterable[Sequence[Override]]) -> list[Point]:
        """Key and check every point. Raises UserError before anything has run."""
        points = [self._plan_point(overrides) for overrides in grid]
        self.planner.save_caches()
        return points

    def nodes(self, points: Iterable[Point]) -> list[Node]:
        """The distinct stages of `points`, parents first."""
        refs = dict.fromkeys(ref for point in points for ref in point.refs)
        return [self.planner.nodes[ref] for ref in refs]

    def survey(self, points: Iterable[Point]) -> dict[str, Outcome]:
        """Each stage as `cached` or `planned`, leaving the store as it is."""
        outcomes: dict[str, Outcome] = {}
        for node in self.nodes(points):
            record = None
            with suppress(Damaged):
                record = reusable(self.store, node, outcomes)
            outcomes[node.ref] = Outcome("cached" if record else "planned", record)
        return outcomes

    def freeze(self, points: Iterable[Point]) -> None:
        """Put the source that the points were keyed by where their workers will read it."""
        for digest in {
            node.source for node in self.nodes(points) if not node.pinned
        } - self._frozen:
            self.store.freeze(self.planner.code[digest])
            self._frozen.add(digest)

    def origin(self, node: Node, *path: str) -> str:
        """The key that users set to change a part of the node's declaration."""
        return origin(self._first_user[node.ref].tree, ("stages", node.name, *path))

    def explain(self, node: Node, error: SettingError) -> UserError:
        point = self._first_user[node.ref]
        return _explained(error, point.tree, point.config)

    def record(
        self, points: Iterable[Point], outcomes: Mapping[str, Outcome], pending: str = "planned"
    ) -> list[Json]:
        """Keep the runs, and return their results. An unfinished one has the status `pending`."""
        results = []
        for point in points:
            result = self._result(point, outcomes, pending)
            results.append(result)
            if not self.options.dry_run:
                record = result | {
                    "stages": dict(map(split_ref, point.refs)),
                    "sources": sorted({self.planner.nodes[ref].source for ref in point.refs}),
                    "settings": point.settings,
                    "point": point.identity,
                    "command": self.command(point),
                    "cwd": self.options.placement.cwd,
                }
                write_run(self.store, record, lambda point=point: _storable(point.config))  # type: ignore[misc]
        return results

    def meanwhile(self) -> None:
        """Called again and again while stages run."""

    def conclude(
        self, points: list[Point], outcomes: Mapping[str, Outcome], pending: str = "planned"
    ) -> None:
        self.present(self.record(points, outcomes, pending))

    def present(self, results: list[Json]) -> None:
        self.console.show_results(results, self.options)
        if any(result["status"] == "failed" for result in results):
            self.exit_status = self.exit_status or 1

    def command(self, point: Point) -> str:
        """The command line that runs this point alone."""
        words = ["hydrarig"]
        for name in ("config_path", "config_name", "config_dir"):
            if value := getattr(self.flags, name):
                words += ["--" + name.replace("_", "-"), value]
        return shlex.join(words + point.overrides)

    def _plan_point(self, overrides: Sequence[Override]) -> Point:
        tree, choices = self.composer.compose(overrides)
        config = resolve(tree)
        try:
            self._adopt_options(config)
            refs = self.planner.plan(config)
        except SettingError as error:
            raise _explained(error, tree, config) from None
        lines = [
            str(override.input_line)
            for override in overrides
            if not is_option(override.key_or_group) and not override.is_hydra_override()
        ]
        point = Point(lines, choices, tree, config, refs, self._contradictions(tree, config, refs))
        for ref in refs:
            self._first_user.setdefault(ref, point)
        return point

    def _contradictions(self, tree: Json, config: Json, refs: list[str]) -> list[str]:
        found: dict[str, None] = {}
        for name, ref in ((split_ref(ref)[0], ref) for ref in refs):
            if (config.get("use") or {}).get(name) is not None:
                for place, contrast in self._pins.differences(config, ref):
                    found[f"use.{name} was made with {origin(tree, place)}{contrast}"] = None
        for message in found:
            if message not in self._said:
                self._said.add(message)
                self.console.notice(message)
        return list(found)

    def _adopt_options(self, config: Json) -> None:
        values = {key: config[key] for key in OPTION_KEYS if key in config}
        if self._options is None:
            self._options, self._option_values = Options.parse(values), values
        for key, value in values.items():
            if value != self._option_values.get(key):
                raise SettingError((key,), "must be the same at every point of a sweep")

    def _result(self, point: Point, outcomes: Mapping[str, Outcome], pending: str) -> Json:
        own = {ref: outcomes.get(ref) or Outcome("planned") for ref in point.refs}
        places = {ref: self.store.work if own[ref].error else self.store.result for ref in own}
        if reason := idle_because(own[point.refs[-1]].provenance):  # fine only on the way
            own[point.refs[-1]] = Outcome("failed", error=reason)
        stages = []
        for ref, outcome in own.items():
            name, key = split_ref(ref)
            path: Path = places[ref](ref)
            stage = {"name": name, "key": key, "path": str(path), "state": outcome.state}
            stages.append(stage | ({"error": outcome.error} if outcome.error else {}))
        failed = any(outcome.state == "failed" for outcome in own.values())
        if any(outcome.state == "skipped" for outcome in own.values()):
            pending = "planned"  # nothing is on its way to finish it
        complete = all(outcome.provenance for outcome in own.values())
        return {
            "id": point.id,
            "overrides": point.overrides,
            "status": "complete" if complete else "failed" if failed else pending,
            "metrics": metrics_of({ref: outcome.provenance for ref, outcome in own.items()}),
            "stages": stages,
        } | ({"contradictions": point.contradictions} if point.contradictions else {})


def _explained(error: SettingError, tree: Json, config: Json) -> UserError:
    if isinstance(error, InterpolationError):  # following it might go round in a circle
        return error
    value: Any = config
    for name in error.path:
        if isinstance(value, list):
            value = {str(number): item for number, item in enumerate(value)}
        if isinstance(value, dict):
            value = value.get(name)
    problem, got, _ = error.problem.partition(", got ")
    quotes = got and is_concealed(value)  # a value that may be too short to be masked
    problem = problem + got + canonical(_storable(value)) if quotes else error.problem
    return SettingError(tuple(origin(tree, error.path).split(".")), problem)


def _storable(value: Any) -> Any:
    """With unresolved values, which no needed stage reads, marked as missing."""
    if isinstance(value, dict):
        return {name: _storable(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_storable(item) for item in value]
    return MISSING if isinstance(value, Unresolved) else value
