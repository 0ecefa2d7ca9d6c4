"""Work handed to another process: what it needs, frozen at launch, and its report."""

import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from hydrarig.engine.attempt import Attempt, forget_failure, record_failure
from hydrarig.engine.disk import Json, children, read_cache, write_cache
from hydrarig.engine.environment import call_resolvers_with, check_again
from hydrarig.engine.errors import UserError
from hydrarig.engine.masking import mask
from hydrarig.engine.outcomes import Observer, Outcome
from hydrarig.engine.placement import STOP_SIGNALS, Placement
from hydrarig.engine.plan import Node
from hydrarig.engine.scheduler import Scheduler
from hydrarig.engine.store import LOG, Store
from hydrarig.launch.concealment import call_resolver
from hydrarig.launch.slurm import client

_PROGRESS_SECONDS = 5.0
# Of the time between a warning and the limit. The rest is for requeueing.
_SHARE_FOR_STOPPING = 0.75


@dataclass(frozen=True, kw_only=True)
class Order:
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
    def from_record(cls, record: Json, store: Store) -> "Order":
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


@contextmanager
def on_stop_signals(stop: Callable[[list[int]], None]) -> Iterator[list[int]]:
    """Yields the signals received so far, and calls `stop` with them at each one."""
    received: list[int] = []

    def handle(number: int, frame: object) -> None:
        received.append(number)
        stop(received)

    before = {number: signal.signal(number, handle) for number in STOP_SIGNALS}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def carry_out(order: Order, report: Report, *, requeue: bool) -> int | None:
    """Run the order's stages. Returns the signal that stopped them, if one did.

    With `requeue`, this process is a Slurm job, which then goes back into the queue.
    """
    store = order.store
    if _is_stuck(order, report):
        return None
    call_resolvers_with(call_resolver)
    check_again()
    for node in order.nodes:
        with suppress(UserError):  # its worker will refuse, if the stage has to run
            node.revealed()
    grace = order.warning_seconds * _SHARE_FOR_STOPPING
    scheduler = Scheduler(store, order.placement, report, grace_seconds=grace)
    with on_stop_signals(lambda _: scheduler.stop()) as received:
        own = {node.ref for node in order.nodes}
        for ref in {ref for node in order.nodes for ref in node.parents} - own:
            # So that a stored result is checked against the inputs as they are now.
            scheduler.outcomes[ref] = Outcome("cached", store.readable(ref))
        with scheduler:
            scheduler.add(order.nodes)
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
            client.requeue_this_job()
        return received[0]


def _is_stuck(order: Order, report: Report) -> bool:
    """Count this start, and fail the order if too many in a row have saved nothing."""
    store = order.store
    position = [ref for node in order.nodes for ref in _position(store, node.ref)]
    report.idle_restarts = report.idle_restarts + 1 if position == report.position else 0
    report.position = position
    report.endings = {ref: end for ref, end in report.endings.items() if ref in position}
    left = [node for node in order.nodes if node.ref not in position]
    if stuck := bool(left) and report.idle_restarts > order.max_idle_restarts:
        work = store.work(left[0].ref)
        message = (
            f"interrupted {report.idle_restarts} times in a row with no new checkpoint; "
            "give it more time, or put its work in ctx.steps"
        )
        record_failure(work, message)
        with suppress(OSError), (work / LOG).open("a") as log:
            print(message, file=log)
        report.endings[left[0].ref] = ["failed", message]
    report.save()
    return stuck


def _position(store: Store, ref: str) -> list[str]:
    if store.result(ref).exists():
        return [ref]
    attempt = Attempt.latest(store.work(ref))
    return [f"{ref}/{name}" for name in children(attempt.checkpoints)] if attempt else []
