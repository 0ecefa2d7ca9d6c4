"""The autoregressive head: the next token, given a plan and the tokens so far."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hydrarig.codec import ActionCodec, Stream
from hydrarig.policy.demonstrations import Floats, Indices
from hydrarig.policy.effects import EffectTable, cell_scales, token_effects
from hydrarig.policy.layers import mlp

EMBEDDING = 16


class Decisions(NamedTuple):
    """N points in token streams at which the next token is due."""

    row: Indices  # [N], the chunk
    cursor: Indices  # [N, 2], frame and column
    wanted: Floats  # [N, 2, T, D], the effect that would meet the plan, added or replacing
    legal: NDArray[np.bool_]  # [N, V + 1]


class Speller(nn.Module):
    """Scores a token by the actions that it decodes to.

    A network sets, for each cell ahead, a shift of the plan, a precision λ and a bonus b. A
    token's logit is the sum of b - λ·(its action - the shifted plan)² over the cells it covers,
    plus the usual product with a learned embedding. So rare and long tokens need no examples of
    their own, and each token makes up for the rounding of those before it.
    """

    def __init__(self, codec: ActionCodec, context: int, width: int) -> None:
        super().__init__()
        self.codec, self.stop = codec, codec.vocab_size
        self.cells = codec.horizon * codec.width
        self.centre, self.unit = cell_scales(codec)
        self._table_of, self.tables = self._build_tables()
        self.frame = nn.Embedding(codec.horizon, EMBEDDING)
        self.column = nn.Embedding(codec.width, EMBEDDING)
        self.net = mlp(context + 2 * EMBEDDING + self.cells, width, 3 * self.cells + EMBEDDING)
        self.embedding = nn.Parameter(torch.zeros(self.stop + 1, EMBEDDING))

    def _build_tables(self) -> tuple[Indices, nn.ModuleList]:
        """One table for each cursor column at which the ids mean something new."""
        tables, table_of = nn.ModuleList(), []
        known: dict[bytes, int] = {}
        for column in range(self.codec.width):
            effects, replaces = token_effects(self.codec, column)
            digest = hashlib.sha256(effects.tobytes()).digest()
            if digest not in known:
                known[digest] = len(tables)
                tables.append(EffectTable((effects - replaces * self.centre) / self.unit, replaces))
            table_of.append(known[digest])
        return np.array(table_of), tables

    def forward(self, decisions: Decisions, context: Tensor) -> Tensor:
        """Logits [N, V + 1], given each decision's context [N, H]."""
        cursor, wanted, legal = (torch.as_tensor(a, device=context.device) for a in decisions[1:])
        wanted = wanted.flatten(2)
        inputs = [context, self.frame(cursor[:, 0]), self.column(cursor[:, 1])]
        output = self.net(torch.cat([*inputs, wanted[:, 0].asinh() / 2], dim=1))
        shift, sharpness, bonus = output[:, :-EMBEDDING].unflatten(1, (3, 1, -1)).unbind(1)
        frames = torch.arange(self.cells, device=context.device) // self.codec.width
        inside = (frames + cursor[:, :1] < self.codec.horizon)[:, None]
        aim, precision = wanted + shift, (sharpness.clamp(max=6) - 3).exp() * inside
        terms = bonus * inside - precision * aim.square(), 2 * precision * aim, -precision
        coefficients = torch.stack(torch.broadcast_tensors(*terms), dim=1)
        logits = output[:, -EMBEDDING:] @ self.embedding.T
        tables = self._table_of[decisions.cursor[:, 1]]
        for table in np.unique(tables):
            rows = torch.as_tensor(np.flatnonzero(tables == table), device=context.device)
            logits.index_add_(0, rows, self.tables[table](coefficients[rows]))
        return logits.masked_fill(~legal, -torch.inf)

    def spell(self, plan: Floats, previous: Floats, context: Tensor) -> list[list[int]]:
        """The likeliest legal token at each turn, for plans [B, T, D]."""
        stream = self.codec.stream(previous)
        rows: list[list[int]] = [[] for _ in plan]
        writing = ~stream.done
        while writing.any():
            decisions = self._decisions(stream, plan, np.flatnonzero(writing))
            # Escapes spell jumps beyond anything demonstrated.
            decisions.legal[:, self.codec.escape_tokens] = False
            tokens = np.full(len(plan), self.stop)
            tokens[writing] = self(decisions, context[decisions.row]).argmax(1).cpu().numpy()
            writing &= tokens != self.stop
            stream.push(np.where(writing, tokens, -1))
            for row in np.flatnonzero(writing):
                rows[row].append(int(tokens[row]))
            writing &= ~stream.done
        return rows

    def replay(
        self, plan: Floats, previous: Floats, rows: list[list[int]]
    ) -> Iterator[tuple[Decisions, Indices]]:
        """Turn by turn, the decisions that led to `rows`, and the tokens chosen."""
        stream = self.codec.stream(previous)
        turns = np.full((len(rows), 1 + max(map(len, rows))), -1)
        for padded, row in zip(turns, rows):
            padded[: len(row) + 1] = [*row, self.stop]
        for tokens in turns.T:
            if len(due := np.flatnonzero((tokens >= 0) & ~stream.done)):
                yield self._decisions(stream, plan, due), tokens[due]
            stream.push(np.where(tokens == self.stop, -1, tokens))

    def _decisions(self, stream: Stream, plan: Floats, rows: Indices) -> Decisions:
        cursor = stream.cursor[rows].astype(np.intp)
        frames = cursor[:, :1] + np.arange(self.codec.horizon)
        window = np.arange(len(rows))[:, None], frames.clip(max=self.codec.horizon - 1)
        decoded, plan = stream.actions()[rows], plan[rows]
        added = self.codec.gaps(decoded, plan)
        replaced = self.codec.gaps(decoded * (self.codec.orders > 0), plan) - self.centre
        wanted = np.stack([added[window], replaced[window]], axis=1)
        wanted *= (frames < self.codec.horizon)[:, None, :, None] / self.unit
        legal = np.column_stack([stream.mask(), stream.can_stop])[rows]
        return Decisions(rows, cursor, wanted.astype(np.float32), legal)
