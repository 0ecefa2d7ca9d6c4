"""What each token would do to a chunk, arranged to score a whole vocabulary at once.

A token covers some cells in the T x D window that starts at the stream's cursor frame. In each
it either adds its effect e to the action decoded so far, or (order 0) replaces that action by e.
Any score that is quadratic in e, cell by cell, is then a sparse product of the token's
(1, e, e²) with three coefficients a cell.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from hydrarig.codec import ActionCodec
from hydrarig.policy.observation import Floats


def token_effects(codec: ActionCodec, column: int) -> tuple[Floats, NDArray[np.bool_]]:
    """Effects [V + 1, T, D] in action units, NaN where a token covers nothing, and which of them
    replace. The extra id is STOP, which covers everything and changes nothing."""
    written = codec.token_cells(column)[:, : codec.horizon]
    cells = np.full((codec.vocab_size + 1, codec.horizon, codec.width), np.nan)
    cells[:-1, : written.shape[1]] = written
    stated, frames = ~np.isnan(cells), np.arange(codec.horizon)[:, None]
    increments = np.nan_to_num(cells).cumsum(axis=1)
    latest = np.maximum.accumulate(np.where(stated, frames, -1), axis=1)
    held = np.nan_to_num(np.take_along_axis(cells, latest.clip(0), axis=1))
    effects = np.choose(codec.orders, [held, increments, increments.cumsum(axis=1)])
    closes = np.append(codec.token_closes(), codec.horizon)
    covered = stated | (frames < closes[:, None, None])
    return np.where(covered, effects, np.nan), (codec.orders == 0) & (latest >= 0)


def cell_scales(codec: ActionCodec) -> tuple[Floats, Floats]:
    """Each column's middle cell value, and a unit near half the step between values; both [D].

    In these terms the squares of effects stay well within float32's precision.
    """
    centre, unit = np.zeros(codec.width), np.ones(codec.width)
    for column in range(codec.width):
        cells = codec.token_cells(column)[..., column]
        if len(values := np.unique(cells[~np.isnan(cells)])):
            centre[column] = (values[0] + values[-1]) / 2
        if len(values) > 1:
            step, span = np.diff(values).min(), np.ptp(values)
            unit[column] = max(codec.tolerance[column], step / 2, span / 400)
    return centre, unit


class _Rows(nn.Module):
    """A sparse matrix, row by row."""

    columns: Tensor
    starts: Tensor
    values: Tensor

    def __init__(self, rows: NDArray, columns: NDArray, values: NDArray, height: int) -> None:
        super().__init__()
        order = np.argsort(rows, kind="stable")
        starts = np.searchsorted(rows[order], np.arange(height))
        arrays = {"columns": columns[order], "starts": starts, "values": values[order]}
        for name, array in arrays.items():
            self.register_buffer(name, torch.from_numpy(array), persistent=False)

    def forward(self, dense: Tensor) -> Tensor:
        return embedding_bag(
            self.columns,
            dense.contiguous(),
            self.starts,
            mode="sum",
            per_sample_weights=self.values,
        )


class _Product(torch.autograd.Function):
    """With the transpose stored, the backward pass is as fast as the forward one."""

    @staticmethod
    def forward(ctx: Any, dense: Tensor, matrix: _Rows, transpose: _Rows) -> Tensor:
        ctx.transpose = transpose
        return matrix(dense.detach())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transpose(gradient), None, None


class EffectTable(nn.Module):
    def __init__(self, effects: Floats, replaces: NDArray[np.bool_]) -> None:
        super().__init__()
        size = effects[0].size
        tokens, cells = np.nonzero(~np.isnan(effects.reshape(-1, size)))
        effect = effects.reshape(-1, size)[tokens, cells]
        slots = replaces.reshape(-1, size)[tokens, cells] * size + cells
        rows = np.tile(tokens, 3)
        columns = np.concatenate([slots + power * 2 * size for power in range(3)])
        values = np.concatenate([effect**power for power in range(3)], dtype=np.float32)
        self.matrix = _Rows(rows, columns, values, len(effects))
        self.transpose = _Rows(columns, rows, values, 6 * size)

    def forward(self, coefficients: Tensor) -> Tensor:
        """Coefficients [B, 3 powers, add or replace, T * D] to scores [B, V + 1]."""
        return _Product.apply(coefficients.flatten(1).T, self.matrix, self.transpose).T
