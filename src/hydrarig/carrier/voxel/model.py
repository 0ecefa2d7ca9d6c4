"""The voxel carrier: per-voxel memory of RGB-D evidence, a gate that forgets, and a 3D U-Net."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hydrarig import ranges
from hydrarig.carrier.base import Carrier
from hydrarig.carrier.convolution import convolve
from hydrarig.carrier.geometry import Box, Floats, fit_bounds
from hydrarig.carrier.render.loss import Loss, rendering_loss, target_of
from hydrarig.carrier.render.volume import Rays, Scene
from hydrarig.carrier.schedule import WriteMode
from hydrarig.carrier.voxel import gate
from hydrarig.carrier.voxel.evidence import CHANNELS, COLOUR, DISTANCE, SURFACE, WEIGHT, measure
from hydrarig.carrier.voxel.layers import Block, fold, pool, unfold
from hydrarig.frames import Frames

CELL = 4  # voxels along a side of the network's coarsest cell
CODE = 8  # channels of a cell's completion
MAX_VOXELS = 256**3
# The density logit is SHARPNESS * (LEAD - distance) / voxel size. A ray travels a little way into
# a surface before it is stopped, so density starts LEAD ahead of it.
SHARPNESS, LEAD = 40.0, 0.11
HIDDEN_WEIGHT = 0.1
VOXELS_AT_ONCE = 2**17
Grid = tuple[int, int, int]


class Memory(NamedTuple):
    values: Tensor  # [5, V]: distance, surface and colour, as in a frame's evidence
    weight: Tensor  # [V]


class VoxelState(NamedTuple):
    box: Box
    memory: Memory
    completion: Tensor  # [Z / 4, Y / 4, X / 4, CODE]
    cache: tuple[Tensor, ...]  # evidence of the latest frames that were shown but not fused


class GatedWriter(nn.Module):
    """Running averages whose past is discounted by learned gates."""

    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Linear(8, 8, bias=False)
        self.out = nn.Parameter(torch.zeros(8))
        # Before training: trust the past, unless distance or colour contradicts it.
        self.direct = nn.Parameter(torch.tensor([5.0, 3.0, 0, 0, 0, 0, 0, -2.5]))
        self.renew = nn.Linear(2 * CODE, CODE)

    def fuse(self, memory: Memory, evidence: Tensor) -> Memory:
        """w <- w (1 - e g) + e and x <- x + (e / w) (new - x), for evidence weight e and gate g."""
        rule = self.hidden.weight, self.out, self.direct[None]
        learning = torch.is_grad_enabled() and any(t.requires_grad for t in (*rule, *memory))
        if evidence.is_cpu and self.out.dtype == torch.float32 and not learning:
            given = [tensor.detach().numpy() for tensor in (*memory, evidence, *rule)]
            given[3:] = [torch.from_numpy(gate.logits(*given)).sigmoid_().numpy()]
            return Memory(*map(torch.from_numpy, gate.blend(*given)))
        change, new_weight = evidence[:WEIGHT] - memory.values, evidence[WEIGHT]
        with torch.no_grad():
            size = change.abs()
            conflict = size[DISTANCE], size[COLOUR].sum(0), size[SURFACE]
            context = evidence[DISTANCE], memory.values[DISTANCE], new_weight, _known(memory.weight)
            inputs = torch.stack([*conflict, *context, torch.ones_like(new_weight)])
        hidden = (self.hidden.weight @ inputs).relu_()
        forget = torch.addmm(self.direct[None] @ inputs, self.out[None], hidden)[0].sigmoid()
        weight = memory.weight + new_weight * (1 - memory.weight * forget)
        values = torch.addcmul(memory.values, new_weight / (weight + 1e-6), change)
        return Memory(values, weight)

    def complete(self, held: Tensor, code: Tensor) -> Tensor:
        return torch.lerp(held, code, self.renew(torch.cat([held, code], -1)).sigmoid())


class Completer(nn.Module):
    """A two-level U-Net. Its coarse level reads the completion that COMPLETE writes."""

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.sketch_in = nn.Linear(CHANNELS, 2 * CODE)
        self.sketch_out = nn.Conv3d(2 * CODE, CODE, 3)
        self.enter = nn.Linear(8 * CHANNELS + 3, width)
        self.encoder = Block(width)
        self.down = nn.Linear(8 * width + CODE, 2 * width)
        self.middle = nn.Sequential(*(Block(2 * width) for _ in range(blocks)))
        self.up = nn.Linear(2 * width, 8 * width)
        self.decoder = nn.Sequential(*(Block(width) for _ in range(blocks)))
        self.head = nn.Linear(width, 8 * 5)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def sketch(self, memories: Sequence[Memory], grid: Grid) -> Tensor:
        """A coarse code of each memory's cells and their surroundings, [T, Z/4, Y/4, X/4, CODE]."""
        cells = torch.cat([pool(part, CELL) for part in _inputs(memories, grid)], 1)
        return convolve(F.silu(self.sketch_in(cells.movedim(1, -1))), self.sketch_out)

    def forward(self, memories: Sequence[Memory], completions: Tensor, grid: Grid) -> Tensor:
        """Each voxel's guessed distance, log confidence and colour logits, [B, 5, V]."""
        cells = fold(torch.cat(_inputs(memories, grid), 1).movedim(1, -1), 2)
        axes = (torch.linspace(-1, 1, side, device=cells.device) for side in cells.shape[1:4])
        places = torch.stack(torch.meshgrid(*axes, indexing="ij"), -1).expand(*cells.shape[:4], 3)
        fine = self.encoder(self.enter(torch.cat([cells, places], -1)))
        coarse = self.middle(self.down(torch.cat([fold(fine, 2), completions], -1)))
        fine = self.decoder(fine + unfold(self.up(coarse), 2))
        return unfold(self.head(fine), 2).flatten(1, 3).mT.contiguous()


