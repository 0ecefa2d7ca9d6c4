"""Runs a graph of nodes on this machine, each once, alongside any other launch."""

import os
import signal
import time
from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydrarig.cores import available_cores
from hydrarig.engine.disk import Json
from hydrarig.engine.environment import CHECKED
from hydrarig.engine.errors import UserError
from hydrarig.engine.execution.outcomes import Observer, Outcome, reusable
from hydrarig.engine.execution.placement import Placement, available_gpus, git_state
from hydrarig.engine.execution.pool import Pool, warm_modules
from hydrarig.engine.execution.reuse import Reuse
from hydrarig.engine.metrics.trackers import Mirror
from hydrarig.engine.plan.node import Node
from hydrarig.engine.store.attempt import Attempt, record_failure
from hydrarig.engine.store.results import Damaged, Store

if TYPE_CHECKING:
    from hydrarig.engine.store.lease import Lease

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 30.0  # for a worker to reach a step boundary and checkpoint


@dataclass
class _Running:
    node: Node
    threads: int
    gpu: str | None
    report: Json
    kill_at: float | None = None


class Scheduler:
    """Add nodes at any time, parents first, and call `poll` until nothing is `busy`.

    A parent that was never added must be in the store already.
    """

    def __init__(
        self,
        store: Store,
        placement: Placement,
        observer: Observer,
        *,
        grace_seconds: float = _GRACE_SECONDS,
        pool: Pool | None = None,
    ) -> None:
        self.outcomes: dict[str, Outcome] = {}
        self.stopping = False
        self._store, self._placement, self._observer = store, placement, observer
        self._nodes: dict[str, Node] = {}
        self._children: dict[str, list[Node]] = defaultdict(list)
        self._unblocked: deque[Node] = deque()
        self._ready: dict[str, Node] = {}
        self._running: dict[str, _Running] = {}
        self._leases: dict[str, Lease] = {}
        self._warm: dict[str, list[str]] = {}
        self._grace_seconds = grace_seconds
        self._pool = pool or Pool(with_terminal=placement.debug)
        self._mirror = None
        if placement.tracker:
            self._mirror = Mirror(
                placement.tracker, store, Path(placement.cwd).name, observer.notice
            )
        self._cores = available_cores()

    def __enter__(self) -> "Scheduler":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()
        if self._mirror:
            self._mirror.close()
        for ref in list(self._leases):
            self._release(ref)

    @property
    def busy(self) -> bool:
        return bool(self._running or (self._ready and not self.stopping))

    def add(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node.ref not in self._nodes:
                self._nodes[node.ref] = node
                for parent in node.parents:
                    self._children[parent].append(node)
                self._consider(node)

    def run(self) -> dict[str, Outcome]:
        while self.busy:
            self.poll()
        return self.outcomes

    def poll(self) -> None:
        """Start what can start, and wait a moment for news."""
        for node in list(self._ready.values()):
            if self.stopping or not self._has_room(1):
                break
            self._try_start(node)
        if self.busy:
            for event in self._pool.events(_POLL_SECONDS):
                self._handle(event)
        if self._mirror:
            self._mirror.follow()
        for ref, running in self._running.items():
            if self.stopping or self._leases[ref].compromise:
                self._interrupt(running)
            if running.kill_at and time.monotonic() > running.kill_at:
                self._pool.signal(ref, signal.SIGKILL)

    def stop(self) -> None:
        """Have running stages checkpoint and leave. Safe to call from a signal handler."""
        self.stopping = True

    def kill(self) -> None:
        self.stopping = True
        for ref in list(self._running):
            self._pool.signal(ref, signal.SIGKILL)

    def cancel(self, ref: str) -> None:
        """Skip one node and its dependants. Its checkpoints stay."""
        if ref in self._running:
            self._running[ref].report["cancelled"] = True
            self._interrupt(self._running[ref])
        elif ref not in self.outcomes:
            self._finish(self._nodes[ref], Outcome("skipped"))

    def preflight(
        self, checks: list[tuple[Node, Json]], *, warm: bool = True
    ) -> tuple[int, str | None, str] | None:
        """Run `worker.preflight` in a worker, before any stage has started."""
        nodes = [node for node, _ in checks]
        request = self._request(nodes) | {"checks": [check for _, check in checks]}
        request["sources"] = sorted({node.source for node in nodes})
        if not warm:  # no stage will follow here
            request["preload"] = []
        self._pool.start("checks", self._threads(nodes[0]), request)
        report: Json = {}
        while "exit" not in report:
            for event in self._pool.events(_POLL_SECONDS):
                report |= event
        return report.get("refusal")

    @cached_property
    def _gpus(self) -> list[str]:
        return available_gpus()

    @cached_property
    def _git(self) -> Json | None:
        return git_state(self._placement.cwd)

    def _consider(self, node: Node) -> None:
        """Settle the node, or queue it, if its parents' outcomes allow."""
        parents = [self.outcomes.get(ref) for ref in node.parents if ref in self._nodes]
        if node.ref in self.outcomes:
            return
        if any(parent and not parent.provenance for parent in parents):
            self._finish(node, Outcome("skipped"))
        elif all(parents):
            with suppress(Damaged):  # dealt with under the lease
                if self._reuse(node):
                    return
            self._ready[node.ref] = node

    def _reuse(self, node: Node) -> bool:
        reuse = Reuse(self._store, node, self._placement)
        if record := reusable(self._store, node, self.outcomes):
            try:
                if node.is_new:
                    reuse.require_current(record)
            except UserError as error:
                self._finish(node, Outcome("failed", error=str(error)))
                return True
        if record := record or reuse.take_equivalent():
            self._finish(node, Outcome("cached", record))
        return bool(record)

    def _threads(self, node: Node) -> int:
        return self._placement.threads or min(node.resources.get("cpus") or 1, self._cores)

    def _has_room(self, threads: int) -> bool:
        if self._placement.debug:
            return not self._running
        if self._placement.workers:
            return len(self._running) < self._placement.workers
        if self._placement.device != "cpu" and 0 < len(self._gpus) <= len(self._running):
            return False
        used = sum(running.threads for running in self._running.values())
        return not used or used + threads <= self._cores

    def _try_start(self, node: Node) -> None:
        try:
            if self._has_room(self._threads(node)) and self._claim(node):
                self._start(node)
        except (OSError, UserError) as error:
            self._fail(node, str(error))

    def _claim(self, node: Node) -> bool:
        """True if the node is now this launch's to compute."""
        known = node.ref in self._leases
        if not known:
            self._store.work(node.ref).parent.mkdir(parents=True, exist_ok=True)
            # Kept between tries: it has to watch a silent holder for a while to take over.
            self._leases[node.ref] = self._store.lease(node.ref)
        try:
            self._leases[node.ref].acquire()
        except TimeoutError:
            if not known:
                self._observer.notice(f"{node.label} is running in another launch; waiting for it")
            return False
        try:
            if self._reuse(node):
                return False
        except Damaged as damage:
            if node.pinned:
                raise UserError(f"use.{node.name} is damaged: {damage}") from damage
            aside = self._store.set_aside(node.ref)
            self._observer.notice(f"{node.label} is damaged: {damage}. Set aside in {aside}")
        if node.pinned:
            raise UserError(f"use.{node.name} is no longer in the store")
        return True

    def _start(self, node: Node) -> None:
        placement, work = self._placement, self._store.work(node.ref)
        Reuse(self._store, node, placement).take_interrupted()
        earlier = Attempt.latest(work)
        binding = earlier.binding_placement() if earlier else {}
        device = binding.get("device", placement.device)
        if device.partition(":")[0] != placement.device.partition(":")[0]:
            raise UserError(
                f"its checkpoint was made with device={device}, and cannot continue exactly with "
                f"device={placement.device}. Use device={device}, or delete {work} to start again"
            )
        threads = binding.get("threads") or self._threads(node)
        request = self._request([node]) | {"node": vars(node)}
        request["job"] = {
            "device": placement.device,
            "threads": threads,
            "checkpoint_seconds": placement.checkpoint_seconds,
            "tensorboard": placement.tensorboard,
            "debug": placement.debug,
            "git": self._git,
        }
        gpu = None
        if self._gpus and ":" not in placement.device and (node.resources.get("gpus") or 1) == 1:
            taken = [running.gpu for running in self._running.values()]
            gpu = request["environment"]["CUDA_VISIBLE_DEVICES"] = min(self._gpus, key=taken.count)
        del self._ready[node.ref]
        self._running[node.ref] = _Running(node, threads, gpu, {})
        self._pool.start(node.ref, threads, request)
        if not placement.debug:  # a progress bar would draw over the debugger
            self._observer.started(node)
        if self._mirror:
            self._mirror.start(node.ref, node.force or "", node.params)

    def _request(self, nodes: list[Node]) -> Json:
        for source in {node.source for node in nodes} - self._warm.keys():
            self._warm[source] = warm_modules(self._store.thaw(source))
        return {
            "store": str(self._store.root),
            "cwd": self._placement.cwd,
            "path": self._placement.path,
            "environment": {k: v for k, v in os.environ.items() if k.startswith(CHECKED)},
            "preload": sorted({name for node in nodes for name in self._warm[node.source]}),
        }

    def _interrupt(self, running: _Running) -> None:
        if running.kill_at is None:
            running.kill_at = time.monotonic() + self._grace_seconds
            self._pool.signal(running.node.ref, signal.SIGTERM)

    def _handle(self, event: Json) -> None:
        if not (running := self._running.get(event["name"])):
            return
        node, report = running.node, running.report
        report |= event
        if "values" in event:
            self._observer.logged(node, event["values"])
        if "progress" in event and not self._placement.debug:
            self._observer.progressed(node, *event["progress"])
        if "notice" in event:
            self._observer.notice(f"{node.label} {event['notice']}")
        if "exit" not in event:
            return
        del self._running[node.ref]
        state = report.get("state")
        if (record := self._store.readable(node.ref)) and node.is_met_by(record):
            published: Any = state if state in ("ran", "resumed") else "cached" if state else "ran"
            for line in record.get("notices", []):
                self._observer.notice(line)
            self._finish(node, Outcome(published, record))
        elif self._leases[node.ref].compromise or (state == "again" and not self.stopping):
            # Taken over while this launch was paused, or its checkpoint was of no use.
            self._release(node.ref)
            self._ready[node.ref] = node
        elif state != "failed" and (self.stopping or report.get("cancelled")):
            self._finish(node, Outcome("skipped"))
        elif state == "failed":
            self._fail(node, report["error"])
        else:
            message = "stopped by a signal" if state else _describe_exit(event["exit"])
            self._fail(node, message, in_log=True)

    def _fail(self, node: Node, message: str, *, in_log: bool = False) -> None:
        record_failure(self._store.work(node.ref), message, in_log=in_log)
        self.stopping |= self._placement.fail_fast
        self._finish(node, Outcome("failed", error=message))

    def _finish(self, node: Node, outcome: Outcome) -> None:
        self._ready.pop(node.ref, None)
        self._release(node.ref)
        self.outcomes[node.ref] = outcome
        self._observer.finished(node, outcome)
        if self._mirror:
            metrics = outcome.provenance["metrics"] if outcome.provenance else None
            self._mirror.finish(node.ref, metrics, bool(outcome.error))
        # Without recursion, since a chain of stages may be thousands long.
        is_outermost = not self._unblocked
        self._unblocked += self._children[node.ref]
        while is_outermost and self._unblocked:
            self._consider(self._unblocked[0])
            self._unblocked.popleft()

    def _release(self, ref: str) -> None:
        if lease := self._leases.pop(ref, None):
            lease.release()


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"its process exited with status {status} before the stage returned"
    hint = " (out of memory?)" if -status == signal.SIGKILL else ""
    return f"killed by {signal.Signals(-status).name}{hint}"
