"""Run records, and the Python API that reads them."""

import json
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from hydrarig.engine.disk import (
    FORMAT,
    Json,
    children,
    digest_of,
    remove_tree,
    require_known_format,
    token,
    write_atomically,
)
from hydrarig.engine.errors import UserError, allowed
from hydrarig.engine.store.attempt import Attempt, failure_of
from hydrarig.engine.store.contents import ELAPSED, METRICS, PROVENANCE
from hydrarig.engine.store.results import Store, idle_because, split_ref

RECORD, CONFIG = "run.json", "config.yaml"
ID_LENGTH = 16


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
    """Keep a run. The first command that completed a point stays on its record."""
    name, earlier = _place_of(store, record)
    folder = store.runs / name
    whole = earlier and (folder / CONFIG).exists()
    if earlier and whole and earlier["status"] == "complete":
        record = earlier | {key: record[key] for key in ("status", "metrics")}
        if json.dumps(record) == json.dumps(earlier):
            return
    files = {RECORD: json.dumps({"format": FORMAT, "created": time.time(), **record})}
    if not (earlier and whole and earlier["settings"] == record["settings"]):
        files = {CONFIG: _yaml().dump(config(), Dumper=_dumper(), sort_keys=False), **files}
    if folder.exists() and (earlier or not _read_record(store, name)):
        for file, text in files.items():
            write_atomically(folder / file, text)
    elif not _claim(folder, files):  # another launch was first, perhaps with another point
        write_run(store, record, config)


def _place_of(store: Store, record: Json) -> tuple[str, Json | None]:
    """A point's folder and its record so far. Of those with one id, the first has no suffix."""
    id, point = record["id"], record.get("point")
    own = f"{id}-{digest_of(point or record['settings'])[:8]}"
    if (store.runs / own).exists():
        return own, _read_record(store, own)
    first = _read_record(store, id)
    if not first or (point and first.get("point") == point):
        return id, first
    same = json.dumps(first["settings"]) == json.dumps(record["settings"])
    return (id, first) if same else (own, None)


def _claim(folder: Path, files: dict[str, str]) -> bool:
    draft = folder.with_name(f".{folder.name}.{token()}")
    draft.mkdir(parents=True)
    try:
        for name, text in files.items():
            (draft / name).write_text(text, encoding="utf-8")
        draft.rename(folder)
    except OSError:
        remove_tree(draft)
        if not folder.exists():
            raise
        return False
    return True


def _yaml() -> Any:
    import yaml  # not at the top: listing runs does not need it

    return yaml


def _dumper() -> Any:
    base = getattr(_yaml(), "CSafeDumper", _yaml().SafeDumper)
    return type("Dumper", (base,), {"ignore_aliases": lambda *_: True})


def _read_record(store: Store, name: str) -> Json | None:
    path = f"{store.root}/runs/{name}/{RECORD}"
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
    name: str  # the id, with a suffix if an earlier point with other settings has the same
    _exists: Callable[[str], bool] = field(default=os.path.exists, compare=False)

    def __repr__(self) -> str:
        return f"Run({self.name}, {self.status}, {' '.join(self.overrides) or 'defaults'})"

    @property
    def id(self) -> str:
        return self.record["id"]

    @property
    def folder(self) -> Path:
        return self.store.runs / self.name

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
        return _yaml().safe_load((self.folder / CONFIG).read_bytes())

    @cached_property
    def status(self) -> str:
        """`complete`, `running`, `failed`, `missing`, `submitted` or `planned`, as of now."""
        recorded = self.record["status"]
        if not self._is_stored:
            if any(map(self.store.is_running, self.refs.values())):
                return "running"
            return "failed" if self.errors else "missing" if recorded == "complete" else recorded
        if recorded == "complete":
            return "complete"
        target = self.store.readable(next(reversed(self.refs.values())))
        refused = recorded == "failed" and self.errors  # as when `use` names a damaged result
        return "failed" if refused or idle_because(target) else "complete"

    @cached_property
    def metrics(self) -> Json:
        """What the stages returned, as `<stage>/<name>`."""
        if self.record["status"] == "complete" and self._is_stored:
            return self.record["metrics"]
        return metrics_of({ref: self.store.readable(ref) for ref in self.refs.values()})

    @cached_property
    def _is_stored(self) -> bool:
        stages = f"{self.store.root}/stages"
        return all(self._exists(f"{stages}/{ref}/{PROVENANCE}") for ref in self.refs.values())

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
    folder = attempt.out if attempt else store.result(ref)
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
    return _opened(place, children(place.runs))


def open_run(id: str, store: Path | str = "outputs") -> Run:
    """The run whose name starts with `id`. Of points that share an id, the first."""
    place = Store.existing(store)
    prefix = id if "-" in id else id[:ID_LENGTH]  # the target's whole key will do
    names = [name for name in children(place.runs) if name.startswith(prefix)]
    if len(ids := names if "-" in id else sorted({name[:ID_LENGTH] for name in names})) > 1:
        raise UserError(f"{id} matches {len(ids)} runs: {', '.join(ids[:6])}")
    if not (runs := _opened(place, names)):
        raise UserError(f"no run in {store} has an id that starts with {id}; see hydrarig ls")
    return next((run for run in runs if run.name == run.id), runs[0])


def _opened(store: Store, names: list[str]) -> list[Run]:
    exists = cache(os.path.exists)  # runs share most of their results
    runs = [Run(store, r, name, exists) for name in names if (r := _read_record(store, name))]
    return sorted(runs, key=lambda run: run.record["created"])
