"""Follows a graph of jobs to its end, with the interface of the engine's scheduler."""

import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from hydrarig.engine.execution.outcomes import Observer, Outcome, reusable
from hydrarig.engine.execution.reuse import Reuse
from hydrarig.engine.plan.node import Node
from hydrarig.engine.store.results import Damaged
from hydrarig.launch.slurm import ledger
from hydrarig.launch.slurm.client import SlurmError
from hydrarig.launch.slurm.ledger import NEVER_STARTED, Job
from hydrarig.launch.slurm.submitter import WITHDRAWN, Submitter

_TICK_SECONDS = 0.1
# The queue is read less and less often, so that waiting adds a few percent and spares Slurm.
_SHORTEST_PAUSE, _LONGEST_PAUSE, _PAUSE_SHARE = 0.5, 30.0, 1 / 30
_SUMMARY_SECONDS = 15.0
_OUTAGE_SECONDS = 600.0
_FILE_CACHE_SECONDS = 90.0  # NFS may hide another node's new file for a minute


class SlurmRunner:
    def __init__(self, submitter: Submitter, observer: Observer) -> None:
        self.outcomes: dict[str, Outcome] = {}
        self.stopping = False
        self._submitter, self._store, self._observer = submitter, submitter.store, observer
        self._jobs: dict[str, Job] = {}  # unfinished; parents first
        self._started: set[str] = set()
        self._retried: set[str] = set()
        self._completed_at: dict[str, float] = {}
        self._began = self._asked_at = self._answered_at = time.monotonic()
        self._summary, self._summarised_at = "", 0.0

    @property
    def busy(self) -> bool:
        return bool(self._jobs) and not self.stopping

    def add(self, nodes: Iterable[Node]) -> None:
        wanted: dict[str, Node] = {}
        for node in nodes:
            if node.ref in self.outcomes or node.ref in self._jobs:
                continue
            waits = any(ref in wanted or ref in self._jobs for ref in node.parents)
            if self._lacks_parent(node):
                self._finish(node, Outcome("skipped"))
            elif not waits and (stored := self._stored(node)):
                self._finish(node, stored)
            elif node.pinned:
                self._finish(node, Outcome("failed", error=f"use.{node.name} is damaged or gone"))
            else:
                wanted[node.ref] = node
        if wanted:
            jobs, new = self._submitter.place(list(wanted.values()), self._jobs)
            self._jobs |= jobs
            attached = f", attached to {len(jobs) - new} already queued" * (new < len(jobs))
            self._observer.notice(f"submitted {new} job{'s' * (new != 1)} to Slurm{attached}")

    def poll(self) -> None:
        time.sleep(_TICK_SECONDS)
        now = time.monotonic()
        pause = min(max((now - self._began) * _PAUSE_SHARE, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        if now - self._asked_at < pause or not self._refresh():
            return
        orphans, dropped = [], []
        for ref, job in list(self._jobs.items()):
            if self._lacks_parent(job.node):
                orphans += [job] * job.live
                self._finish(job.node, Outcome("skipped"))
            elif job.live:
                self._show_progress(job)
            elif not self._may_be_hidden(job) and not self._conclude(job):
                dropped.append(self._jobs.pop(ref).node)
        with suppress(SlurmError):  # Slurm drops them itself in the end
            ledger.cancel(self._store, ledger.own(orphans), NEVER_STARTED)
        if self._submitter.placement.fail_fast and any(o.error for o in self.outcomes.values()):
            self._withdraw(list(self._jobs.values()))
            self.stopping = True
        else:
            self.add(dropped)
        self._summarise()

    def stop(self) -> None:
        """Stop waiting. The jobs go on."""
        self.stopping = True

    kill = stop

    def cancel(self, ref: str) -> None:
        """Skip one node and its dependants."""
        doomed = {ref}
        for job in self._jobs.values():
            if not doomed.isdisjoint(job.node.parents):
                doomed.add(job.node.ref)
        self._withdraw([job for ref, job in self._jobs.items() if ref in doomed])

    def _withdraw(self, jobs: list[Job]) -> None:
        ledger.cancel(self._store, ledger.own(jobs), WITHDRAWN)
        for job in jobs:
            self._finish(job.node, Outcome("skipped"))

    def _refresh(self) -> bool:
        answering, self._asked_at = self._answered_at >= self._asked_at, time.monotonic()
        try:
            ledger.refresh(list({job.batch: None for job in self._jobs.values()}))
        except SlurmError as error:
            if self._asked_at - self._answered_at > _OUTAGE_SECONDS:
                raise SlurmError(
                    f"{error}\nThe same command attaches to the jobs again."
                ) from error
            if answering:
                self._observer.notice(f"{error}; trying again")
            return False
        self._answered_at = time.monotonic()
        return True

    def _lacks_parent(self, node: Node) -> bool:
        return any(
            ref in self.outcomes and not self.outcomes[ref].provenance for ref in node.parents
        )

    def _stored(self, node: Node) -> Outcome | None:
        with suppress(Damaged):  # its job will set it aside
            record = reusable(self._store, node, self.outcomes)
            if (
                record := record
                or Reuse(self._store, node, self._submitter.placement).take_equivalent()
            ):
                return Outcome("cached", record)
        return None

    def _may_be_hidden(self, job: Job) -> bool:
        if not job.queued or job.queued.state != "COMPLETED" or self._store.readable(job.node.ref):
            return False
        since = self._completed_at.setdefault(job.node.ref, time.monotonic())
        return time.monotonic() - since < _FILE_CACHE_SECONDS

    def _conclude(self, job: Job) -> bool:
        """False if Slurm dropped the job for a parent that has since been replaced or forgotten."""
        node, ending = job.node, job.settle(self._store)
        if ending.state in ("ran", "resumed", "cached"):
            record = self._store.readable(node.ref)
            lost = Outcome("failed", error="its result has gone from the store")
            self._finish(node, Outcome(ending.state, record) if record else lost)
        elif stored := self._stored(node):
            self._finish(node, stored)
        elif ending == NEVER_STARTED and job.queued and node.ref not in self._retried:
            self._retried.add(node.ref)
            return False
        else:
            self._finish(node, Outcome("failed", error=ending.error or ledger.CANCELLED.error))
        return True

    def _show_progress(self, job: Job) -> None:
        if job.queued and job.queued.state == "RUNNING":
            if job.node.ref not in self._started:
                self._started.add(job.node.ref)
                self._observer.started(job.node)
            if progress := job.report().progress:
                self._observer.progressed(job.node, *progress)

    def _summarise(self) -> None:
        counts = Counter(job.standing for job in self._jobs.values() if job.live)
        summary = ", ".join(f"{count} {standing}" for standing, count in sorted(counts.items()))
        now = time.monotonic()
        if summary and summary != self._summary and now - self._summarised_at > _SUMMARY_SECONDS:
            self._summary, self._summarised_at = summary, now
            self._observer.notice(f"jobs: {summary}")

    def _finish(self, node: Node, outcome: Outcome) -> None:
        self._jobs.pop(node.ref, None)
        self.outcomes[node.ref] = outcome
        self._observer.finished(node, outcome)
