"""Keeps `ctx.work` from outliving what it was made from, as a checkpoint's own record does."""

import sys
from contextlib import suppress

from hydrarig.engine.disk import children, entries, read_cache, remove_tree, write_cache
from hydrarig.engine.execution.observe.observer import Observer
from hydrarig.engine.store.attempt import Attempt


class WorkRecord:
    def __init__(self, attempt: Attempt, observer: Observer) -> None:
        self._work, self._path = attempt.work, attempt.folder / "observed.json"
        self._observer = observer
        self._kept = False

    def check(self) -> None:
        """Empty the folder if anything that the stage had used by its last change has changed."""
        latest = max((status.st_ctime_ns for _, status in entries(self._work)), default=0)
        earlier = read_cache(self._path)
        used = {name: found for name, (found, when) in earlier.items() if when <= latest}
        if latest and not self._observer.adopt(used):
            print(
                "emptying ctx.work: something that the stage had read has changed", file=sys.stderr
            )
            remove_tree(self._work)
            self._work.mkdir()

    def hear_of(self, written: str) -> None:
        if written.startswith(f"{self._work}/"):
            self.keep(is_filled=True)

    def keep(self, *, is_filled: bool = False) -> None:
        if self._observer.has_news or not self._kept:
            with self._observer.paused(), suppress(OSError):
                if is_filled or children(self._work):
                    write_cache(self._path, self._observer.timed())
                    self._kept = True
