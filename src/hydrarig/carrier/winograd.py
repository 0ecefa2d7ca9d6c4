"""A 3x3x3 convolution of large CPU volumes with an eighth of the multiplications.

Winograd's minimal filtering F(4, 3), nested over three axes (Lavin and Gray, 2016). For each tile
of 4^3 outputs, 6^3 inputs and the kernel are taken to a basis in which convolving is 216 separate
products over channels, and the products are taken back.

It takes 3% to 9% off a step of `fastweight_large`: `python -m benchmarks.carrier tiling`.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numba import njit
from torch import Tensor

from hydrarig.carrier.geometry import Floats

TILE, SPAN = 4, 6


def _evaluation(terms: int) -> np.ndarray:
    """Polynomial coefficients to values at five points, which keep rounding low, and infinity."""
    finite = np.vander([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2], terms, increasing=True)
    return np.vstack([finite, np.eye(terms)[-1]])


_INPUT = np.linalg.inv(_evaluation(SPAN)).T.astype(np.float32, order="C")
_OUTPUT = _evaluation(TILE).T.astype(np.float32, order="C")
_OUTPUT_GRADIENT = np.ascontiguousarray(np.pad(_OUTPUT.T, ((0, 0), (1, 1))))
_KERNEL = torch.tensor(np.kron(np.kron(_evaluation(3), _evaluation(3)), _evaluation(3))).float()


def suits(volume: Tensor) -> bool:
    """Whether a volume [..., Z, Y, X, C] is of a kind and size that gains."""
    *sides, channels = volume.shape[-4:]
    native = volume.is_cpu and volume.dtype == torch.float32
    whole = all(side % TILE == 0 for side in sides)
    return native and whole and channels >= 16 and volume.numel() >= 2**18


def convolve(volume: Tensor, weight: Tensor) -> Tensor:
    """Volumes [B, Z, Y, X, C] under weights [O, C, 3, 3, 3], with zero padding and no bias."""
    return _Convolution.apply(volume, weight)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, volume: Tensor, weight: Tensor) -> Tensor:
        tiles = _spread(volume, _INPUT)
        ctx.save_for_backward(tiles, weight)
        return _collect(tiles @ _kernels(weight), volume.shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        tiles, weight = ctx.saved_tensors
        products = tiles.mT @ _spread(gradient, _OUTPUT_GRADIENT)
        for_weight = torch.einsum("pk,pco->ock", _KERNEL, products).reshape(weight.shape)
        reverse = _kernels(weight.transpose(0, 1).flip(2, 3, 4))
        return _collect(_spread(gradient, _INPUT) @ reverse, gradient.shape), for_weight


def _kernels(weight: Tensor) -> Tensor:
    return torch.tensordot(_KERNEL, weight.flatten(2).permute(2, 1, 0), 1)


def _spread(volume: Tensor, matrix: Floats) -> Tensor:
    """[216, tiles, C]: a matrix [6, 6] applied along each axis of every overlapping tile."""
    padded = F.pad(volume.detach(), (0, 0, 1, 1, 1, 1, 1, 1)).contiguous()
    tiles = volume.new_empty(SPAN**3, volume.shape[:-1].numel() // TILE**3, volume.shape[-1])
    _to_tiles(padded.numpy(), matrix, tiles.numpy())
    return tiles


def _collect(tiles: Tensor, shape: torch.Size) -> Tensor:
    volume = tiles.new_empty(*shape[:-1], tiles.shape[-1])
    _from_tiles(tiles.numpy(), _OUTPUT, volume.numpy())
    return volume


@njit(fastmath={"contract"}, inline="always")
def _mix(out: Floats, to: int, source: Floats, at: int, stride: int, row: Floats, n: int) -> None:
    """out[to + i] = sum over k of row[k] * source[at + k * stride + i], for i below n."""
    a, b, c, d, e, f = row[0], row[1], row[2], row[3], row[4], row[5]
    # Unsigned indices spare numba's check for negative ones, which would stop vectorisation.
    u = np.uint64
    first, second, third = u(at), u(at + stride), u(at + 2 * stride)
    fourth, fifth, sixth = u(at + 3 * stride), u(at + 4 * stride), u(at + 5 * stride)
    for i in range(u(n)):
        early = a * source[first + i] + b * source[second + i] + c * source[third + i]
        late = d * source[fourth + i] + e * source[fifth + i] + f * source[sixth + i]
        out[u(to) + i] = early + late


@njit(cache=True, fastmath={"contract"})
def _to_tiles(padded: Floats, matrix: Floats, tiles: Floats) -> None:
    batch, depth, height, width, channels = padded.shape
    source, out = padded.reshape(-1), tiles.reshape(-1)
    line, across, down = width * channels, width // TILE, height // TILE
    plane, row = np.empty(height * line, np.float32), np.empty(line, np.float32)
    for slab in range(batch * (depth // TILE)):
        top = (slab // (depth // TILE) * depth + slab % (depth // TILE) * TILE) * len(plane)
        for p in range(SPAN):
            _mix(plane, 0, source, top, len(plane), matrix[p], len(plane))
            for q in range(SPAN):
                for y in range(down):
                    _mix(row, 0, plane, y * TILE * line, line, matrix[q], line)
                    for r in range(SPAN):
                        tile = ((p * SPAN + q) * SPAN + r) * tiles.shape[1]
                        tile, weights = tile + (slab * down + y) * across, matrix[r]
                        for x in range(across):
                            to, at = (tile + x) * channels, x * TILE * channels
                            _mix(out, to, row, at, channels, weights, channels)


@njit(cache=True, fastmath={"contract"})
def _from_tiles(tiles: Floats, matrix: Floats, volume: Floats) -> None:
    batch, depth, height, width, channels = volume.shape
    source, out = tiles.reshape(-1), volume.reshape(-1)
    line, across, down = width * channels, width // TILE, height // TILE
    # A row of tiles, first with its z taken back, [6, 6, X / 4, C], then its y too, [6, X / 4, C].
    run, position = across * channels, tiles.shape[1] * channels
    plane = np.empty(SPAN * SPAN * run, np.float32)
    row = np.empty(SPAN * run, np.float32)
    for strip in range(batch * (depth // TILE) * down):
        for p in range(TILE):
            for k in range(SPAN * SPAN):
                at = k * position + strip * run
                _mix(plane, k * run, source, at, SPAN * SPAN * position, matrix[p], run)
            for q in range(TILE):
                _mix(row, 0, plane, 0, len(row), matrix[q], len(row))
                start = ((strip // down * TILE + p) * height + strip % down * TILE + q) * line
                for r in range(TILE):
                    weights = matrix[r]
                    for x in range(across):
                        to = start + (x * TILE + r) * channels
                        _mix(out, to, row, x * channels, run, weights, channels)