def _inputs(memories: Sequence[Memory], grid: Grid) -> tuple[Tensor, Tensor]:
    """Values [B, 5, Z, Y, X], and how well each is known, [B, 1, Z, Y, X]."""
    values, weight = (torch.stack(part).unflatten(-1, grid) for part in zip(*memories))
    return values, _known(weight)[:, None]


def _known(weight: Tensor) -> Tensor:
    return weight / (0.5 + weight)


@dataclass(kw_only=True, eq=False, repr=False)
class VoxelCarrier(Carrier):
    """FUSE writes a frame's evidence, COMPLETE the network's completion; OFF ignores the frame.

    A frame that COMPLETE shows without fusing it waits in a cache of `cache` frames, which the
    scene reads over the memory. So the state's size does not depend on the stream's length.
    """

    reads_depth: ClassVar[bool] = True

    voxels: int = 8192
    width: int = 16
    blocks: int = 1
    cache: int = 2
    samples: int = 48

    def __post_init__(self) -> None:
        super().__post_init__()
        ranges.between(self, CELL**3, MAX_VOXELS, "voxels")
        ranges.at_least(self, 1, "width", "blocks", "cache")
        ranges.at_least(self, 2, "samples")
        self.network = Completer(self.width, self.blocks)
        self.writer: GatedWriter = GatedWriter()

    def blank(self, context: Frames, bounds: Floats | None) -> VoxelState:
        low, high = fit_bounds(context) if bounds is None else bounds
        # Fitted boxes differ from scene to scene, yet a policy needs one shape: they get a cube.
        sides = np.ones(3) if bounds is None else high - low
        if not (sides > 0).all():
            raise ValueError(f"bounds must be a low and a higher corner, got {low} and {high}")
        cells = sides * (self.voxels / sides.prod()) ** (1 / 3) / CELL
        x, y, z = (max(round(count), 1) for count in cells.tolist())
        box = Box(low, high, (CELL * z, CELL * y, CELL * x))
        empty = torch.zeros(CHANNELS, z * y * x * CELL**3, device=self.device)
        memory = Memory(empty[:WEIGHT], empty[WEIGHT])
        return VoxelState(box, memory, empty.new_zeros(z, y, x, CODE), ())

    def warmup_actions(self, count: int) -> list[WriteMode]:
        return [WriteMode.FUSE] * (count - 1) + [WriteMode.ALL]

    def advance(self, state: VoxelState, frames: Frames, modes: Sequence[WriteMode]) -> VoxelState:
        shown = []
        taken = [index for index, mode in enumerate(modes) if mode is not WriteMode.OFF]
        if not taken:
            return state
        first, last = taken[0], taken[-1]
        measured = self._evidence(frames[first : last + 1], state.box)
        for index in taken:
            mode, evidence = modes[index], measured[index - first]
            if mode.fuses:
                # Older frames leave the cache: they must not be laid over this newer one.
                state = state._replace(memory=self.writer.fuse(state.memory, evidence), cache=())
            else:
                state = state._replace(cache=(*state.cache, evidence.clone())[-self.cache :])
            if mode.completes:
                shown.append(self._read_memory(state))
        if shown:
            for code in self.network.sketch(shown, state.box.grid):
                state = state._replace(completion=self.writer.complete(state.completion, code))
        return state

    def build(self, state: VoxelState) -> Scene:
        return self._build([state], [self._read_memory(state)])[0]

    def _build(self, states: Sequence[VoxelState], memories: Sequence[Memory]) -> list[Scene]:
        completions = torch.stack([state.completion for state in states])
        guesses = self.network(memories, completions, states[0].box.grid)
        return list(map(self._blend, (state.box for state in states), memories, guesses))

    def _blend(self, box: Box, memory: Memory, guess: Tensor) -> Scene:
        """Evidence and the network's guess, each weighted by its confidence."""
        confidence = 0.2 * guess[1].clamp(-8, 8).exp()
        total = memory.weight + confidence
        share = memory.weight / total
        distance = torch.lerp(guess[0] + 0.3, memory.values[DISTANCE], share)
        prior = 0.1 * (1 - share) + 1e-3
        colour = share * memory.values[COLOUR] + prior * guess[2:].sigmoid()
        colour = colour / (share * memory.values[SURFACE] + prior)
        logit = (LEAD - distance) * (SHARPNESS / box.voxel_size)
        log_variance = (box.voxel_size**2 / (memory.weight.detach() + 0.1)).log()
        fields = (field.unflatten(-1, box.grid) for field in (logit, colour, log_variance))
        return Scene(next(fields), next(fields), next(fields), box, self.samples)

    def loss(self, scenes: Sequence[Scene], queries: Frames, index: int) -> list[Loss]:
        """The rendering loss where the query has depth, plus `shape`, an error in distance.

        Rendering has no gradient where the density is near zero; the shape term has.
        """
        target = target_of(queries, index)
        valid = np.flatnonzero(target[3])
        camera = queries.lens[index], queries.pose[index], queries.depth.shape[1:]
        losses: list[Loss] = []
        for scene in scenes:
            box = scene.box
            if not losses or not np.array_equal(box.low, scenes[0].box.low):
                rays = Rays.cast(box, *camera).pick(valid)
                wanted, weight = self._shape_target(queries, box)
            total, terms = rendering_loss(scene, rays, target[:, valid])
            distance = LEAD - scene.logit.flatten() * (box.voxel_size / SHARPNESS)
            shape = (F.smooth_l1_loss(distance, wanted, reduction="none", beta=0.05) * weight).sum()
            losses.append(Loss(total + shape, terms | {"shape": shape.item()}))
        return losses

    @property
    def scenes_at_once(self) -> int:
        return max(1, VOXELS_AT_ONCE // self.voxels)

    def features(self, states: Sequence[VoxelState]) -> Iterator[tuple[Tensor, Box]]:
        """Colour at observed surfaces (3), those surfaces (1), and the completed opacity (1)."""
        memories = list(map(self._read_memory, states))
        for memory, scene in zip(memories, self._build(states, memories)):
            values, opacity = memory.values.unflatten(1, scene.box.grid), scene.opacity()
            yield torch.cat([values[COLOUR], values[SURFACE][None], opacity[None]]), scene.box

    def _evidence(self, frames: Frames, box: Box) -> Tensor:
        return torch.from_numpy(measure(frames, box)).to(self.device)

    def _read_memory(self, state: VoxelState) -> Memory:
        memory = state.memory
        for evidence in state.cache:
            memory = self.writer.fuse(memory, evidence)
        return memory

    def _shape_target(self, queries: Frames, box: Box) -> tuple[Tensor, Tensor]:
        """The queries' mean distance for each voxel, and weights that sum to 1.

        Voxels hidden from every query count as solid, with a low weight. Otherwise the loss
        would be lowest with uncertain walls left out.
        """
        evidence = self._evidence(queries, box)
        distance, weight = evidence[:, DISTANCE], evidence[:, WEIGHT]
        total = weight.sum(0)
        hidden = (distance.amin(0) < 0) * (HIDDEN_WEIGHT - total).clamp_min(0)
        total = total + hidden
        wanted = ((distance * weight).sum(0) - hidden) / (total + 1e-6)
        weight = total.clamp_max(1)
        return wanted, weight / weight.sum().clamp_min(1)
