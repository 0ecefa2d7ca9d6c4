"""Shows what local jobs print, as Hydra's own launcher does."""

import sys
from typing import IO

from hydrarig.engine.execution.outcomes import Outcome
from hydrarig.engine.plan.node import Node
from hydrarig.engine.store.contents import LOG
from hydrarig.engine.store.results import Store
from hydrarig.launch.console import Console


class Echo(Console):
    def __init__(self, store: Store, stream: IO[str]) -> None:
        super().__init__()
        self._store, self._stream = store, stream
        self._logs: dict[str, IO[bytes]] = {}

    def started(self, node: Node) -> None:
        """With no bars, which the jobs' lines would tear."""
        (work := self._store.work(node.ref)).mkdir(parents=True, exist_ok=True)
        self._logs[node.ref] = (work / LOG).open("a+b")  # at its end, after earlier attempts

    def relay(self) -> None:
        """Whole lines only, since several jobs share the stream."""
        for log in self._logs.values():
            news = log.read()
            end = max(news.rfind(b"\n"), news.rfind(b"\r")) + 1
            log.seek(end - len(news), 1)
            self._show(news[:end])

    def finished(self, node: Node, outcome: Outcome) -> None:
        if log := self._logs.pop(node.ref, None):
            with log:
                rest = log.read()
            self._show(rest + b"\n" * (rest[-1:] not in (b"", b"\n")))
        super().finished(node, outcome)

    def _show(self, text: bytes) -> None:
        if text:
            sys.stderr.flush()
            print(text.decode(errors="replace"), end="", file=self._stream, flush=True)
