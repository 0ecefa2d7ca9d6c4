"""What the scene formats share: cutting sequences into surveys, and checking their scale."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np

from hydrarig import ranges
from hydrarig.frames import Frames, SurveyLayout
from hydrarig.packs.episode import Episode
from hydrarig.packs.importers.base import (
    Importer,
    Recording,
    natural,
    need_folder,
    read_text,
    unsplit,
)
from hydrarig.packs.importers.views import View, load_view, rays
from hydrarig.packs.parallel import in_parallel
from hydrarig.packs.problems import PackError
from hydrarig.packs.shards import Array

Intrinsics = tuple[float, ...]


@dataclass(frozen=True)
class Capture:
    """One camera's pass through a scene, in time order."""

    views: list[View]
    name: str = ""
    split: str = "train"
    fps: float | None = None


@dataclass(frozen=True, kw_only=True)
class SceneImporter(Importer):
    layout: SurveyLayout = field(default_factory=SurveyLayout)
    stride: int = 1
    image_size: int | None = 128
    depth_scale: float = 0.001
    pose_scale: float | None = None

    marker: ClassVar[str]  # a pattern for the files that make a folder a sequence
    # The error in the poses' scale above which they are refused. Most formats promise metres.
    scale_slack: ClassVar[float] = 3.0

    def __post_init__(self) -> None:
        super().__post_init__()
        ranges.positive(self, "stride", "image_size", "depth_scale", "pose_scale")

    @abstractmethod
    def captures(self, root: Path, folder: Path) -> list[Capture]: ...

    @contextmanager
    def open(self, path: Path) -> Iterator[Recording]:
        need_folder(path, self.marker)
        root = path.resolve()
        found = [*root.glob(self.marker)] or [*root.glob(f"*/{self.marker}")]
        if not found:
            raise PackError(f"neither {path} nor a folder directly in it holds {self.marker}")
        captures = {
            "/".join([*folder.relative_to(root).parts, *filter(None, [capture.name])]): replace(
                capture, views=capture.views[:: self.stride]
            )
            for folder in sorted({file.parent for file in found}, key=natural)
            for capture in self.captures(root, folder)
        }
        surveys: list[tuple[str, str, Capture, list[View]]] = []
        for name, capture in captures.items():
            if len(capture.views) <= self.layout.queries:
                raise PackError(
                    f"{path / name} has {len(capture.views)} usable frame(s), but a survey needs "
                    f"more than survey.queries={self.layout.queries}"
                )
            if self.pose_scale is None:
                self._check_scale(capture.views)
            cuts = cut(len(capture.views), self.layout, least=2 if len(captures) == 1 else 1)
            for number, rows in enumerate(cuts):
                label = f"{name}/{number}" if name else str(number)
                # Several sequences are split whole; a lone one has to be split by survey.
                group = name if len(captures) > 1 else label
                surveys.append((label, group, capture, [capture.views[row] for row in rows]))

        def load(number: int) -> Episode:
            label, group, _, views = surveys[number]
            frames = self.frames(views, self.image_size)
            info = {"source_frames": [view.name for view in views], "bounds": world_box(frames)}
            return unsplit(label, group, frames=frames, info=info)

        rate = next(iter(captures.values())).fps
        yield Recording(
            groups=[group for _, group, _, _ in surveys],
            load=load,
            fps=rate / self.stride if rate else 1.0,  # nothing that reads scenes needs a rate
            declared=[capture.split for _, _, capture, _ in surveys],
        )

    def frames(self, views: Sequence[View], longest: int | None) -> Frames:
        distinct = {view.colour: view for view in views}
        load = partial(load_view, longest=longest, depth_scale=self.depth_scale)
        loaded = dict(zip(distinct, in_parallel(load, distinct.values())))
        rgb, depth, intrinsics = zip(*(loaded[view.colour] for view in views))
        if odd := [view.colour for view, d in zip(views, depth) if d.shape != depth[0].shape]:
            raise PackError(f"{odd[0]} is not the size of {views[0].colour}")
        pose = np.stack([view.pose for view in views])
        pose[:, :3, 3] *= self.pose_scale or 1
        depths, matrices, poses = (np.array(part, np.float32) for part in (depth, intrinsics, pose))
        return Frames(np.stack(rgb), depths, matrices, poses, np.arange(len(views)))

    def _check_scale(self, views: Sequence[View]) -> None:
        """Refuse poses whose shifts, once rescaled, make the depth maps agree far better."""
        views = [view for view in views if view.depth is not None]
        starts = np.unique(np.linspace(0, max(len(views) - 2, 0), 3).astype(int))
        scales = 2.0 ** (np.arange(-40, 41) / 4)
        agreement = np.zeros(len(scales))
        for start in starts if len(views) > 1 else ():
            # A slow camera moves too little between neighbouring frames to measure the scale.
            later = [views[start + gap] for gap in (1, 4, 16) if start + gap < len(views)]
            frames = self.frames([views[start], *later], 128)
            for other in range(1, len(frames)):
                agreement += _agreeing(frames, other, scales)
        best, stated = agreement.argmax(), len(scales) // 2
        off = max(scales[best], 1 / scales[best])
        if off > self.scale_slack and agreement[best] > 1.6 * agreement[stated] + 0.2:
            raise PackError(
                f"depth and poses are not in the same unit: they agree if poses are scaled by "
                f"about {scales[best]:.2g}. State data.pose_scale (metres per pose unit), "
                f"or correct data.depth_scale (now {self.depth_scale:g} m)"
            )


