"""Other libraries' objects with state in C that are common enough in loops to restore."""

import sys
from typing import Any

import numpy as np

from hydrarig.engine.execution.resume.blobs import Blob
from hydrarig.engine.execution.resume.kind import Bare, Items, Kind
from hydrarig.engine.execution.resume.memory import Content


def _content(data: bytes) -> Content:
    return Content(np.frombuffer(data, np.uint8))


class Simulation(Bare):
    """MuJoCo's MjData, in MuJoCo's own binary form."""

    def items(self, thing: Any) -> Items:
        return [_content(thing.__getstate__())]

    def can_create(self, thing: Any) -> bool:
        return False  # it would come with a model of its own

    def refill(self, thing: Any, items: Items) -> None:
        if isinstance(items[0], Blob):
            cls: Any = type(thing)
            saved = cls.__new__(cls)
            saved.__setstate__(items[0].read())
            sys.modules["mujoco"].mj_copyData(thing, thing.model, saved)


class Picture(Bare):
    """A Pillow image in memory, such as the frames of a film that a loop collects."""

    def items(self, thing: Any) -> Items:
        palette = tuple(thing.getpalette() or ())
        return [thing.mode, thing.size, palette, _content(thing.tobytes())]

    def can_create(self, thing: Any) -> bool:
        return not thing.info

    def create(self, cls: Any, items: Items) -> Any:
        thing = sys.modules["PIL.Image"].new(*items[:2])
        self.refill(thing, items)
        return thing

    def refill(self, thing: Any, items: Items) -> None:
        if (thing.mode, thing.size) != tuple(items[:2]):
            raise ValueError("an image has changed its size in place")
        if isinstance(items[3], Blob):
            thing.paste(sys.modules["PIL.Image"].frombytes(*items[:2], items[3].read()))
        if items[2]:
            thing.putpalette(items[2])


BY_NAME: dict[str, Kind] = {"mujoco._structs.MjData": Simulation(), "PIL.Image.Image": Picture()}
