"""What a stage sees of the engine."""

import json
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from types import FrameType
from typing import Any, Protocol

from hydrarig.engine.disk import Json
from hydrarig.engine.errors import Stopped
from hydrarig.engine.execution.resume.batches import Batches
from hydrarig.engine.execution.resume.checkpoints import Checkpoints
from hydrarig.engine.execution.resume.frames import Stack
from hydrarig.engine.execution.resume.loop import Loop
from hydrarig.engine.execution.resume.scratch import Activity, activity
from hydrarig.engine.masking import mask
from hydrarig.engine.metrics.pictures import is_picture, save_picture
from hydrarig.engine.store.contents import ELAPSED, METRICS

_PROGRESS_SECONDS = 0.25
# Unsaved work worth a checkpoint at a loop's end, in case what follows the loop is interrupted.
_CLOSING_SECONDS = 10.0
# A short loop that is entered again and again, among many objects, is not worth searching them.
_BRIEF_ROUNDS, _SLOW_SEARCH_SECONDS, _SEARCH_SHARE = 3, 0.05, 0.05


class Loads(Protocol):
    """What a stage has used without declaring it."""

    def seen(self) -> dict[str, str]: ...

    def adopt(self, earlier: dict[str, str]) -> bool: ...


def plain(value: Any) -> Any:
    """A tensor, array or NumPy scalar as numbers."""
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be logged; use numbers, text or lists")


