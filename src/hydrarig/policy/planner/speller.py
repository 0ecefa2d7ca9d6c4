"""The autoregressive head: the next token, given a plan and the tokens so far."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, logsigmoid

from hydrarig.codec import ActionCodec, Stream
from hydrarig.policy.layers import mlp
from hydrarig.policy.observation import Floats, Indices, Observation
from hydrarig.policy.planner.effects import EffectTable, cell_scales, token_effects

EMBEDDING = 16
LEAST_PRECISION = 0.03  # when acting: a miss of six units, about six tolerances, costs a nat


class Decisions(NamedTuple):
    """N points in token streams at which the next token is due."""

    row: Indices  # [N], the chunk
    cursor: Indices  # [N, 2], frame and column
    wanted: Floats  # [N, 2, T, D], the effect that would meet the plan, added or replacing
    behind: Floats  # [N, 2, D], by how much the two frames before the cursor missed the plan
    legal: NDArray[np.bool_]  # [N, V + 1]


class Speller(nn.Module):
    """Scores a token by the actions that it decodes to.

    A network sets, for each cell ahead, a shift of the plan, a precision λ and a bonus b. A
    token's logit is the sum of b - λ·(its action - the shifted plan)² over the cells it covers,
    plus the usual product with a learned embedding. So rare and long tokens need no examples of
    their own, and each token makes up for the rounding of those before it. Where the plan is
    vague, the shift can instead carry on the way in which a demonstration has left it.
    """

    def __init__(self, codec: ActionCodec, context: int, width: int) -> None:
        super().__init__()
        self.codec, self.stop = codec, codec.vocab_size
        self.cells = codec.horizon * codec.width
        self.centre, self.unit = cell_scales(codec)
        self._table_of, self.tables = self._build_tables()
        self.frame = nn.Embedding(codec.horizon, EMBEDDING)
        self.column = nn.Embedding(codec.width, EMBEDDING)
        self.net = mlp(
            context + 2 * EMBEDDING + self.cells + 2 * codec.width,
            width,
            5 * self.cells + EMBEDDING + 1,
        )
        self.embedding = nn.Parameter(torch.zeros(self.stop + 1, EMBEDDING))

    def _build_tables(self) -> tuple[Indices, nn.ModuleList]:
        """One table for each cursor column at which the ids mean something new."""
        tables, table_of = nn.ModuleList(), []
        known: dict[bytes, int] = {}
        for column in range(self.codec.width):
            digest = hashlib.sha256(self.codec.token_cells(column).tobytes()).digest()
            if digest not in known:
                known[digest] = len(tables)
                effects, replaces = token_effects(self.codec, column)
                tables.append(EffectTable((effects - replaces * self.centre) / self.unit, replaces))
            table_of.append(known[digest])
        return np.array(table_of), tables

    def forward(
        self, decisions: Decisions, context: Tensor, *, acting: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Logits [N, V + 1] and the log-odds [N] of doubting them, from contexts [N, H].

        The shift and a low precision describe how demonstrations stray from a vague plan. Greedy
        choices that followed them would compound, so a head that is `acting` keeps to the plan.
        """
        device = context.device
        cursor, wanted, behind, legal = (torch.as_tensor(a, device=device) for a in decisions[1:])
        lag, drift = behind[:, 1:], behind.diff(dim=1)
        gaps = torch.cat([wanted[:, 0], lag, drift], dim=1).flatten(1).asinh() / 2
        output = self.net(
            torch.cat([context, self.frame(cursor[:, 0]), self.column(cursor[:, 1]), gaps], dim=1)
        )
        cells, query, doubt = output.split([5 * self.cells, EMBEDDING, 1], dim=1)
        shift, keep_lag, keep_drift, sharpness, bonus = cells.unflatten(
            1, (5, *wanted.shape[2:])
        ).unbind(1)

        frames = torch.arange(self.codec.horizon, device=device)[:, None]
        inside = frames + cursor[:, :1, None] < self.codec.horizon
        shift = shift - keep_lag.sigmoid() * lag - (keep_drift - 1).sigmoid() * drift * (frames + 1)
        precision = (sharpness - 3).clamp(max=3).exp()
        aim = wanted if acting else wanted + shift[:, None]
        precision = (precision.clamp(min=LEAST_PRECISION * acting) * inside)[:, None]
        terms = (
            (bonus * inside)[:, None] - precision * aim.square(),
            2 * precision * aim,
            -precision,
        )
        coefficients = torch.stack(torch.broadcast_tensors(*terms), dim=1)

        logits = query @ self.embedding.T
        tables = self._table_of[decisions.cursor[:, 1]]
        for table in np.unique(tables):
            rows = torch.as_tensor(np.flatnonzero(tables == table), device=device)
            logits.index_add_(0, rows, self.tables[table](coefficients[rows]))
        return logits.masked_fill(~legal, -torch.inf), doubt[:, 0] - 3

    def surprise(
        self, decisions: Decisions, context: Tensor, tokens: Indices, strict: bool = False
    ) -> Tensor:
        """Each token's negative log-likelihood, [N]. Unless `strict`, a learned share of the
        probability goes to all legal tokens, or one jerk in the data would cost thousands of nats.
        """
        logits, doubt = self(decisions, context)
        nats = cross_entropy(
            logits, torch.as_tensor(tokens, device=logits.device), reduction="none"
        )
        if strict:
            return nats
        choices = torch.as_tensor(decisions.legal.sum(axis=1), device=logits.device)
        return -torch.logaddexp(logsigmoid(-doubt) - nats, logsigmoid(doubt) - choices.log())

    def spell(self, plan: Floats, observation: Observation, context: Tensor) -> list[list[int]]:
        """The best legal token at each turn, for plans [B, T, D]."""
        stream = self.codec.stream(**observation.boundary(self.codec))
        rows: list[list[int]] = [[] for _ in plan]
        writing = ~stream.done
        while writing.any():
            decisions = self._decisions(stream, plan, np.flatnonzero(writing))
            # Escapes spell jumps beyond anything demonstrated.
            decisions.legal[:, self.codec.escape_tokens] = False
            tokens = np.full(len(plan), self.stop)
            logits, _ = self(decisions, context[decisions.row], acting=True)
            tokens[writing] = logits.argmax(1).cpu().numpy()
            writing &= tokens != self.stop
            stream.push(np.where(writing, tokens, -1))
            for row in np.flatnonzero(writing):
                rows[row].append(int(tokens[row]))
            writing &= ~stream.done
        return rows

    def replay(
        self, plan: Floats, observation: Observation, rows: list[list[int]]
    ) -> Iterator[tuple[Decisions, Indices]]:
        """Turn by turn, the decisions that led to `rows`, and the tokens chosen."""
        stream = self.codec.stream(**observation.boundary(self.codec))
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
        earlier = cursor[:, :1] - (2, 1)
        behind = added[window[0], earlier.clip(0)] * (earlier >= 0)[..., None] / self.unit
        legal = np.column_stack([stream.mask(), stream.can_stop])[rows]
        return Decisions(rows, cursor, wanted.astype(np.float32), behind.astype(np.float32), legal)
