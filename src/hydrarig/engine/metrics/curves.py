"""A stage's metric log as curves."""

import json
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hydrarig.engine.disk import Json

_BLOCK_BYTES = 1 << 20
_LARGEST = 1e300  # leaves room to add and subtract


class Curve(NamedTuple):
    steps: "array[float]"
    values: "array[float]"


class LogReader:
    """Reads the numbers of a log that may still be growing, each once."""

    def __init__(self, path: Path) -> None:
        self.path, self._offset = path, 0
        self._last: dict[str, float] = {}
        self._shift: dict[str, float] = {}

    def read(self) -> Iterator[tuple[str, float, float]]:
        """Name, step and value. Where a later loop logs a name again, its steps count on."""
        last, shift = self._last, self._shift
        for record in self._records():
            step = record.pop("step", None)
            timed = type(step) in (int, float) and abs(step) < _LARGEST
            for name, value in _numbers(record):
                before = last.get(name, -1)
                at = step + shift.get(name, 0) if timed else before + 1
                if at < before and name in last:
                    at = before + 1
                    shift[name] = at - step
                last[name] = at
                yield name, at, value

    def _records(self) -> Iterator[Json]:
        with self.path.open("rb") as log:
            log.seek(self._offset)
            while lines := log.readlines(_BLOCK_BYTES):
                whole = lines if lines[-1].endswith(b"\n") else lines[:-1]
                self._offset += sum(map(len, whole))
                yield from json.loads(b"[%b]" % b",".join(whole))
                if whole is not lines:  # the rest is still being written
                    return


def _numbers(record: Json) -> list[tuple[str, float]]:
    found = []
    for name, value in record.items():
        if isinstance(value, int | float):
            found.append((name, value))
        elif isinstance(value, dict):
            found += [(f"{name}/{inner}", number) for inner, number in _numbers(value)]
    return found


def read_curves(path: Path) -> dict[str, Curve]:
    """The finite values of each logged name."""
    curves: dict[str, Curve] = {}
    for name, step, value in LogReader(path).read():
        if abs(value) < _LARGEST:
            if not (curve := curves.get(name)):
                curve = curves[name] = Curve(array("d"), array("d"))
            curve.steps.append(step)
            curve.values.append(value)
    return curves


def stretches(curve: Curve, count: int) -> list[tuple[float, float, float, float]]:
    """The mean step, and the mean, least and greatest value, of up to `count` stretches."""
    length = len(curve.steps)
    count = min(count, length)
    found = []
    for number in range(count):
        part = slice(number * length // count, (number + 1) * length // count)
        steps, values = curve.steps[part], curve.values[part]
        found.append((sum(steps) / len(steps), sum(values) / len(values), min(values), max(values)))
    return found
