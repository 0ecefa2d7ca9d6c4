"""What every carrier implements, and the online interface built on it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from hydrarig.carrier.geometry import Box, Floats
from hydrarig.carrier.render.loss import Loss, rendering_loss, target_of
from hydrarig.carrier.render.volume import Measurements, Rays, Scene, render
from hydrarig.carrier.schedule import WriteMode
from hydrarig.carrier.surveys import check_arrays, check_cameras, clean_depth
from hydrarig.frames import Frames


@dataclass(kw_only=True, eq=False, repr=False)
class Carrier(nn.Module, ABC):
    """Turns posed frames into a scene. Its dataclass fields are its config.

    The write rule is the submodule `writer`, which phase A freezes. A state is opaque to
    callers, and is never changed in place.
    """

    reads_depth: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__init__()
        self.writer: nn.Module

    @abstractmethod
    def blank(self, context: Frames, bounds: Floats | None) -> Any:
        """An empty state for a scene. The context may place its box, but is not yet taken in."""

    @abstractmethod
    def warmup_actions(self, count: int) -> list[WriteMode]:
        """The modes under which warm-up frames are taken in, whatever the schedule."""

    @abstractmethod
    def advance(self, state: Any, frames: Frames, modes: Sequence[WriteMode]) -> Any:
        """The state after the frames, each under its mode."""

    @abstractmethod
    def build(self, state: Any) -> Scene: ...

    def unroll(self, observed: Frames, modes: Sequence[WriteMode], bounds: Floats | None) -> Any:
        """The state after a survey whose last `len(modes)` frames are its stream."""
        modes = [*self.warmup_actions(len(observed) - len(modes)), *modes]
        written = max((i for i, m in enumerate(modes) if m is not WriteMode.OFF), default=0)
        return self.advance(self.blank(observed[: written + 1], bounds), observed, modes)

    def paired(self, observed: Frames, bounds: Floats | None) -> list[Scene]:
        """Phase A's scenes: the even frames and the odd frames, each taken in as a warm-up."""
        halves = (observed[start::2] for start in range(min(len(observed), 2)))
        return [self.build(self.unroll(half, (), bounds)) for half in halves]

    def loss(self, scenes: Sequence[Scene], queries: Frames, index: int) -> list[Loss]:
        """Each scene's loss on one of a survey's queries."""
        camera = queries.lens[index], queries.pose[index], queries.depth.shape[1:]
        target = target_of(queries, index)
        return [rendering_loss(scene, Rays.cast(scene.box, *camera), target) for scene in scenes]

    @property
    def scenes_at_once(self) -> int:
        """How many states `features` is best given together."""
        return 1

    def features(self, states: Sequence[Any]) -> Iterator[tuple[Tensor, Box]]:
        """What a policy reads of each state, [C, Z, Y, X]: opaque colour and opacity."""
        for scene in map(self.build, states):
            opacity = scene.opacity()[None]
            yield torch.cat([scene.colour * opacity, opacity]), scene.box

    def config(self) -> dict[str, Any]:
        return {"class": type(self).__name__} | {
            f.name: getattr(self, f.name) for f in fields(self)
        }

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device


class SceneStream:
    """A carrier at work on one scene: feed it frames as they arrive, and render any camera."""

    def __init__(
        self,
        carrier: Carrier,
        frames: Frames,
        bounds: ArrayLike | None = None,
        modes: Sequence[WriteMode] = (),
    ) -> None:
        """`frames` are the warm-up, then one stream frame for each of `modes`.

        `bounds` are the scene's low and high corner; without them, the frames place the box.
        """
        if len(frames) <= len(modes):
            raise ValueError("a scene needs at least one warm-up frame")
        self.carrier = carrier
        corners = None if bounds is None else np.asarray(bounds, np.float32)
        with torch.no_grad():
            self.state = carrier.unroll(_checked(frames), modes, corners)
        self._scene: Scene | None = None

    @torch.no_grad()
    def feed(self, frames: Frames, mode: WriteMode | str = WriteMode.ALL) -> None:
        """Take in one frame, such as `survey[5:6]`, or several under the same mode."""
        modes = [WriteMode.parse(mode)] * len(frames)
        self.state = self.carrier.advance(self.state, _checked(frames), modes)
        self._scene = None

    @torch.no_grad()
    def scene(self) -> Scene:
        if self._scene is None:
            self._scene = self.carrier.build(self.state)
        return self._scene

    def render(self, intrinsics: ArrayLike, pose: ArrayLike, size: tuple[int, int]) -> Measurements:
        """What a camera with an image of (H, W) would measure now."""
        return render(self.scene(), np.asarray(intrinsics, np.float32), np.asarray(pose), size)


def _checked(frames: Frames) -> Frames:
    check_arrays(frames)
    check_cameras(frames)
    return clean_depth(frames)
