"""A torch DataLoader as an endless stream of batches that can continue at any one of them."""

import copy
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any
from warnings import catch_warnings

import numpy as np

from hydrarig.engine.disk import Json
from hydrarig.engine.execution.resume.generators import capture_globals, restore_globals
from hydrarig.engine.execution.resume.memory import torch

_OPTIONS = ("num_workers", "collate_fn", "pin_memory", "timeout", "worker_init_fn")
_WORKER_OPTIONS = ("multiprocessing_context", "prefetch_factor", "persistent_workers")
_END = object()


class Batches:
    """Only the position is its state. The loader's sampler and dataset are objects like others."""

    def __init__(self, loader: Any, steps: int) -> None:
        self._loader, self._left = loader, steps
        self._is_stream = isinstance(loader.dataset, torch().utils.data.IterableDataset)
        # Such a dataset can only be read again up to where it was.
        self._replays = self._is_stream and not hasattr(loader.dataset, "state_dict")
        self._epoch, self._taken, self._seed = -1, 0, 0
        self._order: list[Any] = []
        self._start: Json = {}  # the dataset's generators as the epoch began
        self._generators: Json = {}
        self._anchor: tuple[Json | None, int] = None, 0  # a state, and the batches taken by then
        self._stateful: Any = None
        self._iterator: Iterator[Any] = iter(())

    def next(self) -> Any:
        if (batch := self._fetch()) is _END:
            self._begin_epoch()
            if (batch := self._fetch()) is _END:
                raise ValueError("the loader gives no batches")
        self._taken, self._left = self._taken + 1, self._left - 1
        if self._is_stream and self._loader.num_workers:
            self._drop_anchor()
        if type(self._loader).__module__.startswith("accelerate.") and self._loader.device:
            return sys.modules["accelerate.utils"].send_to_device(batch, self._loader.device)
        return batch

    def close(self) -> None:
        self._stateful, self._iterator = None, iter(())

    def state_dict(self) -> Json:
        self._drop_anchor()
        return {
            "position": (self._epoch, self._taken, self._left, self._seed),
            "order": self._order,
            "start": self._start,
            "anchor": self._anchor,
        }

    def load_state_dict(self, state: Json) -> None:
        self._epoch, self._taken, self._left, self._seed = state["position"]
        self._order[:], self._start = state["order"], state["start"]
        self._anchor = workers, taken = state["anchor"]
        self._open(workers)
        for _ in range(self._taken - taken):
            self._fetch()

    def _drop_anchor(self) -> None:
        """Remember this place, if torchdata can return to it."""
        if self._replays:
            return
        state = self._stateful.state_dict()
        workers = state.get("_snapshot", {}).get("_worker_snapshots", {}).values()
        # It would start a worker that has reached its stream's end all over again.
        if not any((worker["fetcher_state"] or {}).get("fetcher_ended") for worker in workers):
            self._anchor = state, self._taken

    def _fetch(self) -> Any:
        with self._own_generators():
            return next(self._iterator, _END)

    def _begin_epoch(self) -> None:
        loader = self._loader
        self._epoch, self._taken = self._epoch + 1, 0
        for part in (loader.sampler, loader.batch_sampler, loader.dataset):
            if hasattr(part, "set_epoch"):
                part.set_epoch(self._epoch)
        # Drawn as a plain pass over the loader would draw them, which gives the same order.
        self._seed = (
            torch().empty((), dtype=torch().int64).random_(generator=loader.generator).item()
        )
        if self._is_stream:
            self._start = _local_state(loader.dataset)
        else:
            sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
            self._order[:] = islice(sampler, self._left)
        self._open(None)
        self._anchor = None, 0
        if self._is_stream and loader.num_workers:
            self._drop_anchor()

    def _open(self, state: Json | None) -> None:
        if self._replays:
            _set_local_state(self._loader.dataset, self._start)
            self._generators = {}
        if self._stateful is None or not self._loader.persistent_workers or self._replays:
            self._stateful = self._build()
        self._stateful.generator.manual_seed(self._seed)
        if state:
            self._stateful.load_state_dict(state)
        with self._own_generators():
            self._iterator = iter(self._stateful)

    def _build(self) -> Any:
        from torchdata.stateful_dataloader import StatefulDataLoader  # needs an extra

        loader, dataset = self._loader, self._loader.dataset
        names = _OPTIONS + _WORKER_OPTIONS * bool(loader.num_workers)
        options = {name: getattr(loader, name) for name in names}
        if loader.num_workers and not self._replays and hasattr(dataset, "__dict__"):
            dataset = _tracked(dataset)
        if self._is_stream:
            options |= {"batch_size": loader.batch_size, "drop_last": loader.drop_last}
        elif loader.batch_sampler is None:
            options |= {"sampler": self._order, "batch_size": None}
        else:
            options["batch_sampler"] = self._order
        with catch_warnings(action="ignore"):  # of torchdata's own use of torch
            return StatefulDataLoader(dataset, generator=torch().Generator(), **options)

    @contextmanager
    def _own_generators(self) -> Iterator[None]:
        """A stream that is read again must draw the same numbers, with no training in between."""
        if not self._replays or self._loader.num_workers:
            yield
            return
        training = capture_globals()
        if self._generators:
            restore_globals(self._generators)
        else:
            random.seed(self._seed)
            np.random.seed(self._seed % 2**32)
            torch().default_generator.manual_seed(self._seed)
        try:
            yield
        finally:
            self._generators = capture_globals()
            restore_globals(training)