def cut(count: int, layout: SurveyLayout, least: int) -> list[Array]:
    """Divide `count` frames into runs, each stretched to the layout's length.

    A short run repeats some observed frames. Its queries are always frames not yet shown.
    """
    runs = min(max(math.ceil(count / layout.total), least), count // (layout.queries + 1))
    surveys = []
    for run in np.array_split(np.arange(count), runs):
        observed = len(run) - layout.queries
        spread = np.arange(layout.observed) * observed // layout.observed
        surveys.append(np.concatenate([run[spread], run[observed:]]))
    return surveys


def _points(frames: Frames, number: int) -> Array:
    """[N, 3]: a frame's valid depth in its own camera's coordinates."""
    depth = frames.depth[number]
    directions = rays(frames.lens[number], (depth.shape[1], depth.shape[0]))[depth > 0]
    return directions * (depth[depth > 0] / np.linalg.norm(directions, axis=-1))[:, None]


def _agreeing(frames: Frames, other: int, scales: Array) -> Array:
    """For each scale of the shift, the share of frame 0's points that frame `other` confirms."""
    move = np.linalg.inv(frames.pose[other].astype(float)) @ frames.pose[0]
    points = _points(frames, 0)[::13] @ move[:3, :3].T + scales[:, None, None] * move[:3, 3]
    pixels = points / points[..., 2:].clip(1e-6) @ frames.lens[other].T
    u, v = np.rint(pixels[..., 0]), np.rint(pixels[..., 1])
    height, width = frames.depth[other].shape
    seen = (points[..., 2] > 1e-6) & (u >= 0) & (u < width) & (v >= 0) & (v < height)
    measured = frames.depth[other][(v * seen).astype(int), (u * seen).astype(int)]
    close = np.abs(np.linalg.norm(points, axis=-1) - measured) < 0.0075 * measured
    return (seen & close).sum(1) / max(points.shape[1], 1)


def world_box(frames: Frames) -> list[list[float]]:
    """[low, high] around nearly all surface points; without depth, around the cameras."""
    points = np.concatenate(
        [_points(frames, n) @ pose[:3, :3].T + pose[:3, 3] for n, pose in enumerate(frames.pose)]
    )
    low, high = np.quantile(
        points if len(points) else frames.pose[:, :3, 3], [0.005, 0.995], axis=0
    )
    margin = max(0.02 * (high - low).max(), 0.01)
    return np.round([low - margin, high + margin], 4).tolist()


def check_intrinsics(intrinsics: Intrinsics | None) -> None:
    if intrinsics is not None and (len(intrinsics) != 4 or not min(intrinsics[:2]) > 0):
        raise ValueError(f"intrinsics must be [fx, fy, cx, cy], got {list(intrinsics)}")


def text_rows(path: Path) -> list[tuple[int, list[str]]]:
    """The line number and words of each line that is neither blank nor a # comment."""
    lines = enumerate(read_text(path).splitlines(), 1)
    return [(n, words) for n, line in lines if (words := line.partition("#")[0].split())]


def numbers(path: Path, line: int, words: Sequence[str], count: int) -> list[float]:
    try:
        if len(words) == count:
            return [float(word.rstrip(",")) for word in words]
    except ValueError:
        pass
    raise PackError(
        f"{path}, line {line}: expected {count} number(s) with decimal points, "
        f"separated by spaces, got {' '.join(words)[:80]!r}"
    )
