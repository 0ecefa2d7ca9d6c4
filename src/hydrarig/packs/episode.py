"""One episode, and the named arrays that it is stored as."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np

from hydrarig.frames import Frames
from hydrarig.packs.problems import PackError
from hydrarig.packs.shards import Array, dtype_name

Value = TypeVar("Value")

STEP_AXES = {"actions": 2, "states": 2, "rewards": 1}
FRAME_DTYPES = {
    "rgb": "uint8",
    "depth": "float32",
    "lens": "float32",
    "pose": "float32",
    "ids": "int64",
}


class Lazy(Generic[Value]):
    """A field that may be given a loader. Each access loads afresh, so lists stay small."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type | None = None) -> Value | None:
        held = None if instance is None else vars(instance)[self.name]
        return held() if callable(held) else held

    def __set__(self, instance: object, value: Value | Callable[[], Value] | None) -> None:
        vars(instance)[self.name] = value


@dataclass(frozen=True, eq=False, repr=False)
class Episode:
    """T steps of acting, a survey of the scene, or both.

    A `group`, and each name-and-value pair in `dimensions`, belongs to one split only.
    """

    id: str
    split: str
    group: str
    actions: Array | None = None  # [T, A], float32 or float64
    states: Array | None = None  # [T, S], the state before each action
    rewards: Array | None = None  # [T]
    frames: Lazy[Frames] = Lazy()
    info: dict[str, Any] = field(default_factory=dict)
    videos: Lazy[Mapping[str, Array]] = Lazy()  # camera -> uint8 [T, H, W, 3]
    dimensions: dict[str, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"Episode(id={self.id!r}, split={self.split!r}, group={self.group!r})"

    def arrays(self) -> dict[str, Array]:
        """Checked, contiguous copies of every array, by stored name in order."""
        arrays = {}
        for name in STEP_AXES:
            if (value := getattr(self, name)) is not None:
                value = np.asarray(value)
                dtype = np.float32 if value.dtype == np.float32 else np.float64
                arrays[name] = np.array(value, dtype, order="C")
        if (frames := self.frames) is not None:
            for name, kind in FRAME_DTYPES.items():
                value = np.asarray(getattr(frames, name))
                arrays[f"frames.{name}"] = value.astype(kind, order="C", casting="same_kind")
        for camera, video in (self.videos or {}).items():
            arrays[f"videos.{camera}"] = np.array(video, order="C")
        fault = layout_fault({name: (dtype_name(a.dtype), a.shape) for name, a in arrays.items()})
        if fault := fault or _not_finite(arrays):
            raise PackError(f"episode {self.id}: {fault}")
        return dict(sorted(arrays.items()))


def _not_finite(arrays: Mapping[str, Array]) -> str | None:
    for name, array in arrays.items():
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            place = np.argwhere(~np.isfinite(array))[0].tolist()
            return f"{name}{place} is {array[tuple(place)]}, not a finite number"
    return None


def layout_fault(layout: Mapping[str, tuple[str, tuple[int, ...]]]) -> str | None:
    """Why arrays of these dtypes and shapes do not make an episode, if they do not."""
    if not layout:
        return "holds no arrays"
    steps = {}
    frames = {name[7:]: kind for name, kind in layout.items() if name.startswith("frames.")}
    for name, (dtype, shape) in layout.items():
        if 0 in shape:
            return f"{name} is empty"
        if name in STEP_AXES:
            if len(shape) != STEP_AXES[name] or not dtype.startswith("float"):
                return f"{name} must be floats with {STEP_AXES[name]} axes, got {dtype} {shape}"
            steps[name] = shape[0]
        elif name.startswith("videos."):
            if dtype != "uint8" or shape[3:] != (3,):
                return f"{name} must be uint8 [T, H, W, 3], got {dtype} {shape}"
            steps[name] = shape[0]
        elif not name.startswith("frames."):
            return f"{name} is not an array that episodes have"
    if len(set(steps.values())) > 1:
        return "lengths differ: " + ", ".join(f"{name} {count}" for name, count in steps.items())
    if frames:
        count, height, width = (*frames.get("depth", ("", ()))[1], 0, 0, 0)[:3]
        tails = [(height, width, 3), (height, width), (3, 3), (4, 4), ()]
        wanted = {n: (d, (count, *tail)) for (n, d), tail in zip(FRAME_DTYPES.items(), tails)}
        if frames != wanted:
            return f"frames must be {wanted}, got {frames}"
    return None
