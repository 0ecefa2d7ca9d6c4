"""Run records, and the Python API that reads them."""

import json
import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from hydrarig.engine.attempt import Attempt, failure_of
from hydrarig.engine.disk import FORMAT, Json, children, require_known_format, write_atomically
from hydrarig.engine.errors import UserError, allowed
from hydrarig.engine.outcomes import Outcome
from hydrarig.engine.store import ELAPSED, METRICS, Store, split_ref

RECORD, CONFIG = "run.json", "config.yaml"


def flatten_settings(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in config.items():
        if isinstance(value, dict) and value:
            yield from flatten_settings(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def metrics_of(provenances: Mapping[str, Json | None]) -> Json:
    """The flat metrics of a run, from its stages' records by ref."""
    return {
        f"{split_ref(ref)[0]}/{name}": value
        for ref, record in provenances.items()
        for name, value in (record["metrics"] if record else {}).items()
    }


def strict(metrics: Json) -> Json:
    """Strict JSON has no NaN or infinity, so such a metric becomes null."""
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in metrics.items()
    }


def write_run(store: Store, record: Json, config: Callable[[], Json]) -> None:
    """Keep a run. The first command that completed an experiment stays on its record."""
    folder = store.runs / record["id"]
    earlier = _read_record(store, record["id"])
    if earlier and earlier["status"] == "complete" and (folder / CONFIG).exists():
        record = earlier | {name: record[name] for name in ("status", "metrics")}
        if record == earlier or record["status"] != "complete":
            return
    elif not earlier or earlier["settings"] != record["settings"] or not (folder / CONFIG).exists():
        write_atomically(folder / CONFIG, _yaml().dump(config(), Dumper=_dumper(), sort_keys=False))
    text = json.dumps({"format": FORMAT, "created": time.time(), **record})
    write_atomically(folder / RECORD, text)


def _yaml() -> Any:
    import yaml  # not at the top: listing runs does not need it

    return yaml


def _dumper() -> Any:
    class Dumper(getattr(_yaml(), "CSafeDumper", _yaml().SafeDumper)):  # type: ignore[misc]
        def ignore_aliases(self, data: Any) -> bool:
            return True

    return Dumper


def _read_record(store: Store, id: str) -> Json | None:
    path = f"{store.root}/runs/{id}/{RECORD}"
    try:
        with open(path, "rb") as file:  # noqa: PTH123 (pathlib would double the time of `ls`)
            record = json.loads(file.read())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None  # the command that made it writes it again
    require_known_format(record, path)
    return record


@dataclass(frozen=True, repr=False)
class Run:
    """One point of a sweep, finished or not."""

    store: Store
    record: Json

    def __repr__(self) -> str:
        return f"Run({self.id}, {self.status}, {' '.join(self.overrides) or 'defaults'})"

    @property
    def id(self) -> str:
        return self.record["id"]

    @property
    def overrides(self) -> list[str]:
        return self.record["overrides"]

    @property
    def settings(self) -> Json:
        """The config by dotted key, with the option taken from each group under its name."""
        return self.record["settings"]

    @property
    def refs(self) -> dict[str, str]:
        """`<stage>/<key>` by stage name, in the order of the graph."""
        return {name: f"{name}/{key}" for name, key in self.record["stages"].items()}

    @cached_property
    def config(self) -> Json:
        return _yaml().safe_load((self.store.runs / self.id / CONFIG).read_bytes())

    @cached_property
    def status(self) -> str:
        """`complete`, `failed`, `submitted` or `planned`, as the store shows it now."""
        if self.record["status"] == "complete":
            return "complete"
        if all(self.store.result(ref).exists() for ref in self.refs.values()):
            target = self.store.readable(next(reversed(self.refs.values())))
            return "failed" if Outcome("cached", target).idle_because else "complete"
        return "failed" if self.errors else self.record["status"]

    @cached_property
    def metrics(self) -> Json:
        """What the stages returned, as `<stage>/<name>`."""
        if self.record["status"] == "complete":
            return self.record["metrics"]
        return metrics_of({ref: self.store.readable(ref) for ref in self.refs.values()})

    @cached_property
    def errors(self) -> dict[str, str]:
        """Why each failed stage failed."""
        found = {name: failure_of(self.store.work(ref)) for name, ref in self.refs.items()}
        return {name: error for name, error in found.items() if error is not None}

    def path(self, stage: str) -> Path:
        """The folder of a finished stage's files, checked against their digests."""
        if self.store.verified(self._ref(stage)) is None:
            raise UserError(f"the stage {stage} of run {self.id} is not in the store")
        return self.store.result(self._ref(stage))

    def provenance(self, stage: str) -> Json | None:
        return self.store.readable(self._ref(stage))

    def history(self, stage: str) -> list[Json]:
        """What the stage logged, so far if it is still running, each line with `elapsed`."""
        return history_of(self.store, self._ref(stage))

    def _ref(self, stage: str) -> str:
        if stage not in self.refs:
            raise UserError(f"run {self.id} has no stage {stage}. {allowed(stage, self.refs)}")
        return self.refs[stage]


def history_of(store: Store, ref: str) -> list[Json]:
    attempt = None if store.result(ref).exists() else Attempt.latest(store.work(ref))
    return read_history(attempt.out if attempt else store.result(ref))


def read_history(folder: Path) -> list[Json]:
    try:
        # The piece after the last line break is empty, or still being written.
        lines, times = ((folder / name).read_text().split("\n")[:-1] for name in (METRICS, ELAPSED))
    except FileNotFoundError:
        return []
    records = json.loads(f"[{','.join(lines)}]")
    return [{"elapsed": float(seconds), **record} for record, seconds in zip(records, times)]


def open_runs(store: Path | str = "outputs") -> list[Run]:
    """Every run in a store, oldest first."""
    place = Store.existing(store)
    records = (_read_record(place, id) for id in children(place.runs))
    runs = [Run(place, record) for record in records if record]
    return sorted(runs, key=lambda run: run.record["created"])


def open_run(id: str, store: Path | str = "outputs") -> Run:
    """The run whose id starts with `id`."""
    place = Store.existing(store)
    ids = [name for name in children(place.runs) if name.startswith(id[: len(name)])]
    if len(ids) > 1:
        raise UserError(f"{id} matches {len(ids)} runs: {', '.join(ids[:6])}")
    if not ids or not (record := _read_record(place, ids[0])):
        raise UserError(f"no run in {store} has an id that starts with {id}; see hydrarig ls")
    return Run(place, record)
