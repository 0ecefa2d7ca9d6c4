"""Work handed to another process: what it needs, frozen at launch, and its report."""

import re
import signal
import stat
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hydrarig.engine.disk import Json, children, entries, read_cache, write_cache
from hydrarig.engine.environment import call_resolvers_with, check_again
from hydrarig.engine.errors import UserError
from hydrarig.engine.execution.outcomes import Observer, Outcome
from hydrarig.engine.execution.placement import Placement
from hydrarig.engine.execution.scheduler import Scheduler
from hydrarig.engine.execution.stopping import on_stop_signals
from hydrarig.engine.masking import mask
from hydrarig.engine.plan.node import Node
from hydrarig.engine.store.attempt import Attempt, forget_failure, record_failure
from hydrarig.engine.store.results import Store
from hydrarig.launch.concealment import call_resolver

_PROGRESS_SECONDS = 5.0
_OF_A_START = re.compile(r"\.(log|yaml)$|tfevents|(^|/)wandb/")
# Of the time between a warning and the limit. The rest is for requeueing.
_SHARE_FOR_STOPPING = 0.75


@dataclass(frozen=True, kw_only=True)
class JobSpec:
    store: Store
    placement: Placement
    nodes: list[Node]  # parents first; other parents must be in the store
    warning_seconds: float
    max_idle_restarts: int

    def record(self) -> Json:
        """Less the store, whose path may come from the environment."""
        return {name: value for name, value in vars(self).items() if name != "store"} | {
            "placement": vars(self.placement),
            "nodes": [vars(node) for node in self.nodes],
        }

    @classmethod
    def from_record(cls, record: Json, store: Store) -> "JobSpec":
        objects: Json = {
            "store": store,
            "placement": Placement(**record["placement"]),
            "nodes": [Node.from_record(node) for node in record["nodes"]],
        }
        return cls(**record | objects)


class Report(Observer):
    """What a job has done so far, kept in a file across its restarts."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._saved_at = 0.0
        record = read_cache(path)
        self.endings: dict[str, list[str]] = record.get("endings", {})  # state and error, by ref
        self.progress: list[int] | None = record.get("progress")
        self.position: list[str] | None = record.get("position")  # at the latest start
        self.idle_restarts: int = record.get("idle_restarts", 0)

    def save(self) -> None:
        self._saved_at = time.monotonic()
        write_cache(self._path, {k: v for k, v in vars(self).items() if not k.startswith("_")})

    def progressed(self, node: Node, step: int, total: int) -> None:
        self.progress = [step, total]
        if time.monotonic() - self._saved_at > _PROGRESS_SECONDS:
            self.save()

    def notice(self, message: str) -> None:
        print(mask(message), file=sys.stderr, flush=True)


def run_job(spec: JobSpec, report: Report, requeue: Callable[[], None] | None) -> int | None:
    """Run the job's stages. Returns the signal that stopped them, if one did.

    `requeue` puts this process, a Slurm job, back into the queue.
    """
    store = spec.store
    if _is_stuck(spec, report):
        return None
    call_resolvers_with(call_resolver)
    check_again()
    for node in spec.nodes:
        with suppress(UserError):  # its worker will refuse, if the stage has to run
            node.revealed()
    grace = spec.warning_seconds * _SHARE_FOR_STOPPING
    scheduler = Scheduler(store, spec.placement, report, grace_seconds=grace)
    with on_stop_signals(lambda _: scheduler.stop()) as received:
        own = {node.ref for node in spec.nodes}
        for ref in {ref for node in spec.nodes for ref in node.parents} - own:
            # So that a stored result is checked against the inputs as they are now.
            scheduler.outcomes[ref] = Outcome("cached", store.readable(ref))
        with scheduler:
            scheduler.add(spec.nodes)
            outcomes = scheduler.run()
        for ref in own & outcomes.keys():
            outcome = outcomes[ref]
            if received and not outcome.provenance:
                # Slurm signals a stage's own children too, and their death may have made it raise.
                forget_failure(store.work(ref))
            elif outcome.state != "cached" or ref not in report.endings:
                report.endings[ref] = [outcome.state, outcome.error or ""]
        report.save()
        if not received or own <= report.endings.keys():
            return None
        if requeue:
            report.notice(f"stopped by {signal.Signals(received[0]).name}")
            requeue()
        return received[0]


def _is_stuck(spec: JobSpec, report: Report) -> bool:
    """Count this start, and fail the job if too many in a row have saved nothing."""
    store = spec.store
    position = [ref for node in spec.nodes for ref in _position(store, node)]
    report.idle_restarts = report.idle_restarts + 1 if position == report.position else 0
    report.position = position
    report.endings = {ref: end for ref, end in report.endings.items() if ref in position}
    left = [node for node in spec.nodes if node.ref not in position]
    if stuck := bool(left) and report.idle_restarts > spec.max_idle_restarts:
        message = (
            f"interrupted {report.idle_restarts} times in a row with no new checkpoint; "
            "give it more time, or put its work in ctx.steps"
        )
        record_failure(store.work(left[0].ref), message, in_log=True)
        report.endings[left[0].ref] = ["failed", message]
    report.save()
    return stuck


def _position(store: Store, node: Node) -> list[str]:
    if node.is_met_by(store.readable(ref := node.ref)):
        return [ref]
    attempt = Attempt.latest(store.work(ref))
    if not attempt:
        return []
    saved = children(attempt.checkpoints)
    if node.unkeyed.get("resume", True):  # then a trainer's own checkpoints count too
        files = (item for item in entries(attempt.work) if stat.S_ISREG(item[1].st_mode))
        times = [status.st_mtime_ns for name, status in files if not _OF_A_START.search(name)]
        saved += [f"work at {max(times)}"] if times else []
    return [f"{ref}/{name}" for name in saved]
