"""The fast-weight carrier of KennyMcSimpson/measurement-scene-state: RGB in, two writable matrices.

Two facts make a whole stream one batched pass, with the result of a frame-by-frame unroll. A
candidate's statistics are running sums. And the fuse increment does not depend on the fast
weights, so that matrix is a prefix sum, while only the last build reads the complete matrix.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hydrarig import ranges
from hydrarig.carrier.base import Carrier
from hydrarig.carrier.convolution import convolve
from hydrarig.carrier.fastweight.encoder import Encoder
from hydrarig.carrier.geometry import EPS, Box, Floats, normalised, project
from hydrarig.carrier.render.volume import Scene
from hydrarig.carrier.schedule import WriteMode
from hydrarig.frames import Frames

FUSE, COMPLETE = 0, 1
# Frames are batched up to this many hidden values, beyond which a batch falls out of cache.
BATCH_VALUES = 2**20


class FastWeightState(NamedTuple):
    box: Box
    sums: Tensor  # [N, 2F]: over the views that see a candidate, features and their squares
    views: Tensor  # [N, 4]: their number, and the sum of their directions
    fast: tuple[Tensor, Tensor]  # [H, E] each


class Lifted(NamedTuple):
    """The M candidates that have support at any of S moments."""

    voxels: Tensor  # [M], flat indices
    stats: Tensor  # [S, M, 2F + 7]
    support: Tensor  # [S, M, 1]


class DirectWriter(nn.Module):
    """D = rate * mean_i(v_i^T a_i) with v = (gate * tanh(target(s))) mix, limited in norm."""

    def __init__(self, stats: int, hidden: int, rate: float, limit: float) -> None:
        super().__init__()
        self.rate, self.limit = rate, limit
        self.target = nn.ModuleList(nn.Linear(stats, hidden) for _ in range(2))
        self.gate = nn.ParameterList(torch.linspace(-0.1, 0.1, hidden) for _ in range(2))
        self.mix = nn.ParameterList(torch.eye(hidden) for _ in range(2))

    def forward(self, site: int, lifted: Lifted, keys: Tensor, writes: Sequence[bool]) -> Tensor:
        """Increments [S, H, E] from keys [S, M, E]; zero at the moments that do not write."""
        values = self.target[site](lifted.stats).tanh() * lifted.support
        scale = self.rate * keys.new_tensor(writes) / lifted.support.sum((1, 2)).clamp_min(1)
        raw = (self.mix[site].T * self.gate[site]) @ (values.mT @ keys) * scale[:, None, None]
        norm = torch.linalg.matrix_norm(raw, keepdim=True)
        return raw * (self.limit / norm.clamp_min(EPS)).clamp_max(1)


@dataclass(kw_only=True, eq=False, repr=False)
class FastWeightCarrier(Carrier):
    """Every frame adds to the lifted statistics; its mode says which matrices it also writes.

    The box is fixed in the coordinates of the first camera, whatever the scene's bounds.
    """

    grid: tuple[int, int, int] = (8, 8, 8)
    low: tuple[float, float, float] = (-6.0, -4.0, 0.05)
    high: tuple[float, float, float] = (6.0, 4.0, 12.05)
    candidates: int = 128
    feature_width: int = 8
    hidden: int = 8
    expansion: int = 16
    samples: int = 16
    write_rate: float = 0.01
    write_limit: float = 0.05

    def __post_init__(self) -> None:
        super().__post_init__()
        ranges.at_least(self, 2, "grid", "samples")
        ranges.at_least(self, 1, "candidates", "feature_width", "hidden", "expansion")
        voxels, count = math.prod(self.grid), self.candidates
        if count > voxels:
            raise ValueError(f"candidates must be at most the grid's {voxels} voxels, got {count}")
        if not all(low < high for low, high in zip(self.low, self.high)):
            raise ValueError(
                f"high must be above low on every axis, got {self.high} and {self.low}"
            )
        ranges.positive(self, "write_rate", "write_limit")

        stats, hidden = 2 * self.feature_width + 7, self.hidden
        self.encoder = Encoder(self.feature_width)
        self.up = nn.ModuleList(nn.Linear(width, self.expansion) for width in (stats, hidden))
        self.down = nn.ModuleList(nn.Linear(self.expansion, hidden) for _ in range(2))
        self.refine = nn.ModuleList(nn.Conv3d(hidden, hidden, 3) for _ in range(2))
        self.head = nn.Linear(hidden, 5)  # logit, colour, log variance
        self.head.bias.data[[0, 4]] = torch.tensor([-2.0, -3.0])
        self.writer = DirectWriter(stats, hidden, self.write_rate, self.write_limit)

        self._low, self._high = np.array([self.low, self.high], np.float32)
        chosen = (
            np.arange(count) * (voxels - 1) // (count - 1) if count > 1 else [(voxels - 1) // 2]
        )
        self._points = Box(self._low, self._high, self.grid).centres()[:, chosen].copy()
        places = 2 * (self._points.T - self._low) / (self._high - self._low) - 1
        self.chosen: Tensor = nn.Buffer(torch.as_tensor(chosen), persistent=False)
        self.places: Tensor = nn.Buffer(torch.from_numpy(places.copy()), persistent=False)

    def blank(self, context: Frames, bounds: Floats | None) -> FastWeightState:
        box = Box(self._low, self._high, self.grid, np.linalg.inv(context.pose[0].astype(float)))
        zeros, count = self.places.new_zeros, self.candidates
        fast = zeros(self.hidden, self.expansion)
        sums = zeros(count, 2 * self.feature_width)
        return FastWeightState(box, sums, zeros(count, 4), (fast, fast))

    def warmup_actions(self, count: int) -> list[WriteMode]:
        return [WriteMode.OFF] * count

    def advance(
        self, state: FastWeightState, frames: Frames, modes: Sequence[WriteMode]
    ) -> FastWeightState:
        writing = [index for index, mode in enumerate(modes) if mode is not WriteMode.OFF]
        # Row s selects the frames up to write s; the last row selects them all.
        upto = np.tri(len(frames))[[*writing, -1]]
        sums, views = self._accumulate(frames, state.box.place(frames.pose), upto)
        sums, views = state.sums + sums, state.views + views
        batch = max(BATCH_VALUES // (math.prod(self.grid) * self.hidden), 1)
        sizes = [len(writing[start : start + batch]) for start in range(0, len(writing), batch)]
        *batches, last = sums.split([*sizes, 1])
        fast = state.fast
        for number, (part, seen) in enumerate(zip(batches, views.split([*sizes, 1]))):
            taken = [modes[index] for index in writing[number * batch : (number + 1) * batch]]
            fast = self._write(fast, self._lift(part, seen), taken)
        return FastWeightState(state.box, last[0], views[-1], fast)

    def build(self, state: FastWeightState) -> Scene:
        return self._build(self._lift(state.sums[None], state.views[None]), [state])[0]

    def paired(self, observed: Frames, bounds: Floats | None) -> list[Scene]:
        """Both contexts in one batch: at the default size, a pass is mostly overhead."""
        states = [self.blank(observed[start:], bounds) for start in range(min(len(observed), 2))]
        pose = np.stack([states[i % 2].box.place(pose) for i, pose in enumerate(observed.pose)])
        halves = np.arange(len(observed)) % 2 == np.arange(len(states))[:, None]
        return self._build(self._lift(*self._accumulate(observed, pose, halves)), states)

    def _build(self, lifted: Lifted, states: Sequence[FastWeightState]) -> list[Scene]:
        fuse, complete = (torch.stack(site) for site in zip(*(state.fast for state in states)))
        volume, second = self._refine(lifted, F.gelu(self.up[FUSE](lifted.stats)), fuse)
        volume = volume.index_add(1, lifted.voxels, self._emit(COMPLETE, lifted, second, complete))
        logit, colour, variance = self.head(volume).mT.unflatten(2, self.grid).split([1, 3, 1], 1)
        fields = zip(logit.squeeze(1), colour.sigmoid(), variance.squeeze(1).clamp(-8, 4))
        return [Scene(*field, state.box, self.samples) for field, state in zip(fields, states)]

    def _accumulate(
        self, frames: Frames, pose: Floats, groups: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """A state's sums and views for each of S groups of frames, which are rows of [S, T]."""
        uv, local = project(frames.lens, pose, self._points)
        last = np.array(frames.rgb.shape[2:0:-1], np.float32)[:, None] - 1
        seen = (local[:, 2] > EPS) & ((uv >= 0) & (uv <= last)).all(1)
        directions = normalised(self._points - pose[:, :3, 3:]) * seen[:, None]
        each = np.concatenate([seen[:, None], directions], 1)
        groups = groups.astype(np.float32)
        views = torch.from_numpy(np.tensordot(groups, each, 1)).to(self.places).mT
        features = self.encoder(frames.rgb, uv, seen)
        terms = torch.cat([features, features * features], -1)
        return torch.tensordot(torch.from_numpy(groups).to(terms), terms, 1), views

    def _lift(self, sums: Tensor, views: Tensor) -> Lifted:
        rows = (views[..., 0] >= 2).any(0).nonzero()[:, 0]
        count, directions = views.index_select(1, rows).split([1, 3], -1)
        share = 1 / count.clamp_min(1)
        mean, square = (sums.index_select(1, rows) * share).chunk(2, -1)
        places = self.places.index_select(0, rows).expand(len(sums), -1, -1)
        stats = torch.cat([mean, square - mean * mean, count, places, directions * share], -1)
        return Lifted(self.chosen[rows], stats, (count >= 2).to(stats))

    def _emit(self, site: int, lifted: Lifted, keys: Tensor, fast: Tensor) -> Tensor:
        layer = cast(nn.Linear, self.down[site])
        return (keys @ (layer.weight + fast).mT + layer.bias) * lifted.support

    def _refine(self, lifted: Lifted, keys: Tensor, fuse: Tensor) -> tuple[Tensor, Tensor]:
        """The refined volume [S, V, H], and the keys [S, M, E] of the complete matrix."""
        rows = self._emit(FUSE, lifted, keys, fuse)
        volume = rows.new_zeros(len(rows), math.prod(self.grid), self.hidden)
        volume = volume.index_copy_(1, lifted.voxels, rows).unflatten(1, self.grid)
        for conv in self.refine:
            volume = F.silu(convolve(volume, cast(nn.Conv3d, conv)))
        volume = volume.flatten(1, 3)
        return volume, F.gelu(self.up[COMPLETE](volume.index_select(1, lifted.voxels)))

    def _write(
        self, fast: tuple[Tensor, Tensor], lifted: Lifted, modes: Sequence[WriteMode]
    ) -> tuple[Tensor, Tensor]:
        fuse, complete = fast
        fuses, completes = [m.fuses for m in modes], [m.completes for m in modes]
        first, earlier = F.gelu(self.up[FUSE](lifted.stats)), fuse
        if any(fuses):
            increments = self.writer(FUSE, lifted, first, fuses)
            running = fuse + increments.cumsum(0)
            earlier, fuse = torch.cat([fuse[None], running[:-1]]), running[-1]
        if any(completes):
            _, second = self._refine(lifted, first, earlier)
            complete = complete + self.writer(COMPLETE, lifted, second, completes).sum(0)
        return fuse, complete