def _tracked(dataset: Any) -> Any:
    """torchdata asks a dataset for its state in each worker, but leaves out the generators."""
    tracked = copy.copy(dataset)
    tracked.state_dict = partial(_worker_state, tracked)
    tracked.load_state_dict = partial(_set_worker_state, tracked)
    return tracked


def _worker_state(dataset: Any) -> Json:
    own = getattr(type(dataset), "state_dict", None)
    # In a tuple, which torchdata does not search for differences.
    return {"state": (capture_globals(), _local_state(dataset), own and own(dataset))}


def _set_worker_state(dataset: Any, state: Json) -> None:
    generators, local, own = state["state"]
    restore_globals(generators)
    _set_local_state(dataset, local)
    if own is not None:
        type(dataset).load_state_dict(dataset, own)


def _parts(thing: Any, path: str = "", depth: int = 4) -> Iterator[tuple[str, Any, str, Any]]:
    """The attributes of a dataset, of datasets within it and of their transforms."""
    for name, value in list(getattr(thing, "__dict__", {}).items()):
        yield f"{path}.{name}", thing, name, value
        is_short = isinstance(value, list | tuple) and len(value) <= 32
        for number, inner in enumerate(value if is_short else [value]):
            is_part = hasattr(inner, "__getitem__") or callable(inner)
            if depth and is_part and not isinstance(inner, type | partial):
                yield from _parts(inner, f"{path}.{name}.{number}", depth - 1)


def _local_state(dataset: Any) -> Json:
    """Its numbers and generators, of which each worker has its own."""
    state = {}
    for path, _, _, value in _parts(dataset):
        if type(value) in (int, float, bool):
            state[path] = value
        elif isinstance(value, np.random.Generator):
            state[path] = value.bit_generator.state
        elif isinstance(value, random.Random):
            state[path] = value.getstate()
        elif isinstance(value, np.random.RandomState | torch().Generator):
            state[path] = value.get_state()
    return state


def _set_local_state(dataset: Any, state: Json) -> None:
    for path, owner, name, value in _parts(dataset):
        if path not in state:
            continue
        if isinstance(value, np.random.Generator):
            value.bit_generator.state = state[path]
        elif isinstance(value, random.Random):
            value.setstate(state[path])
        elif hasattr(value, "set_state"):
            value.set_state(state[path])
        else:
            vars(owner)[name] = state[path]
