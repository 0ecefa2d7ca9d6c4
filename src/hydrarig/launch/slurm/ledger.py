"""The store's record of its Slurm jobs, which any later command can hold against the queue.

    slurm/<name>/batch.json      the frozen spec of one array; <name> is also its name in Slurm
    slurm/<name>/job.sh, id      what went to sbatch, and what came back
    slurm/<name>/<index>.out     an element's output
    slurm/<name>/<index>.report  written by the element
    slurm/<name>/<index>.ended   how it ended, if not with a result. It never runs again
    slurm/<name>/closed          every element's ending is known

The record comes before the submission and jobs are found by name, so a kill loses no job.
"""

import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from hydrarig.engine.disk import (
    Json,
    children,
    read_cache,
    read_sealed,
    seal,
    token,
    write_atomically,
    write_cache,
)
from hydrarig.engine.masking import mask
from hydrarig.engine.plan.node import Node
from hydrarig.engine.store.attempt import record_failure
from hydrarig.engine.store.results import Store
from hydrarig.launch.job_spec import JobSpec, Report
from hydrarig.launch.slurm import client
from hydrarig.launch.slurm.arrays import Element
from hydrarig.launch.slurm.client import Queued

_RECORD, _ID, _CLOSED = "batch.json", "id", "closed"
_ABANDONED_SECONDS = 3600  # by a submitter that was killed just before sbatch


class Ending(NamedTuple):
    state: Literal["ran", "resumed", "cached", "failed", "cancelled", "skipped"]
    error: str = ""


CANCELLED = Ending("cancelled", "cancelled")
NEVER_STARTED = Ending("skipped", "never started: it, or a job before it, failed or was cancelled")


class Batch:
    """One array."""

    def __init__(self, folder: Path, record: Json | None = None) -> None:
        self.folder = folder
        self._record = record or read_sealed(folder / _RECORD)
        self.cluster: str = self._record["cluster"]
        self.user: int = self._record["user"]

    @classmethod
    def create(cls, spec: JobSpec, indices: Iterable[int], cluster: client.Cluster) -> "Batch":
        folder = spec.store.root / "slurm" / f"{spec.nodes[0].name}.{token()}"
        record = {
            "cluster": cluster.name,
            "is_array": cluster.array_size > 0,
            "user": os.getuid(),
            "indices": list(indices),
            "order": spec.record(),
        }
        write_atomically(folder / _RECORD, seal(record), durable=True)
        return cls(folder, record)

    @cached_property
    def spec(self) -> JobSpec:
        return JobSpec.from_record(self._record["order"], Store(self.folder.parents[1]))

    @cached_property
    def jobs(self) -> dict[int, "Job"]:
        pairs = zip(self._record["indices"], self.spec.nodes)
        return {index: Job(self, index, node) for index, node in pairs}

    @cached_property
    def id(self) -> str | None:
        """None until `sbatch` has answered."""
        with suppress(FileNotFoundError):
            return (self.folder / _ID).read_text()
        return None

    @property
    def created(self) -> float:
        return (self.folder / _RECORD).stat().st_mtime

    def element(self, index: int) -> Element:
        return Element(self.id or "?", index if self._record["is_array"] else None)

    def close_if_over(self) -> bool:
        if over := all(job.known_ending() for job in self.jobs.values()):
            self.close()
        return over

    def close(self) -> None:
        with suppress(OSError):
            (self.folder / _CLOSED).touch()

    def accepted_as(self, id: str) -> None:
        self.id = id
        with suppress(PermissionError):  # another user's
            write_atomically(self.folder / _ID, id)


