"""Mirrors running stages to MLflow or Weights & Biases.

The launcher does it, from their logs, so that a tracker cannot change or end a stage.
"""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import groupby, islice
from pathlib import Path
from typing import Any, Protocol

from hydrarig.engine.disk import Json, read_cache, write_cache
from hydrarig.engine.metrics.curves import LogReader
from hydrarig.engine.store.attempt import Attempt
from hydrarig.engine.store.contents import METRICS
from hydrarig.engine.store.results import Store, split_ref
from hydrarig.engine.store.runs import flatten_settings

Point = tuple[str, float, float]  # name, step and value
_SECONDS_BETWEEN = 2.0
_BATCH = 1000  # MLflow's limit


class Tracker(Protocol):
    id: str

    def add(self, points: list[Point]) -> None: ...

    def close(self, metrics: Json | None, failed: bool) -> None: ...


class MLflow:
    def __init__(self, folder: Path, project: str, name: str, params: Json, id: str | None) -> None:
        from mlflow import MlflowClient
        from mlflow.entities import Param

        address = os.environ.get("MLFLOW_TRACKING_URI") or (folder / "mlflow").as_uri()
        if address.startswith("file:"):
            os.environ.setdefault("MLFLOW_ALLOW_FILE_STORE", "true")
        self._client = client = MlflowClient(address)
        if id is None:
            project = os.environ.get("MLFLOW_EXPERIMENT_NAME", project)
            found = client.get_experiment_by_name(project)
            experiment = found.experiment_id if found else client.create_experiment(project)
            id = client.create_run(experiment, run_name=name).info.run_id
            client.log_batch(id, params=[Param(_plain(k), str(v)) for k, v in params.items()])
        self.id = id
        client.update_run(id, "RUNNING")

    def add(self, points: list[Point]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        metrics = [Metric(_plain(name), value, now, int(step)) for name, step, value in points]
        self._client.log_batch(self.id, metrics)

    def close(self, metrics: Json | None, failed: bool) -> None:
        numbers = ((k, v) for k, v in (metrics or {}).items() if isinstance(v, int | float))
        self.add([(f"result/{name}", 0, value) for name, value in numbers])
        status = "FAILED" if failed else "KILLED" if metrics is None else "FINISHED"
        self._client.set_terminated(self.id, status)


def _plain(name: str) -> str:
    """MLflow refuses other characters."""
    return "".join(c if c.isalnum() or c in "_-. /" else "_" for c in name)


class WandB:
    def __init__(self, folder: Path, project: str, name: str, params: Json, id: str | None) -> None:
        import wandb

        self._run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", project),
            name=name,
            id=id,
            config=params,
            dir=folder,
            resume="allow",
            reinit="create_new",
            settings=wandb.Settings(console="off", silent=True, save_code=False),
        )
        self._run.define_metric("*", step_metric="step")
        self.id = self._run.id

    def add(self, points: list[Point]) -> None:
        for step, same in groupby(points, key=lambda point: point[1]):
            self._run.log({name: value for name, _, value in same} | {"step": step})

    def close(self, metrics: Json | None, failed: bool) -> None:
        self._run.summary.update({f"result/{name}": v for name, v in (metrics or {}).items()})
        self._run.finish(int(failed))


TRACKERS: dict[str, Callable[..., Tracker]] = {"mlflow": MLflow, "wandb": WandB}


class Mirror:
    """Works in a thread of its own, since a tracker's server may be slow."""

    def __init__(
        self, kind: str, store: Store, project: str, notice: Callable[[str], None]
    ) -> None:
        self._kind, self._store, self._project, self._notice = kind, store, project, notice
        self._thread = ThreadPoolExecutor(1)
        self._open: dict[str, _Mirrored] = {}
        self._followed_at = time.monotonic()

    def start(self, ref: str, mark: str, params: Json) -> None:
        """`mark` tells a forced execution from earlier ones with its key."""
        self._do(self._start, ref, mark, params)

    def follow(self) -> None:
        if time.monotonic() - self._followed_at > _SECONDS_BETWEEN:
            self._followed_at = time.monotonic()
            for ref in list(self._open):
                self._do(self._send, ref)

    def finish(self, ref: str, metrics: Json | None, failed: bool) -> None:
        self._do(self._finish, ref, metrics, failed)

    def close(self) -> None:
        self._thread.shutdown()

    def _do(self, task: Callable[..., Any], *arguments: Any) -> None:
        def guarded() -> None:
            try:
                task(*arguments)
            except Exception as error:
                self._notice(f"{self._kind} has missed something: {error}")

        self._thread.submit(guarded)

    def _start(self, ref: str, mark: str, params: Json) -> None:
        (name, key), folder = split_ref(ref), self._store.root / "trackers"
        path = folder / f"{self._kind}-runs" / f"{key[:16]}{mark}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        earlier, settings = read_cache(path), dict(flatten_settings(params)) | {"key": key}
        label = f"{name} {key[:8]}"
        tracker = TRACKERS[self._kind](folder, self._project, label, settings, earlier.get("id"))
        self._open[ref] = _Mirrored(tracker, path, earlier.get("sent", 0))
        self._open[ref].keep()

    def _send(self, ref: str, folder: Path | None = None) -> None:
        if not folder and (attempt := Attempt.latest(self._store.work(ref))):
            folder = attempt.out
        if folder and ref in self._open:
            with suppress(FileNotFoundError):
                self._open[ref].send(folder / METRICS)

    def _finish(self, ref: str, metrics: Json | None, failed: bool) -> None:
        if ref in self._open:
            self._send(ref, None if metrics is None else self._store.result(ref))
            self._open.pop(ref).tracker.close(metrics, failed)


class _Mirrored:
    """A resumed stage's log begins as before, so what was sent then is counted off."""

    def __init__(self, tracker: Tracker, path: Path, sent: int) -> None:
        self.tracker, self._path, self._sent = tracker, path, sent
        self._reader, self._read = LogReader(path), 0

    def send(self, log: Path) -> None:
        self._reader.path = log
        points = self._reader.read()
        while batch := list(islice(points, _BATCH)):
            new, self._read = batch[max(self._sent - self._read, 0) :], self._read + len(batch)
            if new:
                self.tracker.add(new)
                self._sent = self._read
                self.keep()

    def keep(self) -> None:
        write_cache(self._path, {"id": self.tracker.id, "sent": self._sent})
