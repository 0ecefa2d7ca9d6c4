"""The surveys of one split: checked before any step, then served from a cache of bounded size."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from hydrarig.carrier.geometry import Floats, clip_rays, pixel_rays
from hydrarig.frames import Frames, SurveyLayout

# Real trackers' rotations, printed to a few digits, are orthonormal to about 1e-4.
RIGID_TOLERANCE = 2e-3


class Entry(Protocol):
    """What is read of an episode."""

    @property
    def id(self) -> str: ...
    @property
    def split(self) -> str: ...
    @property
    def frames(self) -> Frames | None: ...


class Survey(NamedTuple):
    id: str
    observed: Frames
    queries: Frames


def check_arrays(frames: Frames) -> None:
    """Refuse frames whose arrays do not fit together: the kernels do not check their indices."""
    rgb = frames.rgb
    if rgb.dtype != np.uint8 or rgb.shape[3:] != (3,):
        raise ValueError(f"rgb must be uint8 [F, H, W, 3], got {rgb.dtype} {rgb.shape}")
    tails = {"depth": rgb.shape[1:3], "lens": (3, 3), "pose": (4, 4), "ids": ()}
    for name, tail in tails.items():
        if (shape := getattr(frames, name).shape) != (len(rgb), *tail):
            raise ValueError(f"{name} must have shape {(len(rgb), *tail)}, got {shape}")


def check_cameras(frames: Frames) -> None:
    """Refuse the first frame whose pose is not rigid or whose intrinsics are not a pinhole's."""
    pose, intrinsics = frames.pose, frames.lens
    turn = np.nan_to_num(pose[:, :3, :3])
    rigid = (
        np.isfinite(pose).all((1, 2))
        & (np.abs(turn @ turn.transpose(0, 2, 1) - np.eye(3)).max((1, 2)) < RIGID_TOLERANCE)
        & (np.linalg.det(turn) > 0)
        & (np.abs(pose[:, 3] - (0, 0, 0, 1)).max(1) < RIGID_TOLERANCE)
    )
    pinhole = (
        np.isfinite(intrinsics).all((1, 2))
        & (np.minimum(intrinsics[:, 0, 0], intrinsics[:, 1, 1]) > 0)
        & (intrinsics[:, [1, 2, 2, 2], [0, 0, 1, 2]] == (0, 0, 0, 1)).all(1)
    )
    for sound, fault in (
        (rigid, "a pose that is not rigid (a rotation and a translation)"),
        (pinhole, "a lens that is not a pinhole matrix with positive focal lengths"),
    ):
        if not sound.all():
            raise ValueError(f"frame {frames.ids[sound.argmin()]} has {fault}")


def clean_depth(frames: Frames) -> Frames:
    """Depth that is not a positive, finite number becomes 0, which means invalid."""
    depth = frames.depth.astype(np.float32, copy=False)
    return replace(frames, depth=np.where((depth > 0) & (depth < np.inf), depth, np.float32(0)))


def check_order(frames: Frames) -> None:
    ids = frames.ids
    if ids[0] < 0:
        raise ValueError(f"frame ids must not be negative, got {ids[0]}")
    for earlier, later in pairwise(ids):
        if later <= earlier:
            fault = "overlap" if np.count_nonzero(ids == later) > 1 else "are unordered"
            raise ValueError(f"frames {fault}: ids must rise, but {later} follows {earlier}")


class Surveys(Sequence[Survey]):
    """With `bounds`, query depth that ends outside them is invalid: it is not part of the scene.
    Queries that see nothing within the bounds are left out, as are surveys with no other.

    The cache keeps the first surveys that fit. Every survey is read once an epoch, so evicting
    would not raise the hit rate.
    """

    def __init__(
        self,
        episodes: Sequence[Entry],
        layout: SurveyLayout,
        *,
        split: str,
        bounds: ArrayLike | None = None,
        observed_depth: bool = False,
        cache_bytes: int = 0,
    ) -> None:
        """`observed_depth` also asks for depth in the frames that a carrier starts from."""
        self._episodes, self.layout, self._observed_depth = episodes, layout, observed_depth
        self.bounds = None if bounds is None else np.asarray(bounds, np.float32)
        self._cache: dict[int, Survey] = {}
        self.cached_bytes = 0
        if not episodes:
            raise ValueError(f"the {split} split has no episodes")
        ids = set()
        self._kept: list[int] = []
        for index, episode in enumerate(episodes):
            try:
                if episode.split != split:
                    raise ValueError(f"it is in the {episode.split} split, not in {split}")
                if episode.id in ids:
                    raise ValueError("its id appears twice")
                survey = self._checked(episode)
            except ValueError as error:
                raise ValueError(f"episode {episode.id}: {error}") from error
            ids.add(episode.id)
            if not len(survey.queries):
                continue
            self._kept.append(index)
            size = sum(array.nbytes for part in survey[1:] for array in vars(part).values())
            if self.cached_bytes + size <= cache_bytes:
                self._cache[index] = survey
                self.cached_bytes += size
        if not self._kept:
            raise ValueError(f"no {split} query sees anything within the bounds {bounds!r}")

    def __len__(self) -> int:
        return len(self._kept)

    def __getitem__(self, index: int) -> Survey:  # type: ignore[override]
        index = self._kept[index]
        if index in self._cache:
            return self._cache[index]
        episode = self._episodes[index]
        frames = episode.frames
        assert frames is not None
        return self._divide(episode.id, clean_depth(frames))

    def _checked(self, episode: Entry) -> Survey:
        frames, layout = episode.frames, self.layout
        if frames is None or len(frames) != layout.total:
            raise ValueError(
                f"it has {len(frames or ())} frames, but survey asks for {layout.warmup} warm-up "
                f"+ {layout.stream} stream + {layout.queries} queries"
            )
        check_arrays(frames)
        check_order(frames)
        check_cameras(frames)
        frames = clean_depth(frames)
        measured, queries = np.split(frames.depth.any((1, 2)), [layout.observed])
        if not queries.all():
            frame = frames.ids[layout.observed + queries.argmin()]
            raise ValueError(f"query frame {frame} has no valid depth")
        if self._observed_depth:
            # The warm-up alone, and each of phase A's contexts, must be able to place a box.
            parts = {
                "warm-up": measured[: layout.warmup],
                "even": measured[::2],
                "odd": measured[1::2],
            }
            for name, part in parts.items():
                if len(part) and not part.any():
                    raise ValueError(
                        f"its {name} frames have no valid depth, which this carrier reads"
                    )
        return self._divide(episode.id, frames)

    def _divide(self, name: str, frames: Frames) -> Survey:
        queries = frames[self.layout.observed :]
        if self.bounds is not None:
            queries = _within(queries, self.bounds)
        return Survey(name, frames[: self.layout.observed], queries)


def _within(frames: Frames, bounds: Floats) -> Frames:
    for depth, intrinsics, pose in zip(frames.depth, frames.lens, frames.pose):
        limits = clip_rays(pose[:3, 3], pixel_rays(intrinsics, pose, depth.shape), *bounds)
        near, far = (limit.reshape(depth.shape) for limit in limits)
        depth *= (depth >= near) & (depth <= far)
    usable = frames.depth.any((1, 2))
    return frames if usable.all() else Frames(*(array[usable] for array in vars(frames).values()))
