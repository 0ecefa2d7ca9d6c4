"""A small causal transformer, for rows of very different lengths."""

import torch
from torch import Tensor, nn

HEADS = 2

Cache = list[
    Tensor
]  # a layer's keys and values so far, [2, B, HEADS, L, W / HEADS], once it has any


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width)
        )

    def forward(self, tokens: Tensor, present: Tensor) -> Tensor:
        """`tokens` [N, W] are those marked in `present` [B, L]; only attention sees padding."""
        projected = self.project(tokens).float()
        places = present.flatten().nonzero()[:, 0]
        padded = projected.new_zeros(present.numel(), projected.shape[1])
        padded = padded.index_copy(0, places, projected).unflatten(0, present.shape)
        with torch.autocast(tokens.device.type, enabled=False):
            mixed = _attend(*_heads(padded).contiguous())
        return self._finish(tokens, _joined(mixed).index_select(0, places))

    def extend(self, tokens: Tensor, cache: Cache) -> Tensor:
        """The same for one more token a row, [B, W]."""
        heads = _heads(self.project(tokens)[:, None])
        cache[:] = [torch.cat([*cache, heads[1:]], 3)]
        return self._finish(tokens, _joined(_attend(heads[0], *cache[0])))

    def _finish(self, tokens: Tensor, mixed: Tensor) -> Tensor:
        tokens = tokens + self.merge(mixed)
        return tokens + self.mlp(tokens)


def _attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Causal attention, with the queries at the last places. At these lengths it is several times
    as fast on a CPU as torch's fused kernel."""
    scores = queries @ keys.mT * keys.shape[-1] ** -0.5
    future = scores.new_full(scores.shape[-2:], -torch.inf).triu(
        1 + keys.shape[2] - queries.shape[2]
    )
    return (scores + future).softmax(-1) @ values


def _heads(projected: Tensor) -> Tensor:
    """[B, L, 3 W] to [3, B, HEADS, L, W / HEADS]."""
    return projected.unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)


def _joined(mixed: Tensor) -> Tensor:
    """[B, HEADS, L, W / HEADS] to [B * L, W]."""
    return mixed.transpose(1, 2).flatten(2).flatten(0, 1)