@dataclass
class Job:
    batch: Batch
    index: int
    node: Node
    queued: Queued | None = None  # as of the latest `refresh`

    @property
    def element(self) -> Element:
        return self.batch.element(self.index)

    @property
    def spec(self) -> JobSpec:
        return replace(self.batch.spec, nodes=[self.node])

    @property
    def live(self) -> bool:
        return bool(self.queued and self.queued.live)

    @property
    def standing(self) -> str:
        """Of a live job: `running`, or like `pending (Priority)`."""
        assert self.queued
        state, reason = self.queued.state.lower(), self.queued.reason
        return f"{state} ({reason})" if state == "pending" and reason != "None" else state

    @property
    def output(self) -> Path:
        return self._file("out")

    def report(self) -> Report:
        return Report(self._file("report"))

    def written_off(self) -> Ending | None:
        record = read_cache(self._file("ended"))
        return Ending(**record) if record else None

    def known_ending(self) -> Ending | None:
        """From the store alone."""
        reported = self.report().endings.get(self.node.ref)
        return Ending(*reported) if reported else self.written_off()  # type: ignore[arg-type]

    def settle(self, store: Store) -> Ending:
        """How a job that has left the queue ended. Puts on record what it could not say itself."""
        if not (ending := self.known_ending()):
            ending = self._silent_ending(store)
            self.write_off(store, ending)
        return ending

    def write_off(self, store: Store, ending: Ending) -> None:
        write_cache(self._file("ended"), ending._asdict())
        if ending.error and not store.result(self.node.ref).exists():
            record_failure(store.work(self.node.ref), ending.error)

    def _silent_ending(self, store: Store) -> Ending:
        state = self.queued.state if self.queued else None
        if state == "COMPLETED" and store.result(self.node.ref).exists():
            return Ending("ran")
        if self.queued and self.queued.reason == "DependencyNeverSatisfied":
            return NEVER_STARTED
        if state == "CANCELLED":
            return CANCELLED
        if not state and not self.output.exists():
            return NEVER_STARTED
        output = mask(str(self.output))
        how = f"ended as {state}" if state else "left the queue"
        return Ending("failed", f"job {self.element} {how} with no result; see {output}")

    def _file(self, kind: str) -> Path:
        return self.batch.folder / f"{self.index}.{kind}"


def batches(store: Store, *, closed: bool = False) -> list[Batch]:
    """Oldest first. Those that are over are included only with `closed`."""
    found = []
    for name in children(store.root / "slurm"):
        folder = store.root / "slurm" / name
        if closed or not (folder / _CLOSED).exists():
            with suppress(FileNotFoundError, ValueError):  # its jobs will say that it is damaged
                found.append(Batch(folder))
    return sorted(found, key=lambda batch: batch.created)


def refresh(known: Sequence[Batch]) -> None:
    """Ask the queue once about every job of these batches."""
    by_name = {batch.folder.name: batch for batch in known}
    users = ",".join({str(batch.user) for batch in known})
    rows = client.queue(f"--user={users}") if known else []
    for batch in known:
        for job in batch.jobs.values():
            job.queued = None
    for row in rows:
        if row.name in by_name:
            batch, (array, _, index) = by_name[row.name], row.id.partition("_")
            if not batch.id:  # its submitter was killed just after sbatch
                batch.accepted_as(array)
            batch.jobs[int(index or 0)].queued = row


def live_jobs(store: Store, cluster: str | None = None) -> list[Job]:
    """The store's jobs that this cluster still holds, having settled those that it does not."""
    store.admit_group()
    if not (unclosed := [batch for batch in batches(store) if not batch.close_if_over()]):
        return []
    cluster = cluster or client.cluster().name
    here = [batch for batch in unclosed if batch.cluster == cluster]
    # Before the queue is read: a batch that is accepted in between is missing from it.
    accepted = [batch for batch in here if batch.id]
    refresh(here)
    for batch in accepted:
        for job in batch.jobs.values():
            if not job.live:
                job.settle(store)
    for batch in here:
        if not batch.id and time.time() - batch.created > _ABANDONED_SECONDS:
            batch.close()
    return [job for batch in here for job in batch.jobs.values() if job.live]


def cancel(store: Store, jobs: Sequence[Job], ending: Ending = CANCELLED) -> None:
    client.cancel(str(job.element) for job in jobs)
    for job in jobs:
        job.write_off(store, ending)


def own(jobs: Iterable[Job]) -> list[Job]:
    return [job for job in jobs if job.batch.user == os.getuid()]
