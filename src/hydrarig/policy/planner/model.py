"""Read the scene, plan a chunk, and spell the plan in tokens."""

from functools import lru_cache
from math import ceil
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from hydrarig.policy.base import CodecPolicy
from hydrarig.policy.demonstrations import Demonstrations
from hydrarig.policy.layers import Standardise, mlp
from hydrarig.policy.lesson import Lesson
from hydrarig.policy.observation import Batch, Floats, Indices, Observation
from hydrarig.policy.planner.speller import Decisions, Speller

# Tokenising costs more than learning, so each pool of chunks serves several steps.
POOL_STEPS, POOL_CHUNKS, POOL_CELLS, POOL_DECISIONS = 128, 2048, 2**19, 8192


class TokenPolicy(CodecPolicy):
    loss_name = "plan"

    def __init__(self, **given: Any) -> None:
        super().__init__(**given)
        spec, width = self.spec, self.settings.width
        if spec.cameras or spec.words:
            print("policy=planner reads neither images nor instructions; the other policies do.")
        # Past actions are withheld unless needed: copying them is an easy, useless fit.
        self._past_used = int(any(spec.relative)) if spec.state else 2
        known = spec.state + self._past_used * spec.width
        inputs = known + self.scene_size + 2 * len(self.goal)
        outputs = spec.horizon * spec.width
        self.known, self.moves = Standardise(known), Standardise(outputs)
        self.trunk = nn.Sequential(mlp(inputs, width, width, width), nn.SiLU())
        self.planner = nn.Linear(width, outputs)
        self.speller = Speller(self.codec, width, width)

    def prepare(self, sample: Batch) -> None:
        self.known.fit(self._known(sample.observation))
        self.moves.fit(self._moves(sample))

    def loss(self, batch: Batch) -> Tensor:
        """Of the plan. The token head has a lesson of its own."""
        plan = self.planner(self.trunk(self._inputs(batch.observation)))
        happened = self.tensor(batch.happened.repeat(self.spec.width, axis=1))
        return ((plan - self.moves(self._moves(batch))).abs() * happened).mean()

    def draft(self, observation: Observation) -> Floats:
        return self._plan(observation)[0]

    @torch.inference_mode()
    def tokens(self, observation: Observation) -> list[list[int]]:
        plan, context = self._plan(observation)
        return self.speller.spell(plan, observation, context)

    @torch.inference_mode()
    def surprise(self, observation: Observation, rows: list[list[int]]) -> NDArray[np.float64]:
        plan, context = self._plan(observation)
        nats = np.zeros(len(rows))
        for decisions, tokens in self.speller.replay(plan, observation, rows):
            turn = self.speller.surprise(decisions, context[decisions.row], tokens)
            nats[decisions.row] += turn.cpu().numpy()
        return nats

    def _known(self, observation: Observation) -> Tensor:
        past = observation.previous, observation.previous - observation.past[:, 0]
        return self.tensor(np.hstack([observation.state, *past[: self._past_used]]))

    def _moves(self, batch: Batch) -> Tensor:
        return self.tensor(batch.actions - self.origin(batch.observation)).flatten(1)

    def _inputs(self, observation: Observation) -> Tensor:
        known, percept = self.known(self._known(observation)), self.tensor(observation.scene)
        if self.goal:
            goal = (percept - self.known.mean[self.goal]) / self.known.spread[self.goal]
            gap = goal - known[:, self.goal]
            # The second view of the gap magnifies its last few per cent.
            percept = torch.cat([goal, gap, (10 * gap).asinh() / 2], dim=1)
        return torch.cat([known, percept], dim=1)

    def _plan(self, observation: Observation) -> tuple[Floats, Tensor]:
        """Continuous actions [B, T, D], and the context [B, H] that they came from."""
        context = self.trunk(self._inputs(observation))
        moves = self.planner(context) * self.moves.spread + self.moves.mean
        moves = moves.unflatten(1, (self.codec.horizon, -1)).double()
        return self.origin(observation) + moves.cpu().numpy(), context

    def lessons(
        self, data: Demonstrations, seed: int, validation: Demonstrations | None = None
    ) -> list[Lesson]:
        steps, rate = ceil(self.settings.steps / 4), 2 * self.settings.learning_rate
        loss = _Spelling(self, data, seed).loss
        spelling = Lesson("token", loss, self.speller.parameters(), steps=steps, rate=rate)
        return [*super().lessons(data, seed, validation), spelling]


class _Spelling:
    """The token head's loss. Batches depend on the seed and the step's number alone."""

    def __init__(self, policy: TokenPolicy, data: Demonstrations, seed: int) -> None:
        self.policy, self.data, self.seed = policy, data, seed
        self.size = policy.settings.batch_size
        self._pool = lru_cache(maxsize=1)(self._tokenise)

    def _rng(self, use: int, index: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, use, index])

    def loss(self, index: int) -> Tensor:
        decisions, tokens, context = self._pool(index // POOL_STEPS)
        picks = self._rng(3, index).integers(len(tokens), size=(self.size + 1) // 2)
        batch = Decisions._make(field[picks] for field in decisions)
        # A head that may doubt itself from the start can give up on a column for good.
        strict = index < self.policy.settings.steps / 10
        return self.policy.speller.surprise(batch, context[batch.row], tokens[picks], strict).mean()

    @torch.no_grad()
    def _tokenise(self, index: int) -> tuple[Decisions, Indices, Tensor]:
        """Decisions from fresh chunks, the codec's token at each, and the chunks' contexts."""
        policy, data, rng = self.policy, self.data, self._rng(4, index)
        count = min(POOL_CHUNKS, ceil(POOL_CELLS / policy.speller.cells), 8 * policy.settings.steps)
        observation, chunks, _ = data.batch(rng.integers(len(data), size=count))
        rows = policy.codec.encode(chunks, **observation.boundary(policy.codec))
        plan, context = policy._plan(observation)
        share = POOL_DECISIONS / sum(len(row) + 1 for row in rows)
        turns = []
        for decisions, tokens in policy.speller.replay(plan, observation, rows):
            kept = rng.random(len(tokens)) < share
            turns.append([field[kept] for field in (*decisions, tokens)])
        *fields, tokens = map(np.concatenate, zip(*turns))
        return Decisions(*fields), tokens, context
