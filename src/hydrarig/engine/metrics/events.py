"""A copy of a stage's metric log that TensorBoard can read."""

import sys
import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from hydrarig.engine.disk import token
from hydrarig.engine.metrics.curves import LogReader

_PREFIX = "events.out.tfevents"


class EventFile:
    """Replaces the folder's earlier events, so that a resumed stage shows each step once."""

    def __init__(self, log: Path, folder: Path) -> None:
        self._reader = LogReader(log)
        self._path = folder / f"{_PREFIX}.{time.time():.0f}.{token()}"
        self._failed = False

    def write(self) -> None:
        """Add what has been logged since the last call."""
        events = []
        for name, step, value in self._reader.read():
            events.append(Event(wall_time=time.time(), step=int(step)))
            events[-1].summary.value.add(tag=name, simple_value=value)
        if events and not self._path.exists():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            for earlier in self._path.parent.glob(f"{_PREFIX}.*"):
                earlier.unlink()
            events.insert(0, Event(wall_time=time.time(), file_version="brain.Event:2"))
        if events:
            with self._path.open("ab") as file:
                writer = RecordWriter(file)
                for event in events:
                    writer.write(event.SerializeToString())

    def follow(self) -> None:
        """As `write`, for a running stage, which a failure here must not end."""
        if not self._failed:
            try:
                self.write()
            except Exception as error:
                self._failed = True
                print(f"no more TensorBoard events: {error!r}", file=sys.stderr)