class Context:
    """The first argument of every stage.

    Attributes:
        inputs: The folder of each stage in `needs`, and the path of each entry in `files`.
        out: The folder for the stage's files. It moves into the store when the stage returns.
        key: The stage's key, to name a tracker's run by.
        device: Where torch should compute.
        threads: How many threads the stage may use.
        resources: As declared. They are not in the key, so they must not change the result.
    """

    def __init__(
        self,
        out: Path,
        inputs: dict[str, Path] | None = None,
        *,
        key: str = "",
        work: Path | None = None,
        device: str = "cpu",
        threads: int = 1,
        resources: Json | None = None,
        checkpoints: Path | None = None,
        checkpoint_seconds: float = 30.0,
        loads: Loads | None = None,
        on_progress: Callable[[int, int], None] = lambda step, total: None,
        on_flush: Callable[[Json], None] = lambda latest: None,
        on_notice: Callable[[str], None] = lambda message: None,
        signals_received: Callable[[], int] = lambda: 0,
    ) -> None:
        self.out, self.inputs, self.device, self.threads = out, inputs or {}, device, threads
        self.key, self.resources = key, resources or {}
        if work:
            self.work = work
        self.notes: Json = {}
        self.stopping = False
        self.defers_stops = False  # another trainer is running, and looks at `stopping` itself
        self.resumed_at: list[int] = []
        self.checkpointing_seconds = 0.0
        self._checkpoints = checkpoints and Checkpoints(checkpoints, out=out, work=self.work)
        self.checkpoint_seconds, self._loads, self._on_progress = (
            checkpoint_seconds,
            loads,
            on_progress,
        )
        self._on_flush, self._on_notice = on_flush, on_notice
        self._signals_received, self._first_signal = signals_received, 0
        self._activity = activity() if checkpoints else Activity()
        self._told: set[str] = set()
        self._brief: Counter[Any] = Counter()
        self._began = time.monotonic()
        self._loops = 0
        self._step: int | None = None
        self._encode = json.JSONEncoder(default=plain).encode
        self._records: list[str] = []
        self._times: list[float] = []
        self._flushed = self._shown = self._began
        self.flush()

    @cached_property
    def work(self) -> Path:
        """A folder that survives attempts, for a trainer's checkpoints. No part of the result."""
        self._temporary = tempfile.TemporaryDirectory()  # without the engine, there is one attempt
        return Path(self._temporary.name)

    @property
    def elapsed(self) -> float:
        """Seconds of work so far, with those that a checkpoint carried over."""
        return time.monotonic() - self._began

    def log(self, **values: Any) -> None:
        """Add a line to `metrics.jsonl`. Inside `steps`, the line holds the step too.

        A picture is saved as a file, which the report shows.
        """
        record = values if self._step is None else {"step": self._step, **values}
        for name, value in values.items():
            if type(value) is not float and is_picture(value):
                record[name] = save_picture(value, self.out, name, self._step)
        self._records.append(self._encode(mask(record)))
        now = time.monotonic()
        self._times.append(now - self._began)
        if now - self._flushed > _PROGRESS_SECONDS:
            self.flush()

    def note(self, **facts: Any) -> None:
        """Put in `provenance.json` what differs between executions, such as timings."""
        self.notes.update(json.loads(self._encode(facts)))

    def steps(self, total: int, /, *, ignore: Iterable[str] = (), **objects: Any) -> Iterator[int]:
        """Count from 0 to `total`, continuing from the latest checkpoint if there is one.

        Whatever the loop carries from step to step is found, and saved between steps with the
        files in `out`. `ignore` names variables that change but do not affect the result. An
        object given as a keyword is saved whole, through its `state_dict` if it has one.
        """
        caller = sys._getframe(1)
        return self._count(total, (caller, caller.f_lasti), ignore, objects)

    def batches(
        self, loader: Any, steps: int, /, *, ignore: Iterable[str] = (), **objects: Any
    ) -> Iterator[tuple[int, Any]]:
        """`steps` over a torch DataLoader, across epochs. Yields each step and its batch."""
        caller, batches = sys._getframe(1), Batches(loader, steps)
        objects = {"loader": loader, **objects, "the loader's position": batches}
        return self._paired(self._count(steps, (caller, caller.f_lasti), ignore, objects), batches)

    def progress(self, step: int, total: int) -> None:
        """From another trainer's loop, between its steps: show how far it has come."""
        if time.monotonic() - self._shown > _PROGRESS_SECONDS:
            self._shown = time.monotonic()
            self._on_progress(step, total)
        if not self.stopping:
            self._activity.spawned = self._activity.forked = False

    def request_stop(self, number: int = signal.SIGTERM) -> None:
        """From a signal handler: stop at the next step boundary, or at once outside a loop."""
        repeated, self.stopping = self.stopping, True
        if not repeated:
            self._first_signal = number
            if self._step is None and not self.defers_stops:
                raise Stopped

    def require_undisturbed(self) -> None:
        """Stage code can catch the stop, or take the signal itself, and then do only a part."""
        if self._signals_received() or self.stopping:
            self.stopping = True
            raise Stopped

    def _count(
        self, total: int, made: tuple[FrameType, int], ignore: Iterable[str], objects: Json
    ) -> Iterator[int]:
        if self._step is not None:
            raise RuntimeError("ctx.steps loops cannot be nested; use a plain loop inside")
        if total < 0:
            raise ValueError(f"the number of steps must be at least 0, got {total}")
        self.require_undisturbed()
        self._loops += 1
        stack = Stack(sys._getframe(), made)
        site = total, stack.places
        loop, first = self._begin(total, stack, site, ignore, objects)
        entered = saved = shown = time.monotonic()
        self._on_progress(first, total)
        try:
            for step in range(first, total):
                now = time.monotonic()
                due = (
                    self.checkpoint_seconds
                    if step < total - 1
                    else min(self.checkpoint_seconds, _CLOSING_SECONDS)
                )
                if step > first and (self.stopping or (now - saved >= due and self._is_free())):
                    if self.is_spoiled():
                        break
                    if loop:
                        self.flush()
                        loop.save(step, sys._getframe(), self._facts(), self._tell)
                    saved = time.monotonic()
                    self.checkpointing_seconds += saved - now
                    if self.stopping:
                        break
                if now - shown > _PROGRESS_SECONDS:
                    shown = now
                    self._on_progress(step, total)
                self._step = step
                self._activity.spawned = self._activity.forked = False
                yield step
        finally:
            self._step = None
        self.require_undisturbed()
        self._on_progress(total, total)
        seconds, cost = time.monotonic() - entered, loop.seconds_to_begin if loop else 0
        if seconds >= min(self.checkpoint_seconds, _CLOSING_SECONDS):
            self._brief[site] = 0
        elif cost > max(_SLOW_SEARCH_SECONDS, seconds * _SEARCH_SHARE) and not first:
            self._brief[site] += 1

    def flush(self) -> None:
        """Write out the metric log."""
        with (self.out / METRICS).open("a") as metrics, (self.out / ELAPSED).open("a") as times:
            metrics.write("".join(f"{record}\n" for record in self._records))
            times.write("".join(f"{seconds:.4f}\n" for seconds in self._times))
        latest = json.loads(self._records[-1]) if self._records else {}
        self._records, self._times, self._flushed = [], [], time.monotonic()
        with self._activity.paused():
            self._on_flush(latest)

    def close(self) -> None:
        self.flush()
        if self._checkpoints:
            self._checkpoints.wait()

    def _is_free(self) -> bool:
        return not (self._checkpoints and self._checkpoints.is_writing)

    def is_spoiled(self) -> bool:
        """Whether a stop signal may have changed what the last step did."""
        if self._signals_received() and not self.stopping:  # the stage's own handler took it
            return True
        # The signal reaches the step's child processes too. Forked ones sit out a Ctrl-C.
        is_exposed = self._activity.forked and self._first_signal != signal.SIGINT
        return self.stopping and (self._activity.spawned or is_exposed)

    def _facts(self) -> Json:
        loads = self._loads.seen() if self._loads else {}
        return {"elapsed": self.elapsed, "notes": self.notes, "unforeseen": loads}

    def _tell(self, message: str) -> None:
        if message not in self._told:
            self._told.add(message)
            print(message, file=sys.stderr)
            self._on_notice(message)

    def _begin(
        self, total: int, stack: Stack, site: Any, ignore: Iterable[str], objects: Json
    ) -> tuple[Loop | None, int]:
        """What checkpoints the loop, if anything does, and its first step."""
        self.flush()
        if not self._checkpoints or total < 2:
            return None, 0
        checkpoint = self._checkpoints.latest(
            self._loops, lambda facts: not self._loads or self._loads.adopt(facts["unforeseen"])
        )
        if self._brief[site] >= _BRIEF_ROUNDS and not checkpoint:
            return None, 0
        names = [ignore] if isinstance(ignore, str) else ignore
        loop = Loop(self._loops, self._checkpoints, stack, objects, names, (self.out, self.work))
        self.checkpointing_seconds += loop.seconds_to_begin
        if not checkpoint:
            return loop, 0
        loop.restore(checkpoint)
        self.notes.update(checkpoint.record["facts"]["notes"])
        self._began = time.monotonic() - checkpoint.record["facts"]["elapsed"]
        self.resumed_at.append(checkpoint.step)
        print(f"resumed at step {checkpoint.step}", file=sys.stderr)
        return loop, checkpoint.step

    def _paired(self, steps: Iterator[int], batches: Batches) -> Iterator[tuple[int, Any]]:
        try:
            for step in steps:
                fetched = [(step, batches.next())]
                self._activity.forked = False  # the death of the loader's workers would raise
                yield fetched.pop()
        finally:
            batches.close()
