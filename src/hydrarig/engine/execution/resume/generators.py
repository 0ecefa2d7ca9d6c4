"""Random generators, and the other settings of a process that a step can change."""

import ctypes
import json
import os
import random
import sys
from typing import Any

import numpy as np

from hydrarig.engine.disk import Json
from hydrarig.engine.execution.resume.kind import Bare, Items, Kind
from hydrarig.engine.execution.resume.memory import torch

_NUMBA_BYTES = 2516  # a Mersenne Twister, its spare Gaussian, and whether it has been seeded


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch():
        # Seeding every kind of device takes milliseconds, even in a build that has none.
        is_cpu_only = "+cpu" in torch().__version__
        (torch().default_generator if is_cpu_only else torch()).manual_seed(seed % 2**64)


def global_generators() -> Json:
    """The objects behind `random.random` and the like, which a stage may also hold."""
    found = {"random": random.random.__self__, "numpy.random": np.random.random.__self__}  # type: ignore[attr-defined]
    return found | ({"torch": torch().default_generator} if torch() else {})


def capture_globals() -> Json:
    state: Json = {"python": random.getstate(), "numpy": np.random.get_state(legacy=False)}
    if torch():
        state["torch"] = torch().get_rng_state()
        if torch().cuda.is_initialized():
            state["cuda"] = torch().cuda.get_rng_state_all()
    return state


def restore_globals(state: Json) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    if "torch" in state:
        torch().set_rng_state(state["torch"])
    for device, saved in enumerate(state.get("cuda", [])):
        if device < torch().cuda.device_count():
            torch().cuda.set_rng_state(saved, device)


def _numba_generators() -> list[int]:
    """The addresses of those behind `random` and `np.random` in a kernel, which has its own."""
    helper = sys.modules.get("numba._helperlib")
    return [helper.rnd_get_py_state_ptr(), helper.rnd_get_np_state_ptr()] if helper else []


class Process:
    """The process as an object with a state, from the moment that this is made."""

    def __init__(self) -> None:
        self._environment, self._folder = dict(os.environ), os.getcwd()  # noqa: PTH109

    def state_dict(self) -> Json:
        before, folder = self._environment, os.getcwd()  # noqa: PTH109
        now = dict.fromkeys(before) | dict(os.environ)
        state: Json = {
            "generators": capture_globals(),
            "environment": {name: text for name, text in now.items() if text != before.get(name)},
            "folder": None if folder == self._folder else folder,
        }
        state["numba"] = [ctypes.string_at(place, _NUMBA_BYTES) for place in _numba_generators()]
        if torch():
            state["torch"] = torch().is_grad_enabled(), torch().get_default_dtype()
        return state

    def load_state_dict(self, state: Json) -> None:
        restore_globals(state["generators"])
        for place, saved in zip(_numba_generators(), state["numba"]):
            ctypes.memmove(place, saved, len(saved))
        for name, text in state["environment"].items():
            os.environ.pop(name, None)
            os.environ.update({} if text is None else {name: text})
        os.chdir(state["folder"] or self._folder)
        if "torch" in state:
            torch().set_grad_enabled(state["torch"][0])
            torch().set_default_dtype(state["torch"][1])


def _as_text(state: Any) -> str:
    return json.dumps(state, default=lambda array: array.tolist())


class Python(Kind):
    is_whole = True

    def items(self, thing: Any) -> Items:
        return [random.Random.getstate(thing)]

    def create(self, cls: Any, items: Items) -> Any:
        return random.Random.__new__(cls)

    def refill(self, thing: Any, items: Items) -> None:
        random.Random.setstate(thing, items[0])


class _Generator(Bare):
    is_whole = True


class Bits(_Generator):
    def items(self, thing: Any) -> Items:
        return [_as_text(thing.state), thing.seed_seq]

    def create(self, cls: Any, items: Items) -> Any:
        thing = cls(items[1])
        self.refill(thing, items)
        return thing

    def refill(self, thing: Any, items: Items) -> None:
        thing.state = json.loads(items[0])


class Seeds(Bare):
    def items(self, thing: Any) -> Items:
        return [_as_text(thing.entropy), thing.spawn_key, thing.pool_size, thing.n_children_spawned]

    def create(self, cls: Any, items: Items) -> Any:
        entropy, key, size, spawned = items
        return cls(json.loads(entropy), spawn_key=key, pool_size=size, n_children_spawned=spawned)

    def refill(self, thing: Any, items: Items) -> None:
        thing.spawn(items[3] - thing.n_children_spawned)


class NumPy(Bare):
    def items(self, thing: Any) -> Items:
        return [thing.bit_generator]

    def create(self, cls: Any, items: Items) -> Any:
        return cls(items[0])


class Legacy(_Generator):
    def items(self, thing: Any) -> Items:
        return [_as_text(thing.get_state(legacy=False))]

    def create(self, cls: Any, items: Items) -> Any:
        thing = cls(getattr(np.random, json.loads(items[0])["bit_generator"])())
        self.refill(thing, items)
        return thing

    def refill(self, thing: Any, items: Items) -> None:
        thing.set_state(json.loads(items[0]))


class Torch(_Generator):
    def items(self, thing: Any) -> Items:
        return [thing.device, thing.get_state().numpy().tobytes()]

    def create(self, cls: Any, items: Items) -> Any:
        thing = cls(items[0])
        self.refill(thing, items)
        return thing

    def refill(self, thing: Any, items: Items) -> None:
        thing.set_state(torch().frombuffer(bytearray(items[1]), dtype=torch().uint8))


KINDS: dict[type, Kind] = {
    random.Random: Python(),
    np.random.BitGenerator: Bits(),
    **dict.fromkeys(np.random.BitGenerator.__subclasses__(), Bits()),
    np.random.SeedSequence: Seeds(),
    np.random.Generator: NumPy(),
    np.random.RandomState: Legacy(),
}
