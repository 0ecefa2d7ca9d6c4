"""What a stage sees of the engine."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol

from hydrarig.engine import state
from hydrarig.engine.checkpoints import Checkpoints
from hydrarig.engine.disk import Json
from hydrarig.engine.errors import Stopped
from hydrarig.engine.store import ELAPSED, METRICS

_PROGRESS_SECONDS = 0.25
# Unsaved work worth a checkpoint at a loop's end, in case what follows the loop is interrupted.
_CLOSING_SECONDS = 10.0


class Loads(Protocol):
    """The code that a stage has loaded beyond its fingerprint."""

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
        device: Where torch should compute.
        threads: How many threads the stage may use.
    """

    def __init__(
        self,
        out: Path,
        inputs: dict[str, Path] | None = None,
        *,
        device: str = "cpu",
        threads: int = 1,
        checkpoints: Path | None = None,
        checkpoint_seconds: float = 30.0,
        loads: Loads | None = None,
        on_progress: Callable[[int, int], None] = lambda step, total: None,
        on_flush: Callable[[], None] = lambda: None,
    ) -> None:
        self.out, self.inputs, self.device, self.threads = out, inputs or {}, device, threads
        self.notes: Json = {}
        self.resumed_at: list[int] = []
        self.checkpointing_seconds = 0.0
        self._checkpoints = Checkpoints(checkpoints, out) if checkpoints else None
        self._interval, self._loads, self._on_progress = checkpoint_seconds, loads, on_progress
        self._on_flush = on_flush
        self._began = time.monotonic()
        self._loops = 0
        self._step: int | None = None
        self._stopping = False
        self._encode = json.JSONEncoder(default=plain).encode
        self._records: list[str] = []
        self._times: list[float] = []
        self._flushed = self._began
        self.flush()

    @property
    def elapsed(self) -> float:
        """Seconds of work so far, with those that a checkpoint carried over."""
        return time.monotonic() - self._began

    def log(self, **values: Any) -> None:
        """Add a line to `metrics.jsonl`. Inside `steps`, the line holds the step too."""
        record = values if self._step is None else {"step": self._step, **values}
        self._records.append(self._encode(record))
        now = time.monotonic()
        self._times.append(now - self._began)
        if now - self._flushed > _PROGRESS_SECONDS:
            self.flush()

    def note(self, **facts: Any) -> None:
        """Put in `provenance.json` what differs between executions, such as timings."""
        self.notes.update(json.loads(self._encode(facts)))

    def steps(self, total: int, /, **objects: Any) -> Iterator[int]:
        """Count from 0 to `total`, continuing from the latest checkpoint if there is one.

        Each keyword names something that carries from step to step: an object with `state_dict`
        and `load_state_dict`, a random generator, or a dict or list of values. These, the global
        generators, the metric log and the files in `out` are saved together between steps. The
        last step always runs, so variables set in the loop's body exist after it.
        """
        if self._step is not None:
            raise RuntimeError("ctx.steps loops cannot be nested; use a plain loop inside")
        if total < 0:
            raise ValueError(f"the number of steps must be at least 0, got {total}")
        objects = {name: thing for name, thing in objects.items() if thing is not None}
        for name, thing in objects.items():
            state.require_stateful(name, thing)
        self._loops += 1
        loop = self._loops
        first = self._resume(loop, objects)
        saved = shown = time.monotonic()
        self._on_progress(first, total)
        try:
            for step in range(first, total):
                now = time.monotonic()
                due = self._interval if step < total - 1 else min(self._interval, _CLOSING_SECONDS)
                if step > first and (self._stopping or now - saved >= due):
                    self._save(loop, step, objects)
                    saved = time.monotonic()
                    self.checkpointing_seconds += saved - now
                    if self._stopping:
                        break
                if now - shown > _PROGRESS_SECONDS:
                    shown = now
                    self._on_progress(step, total)
                self._step = step
                yield step
        finally:
            self._step = None
        if self._stopping:
            raise Stopped
        self._on_progress(total, total)

    def request_stop(self) -> None:
        """From a signal handler: stop at the next step boundary, or at once outside a loop."""
        repeated, self._stopping = self._stopping, True
        if self._step is None and not repeated:
            raise Stopped

    def flush(self) -> None:
        """Write out the metric log."""
        with (self.out / METRICS).open("a") as metrics, (self.out / ELAPSED).open("a") as times:
            metrics.write("".join(f"{record}\n" for record in self._records))
            times.write("".join(f"{seconds:.4f}\n" for seconds in self._times))
        self._records, self._times, self._flushed = [], [], time.monotonic()
        self._on_flush()

    def close(self) -> None:
        self.flush()
        if self._checkpoints:
            self._checkpoints.wait()

    def _save(self, loop: int, step: int, objects: Json) -> None:
        if not self._checkpoints:
            return
        self.flush()
        saved = {
            "objects": {name: state.capture(thing) for name, thing in objects.items()},
            "generators": state.capture_globals(),
        }
        loads = self._loads.seen() if self._loads else {}
        facts = {"elapsed": self.elapsed, "notes": self.notes, "unforeseen": loads}
        try:
            self._checkpoints.save(loop, step, saved, facts)
        except OSError as error:
            if not self.out.exists():  # another process has taken the stage over
                raise
            # The disk may have room again by the next one, and earlier checkpoints are intact.
            print(f"no checkpoint at step {step}: {error}", file=sys.stderr)

    def _resume(self, loop: int, objects: Json) -> int:
        self.flush()
        checkpoint = self._checkpoints and self._checkpoints.restore(
            loop, lambda facts: not self._loads or self._loads.adopt(facts["unforeseen"])
        )
        if not checkpoint:
            return 0
        for name, thing in objects.items():
            state.restore(thing, checkpoint.state["objects"][name])
        state.restore_globals(checkpoint.state["generators"])
        self.notes.update(checkpoint.facts["notes"])
        self._began = time.monotonic() - checkpoint.facts["elapsed"]
        self.resumed_at.append(checkpoint.step)
        print(f"resumed at step {checkpoint.step}", file=sys.stderr)
        return checkpoint.step
