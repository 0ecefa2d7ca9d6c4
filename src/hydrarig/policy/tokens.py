"""The built-in policy: read the scene, plan a chunk, and spell the plan in tokens."""

from functools import lru_cache, partial
from math import ceil

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from hydrarig.carrier.deploy import SceneVolume
from hydrarig.codec import ActionCodec
from hydrarig.policy.base import Policy, PolicySettings, Sizes
from hydrarig.policy.demonstrations import Demonstrations, Floats, Indices, Situation
from hydrarig.policy.layers import Standardise, mlp
from hydrarig.policy.lesson import Lesson
from hydrarig.policy.readout import GoalFinder, Landmarks, voxels
from hydrarig.policy.speller import Decisions, Speller

SCENES_PER_STEP = 8
FIT_STEPS = 8192  # drawn to standardise inputs and outputs
BLOCK_CELLS = 2**17  # of actions; cutting small batches one by one costs as much as learning
# Tokenising costs more than learning, so each pool of chunks serves several steps.
POOL_STEPS, POOL_CHUNKS, POOL_CELLS, POOL_DECISIONS = 128, 2048, 2**19, 8192


class TokenPolicy(Policy):
    def __init__(self, *, settings: PolicySettings, codec: ActionCodec, sizes: Sizes) -> None:
        super().__init__(settings=settings, codec=codec, sizes=sizes)
        self.goal = list(settings.goal) if sizes.scene_channels else []
        if self.goal and max(self.goal) >= sizes.state:
            raise ValueError(
                f"policy.goal must hold indices below the state's size {sizes.state}, "
                f"got {self.goal}"
            )
        self.readout: GoalFinder | Landmarks | None = None
        if self.goal:
            self.readout = GoalFinder(sizes.scene_channels, len(self.goal))
        elif sizes.scene_channels:
            self.readout = Landmarks(sizes.scene_channels)
        percept_size = self.readout.size if self.readout else 0
        # Past actions are withheld unless needed: copying them is an easy, useless fit.
        self._past_used = int(settings.relative) if sizes.state else 2
        known = sizes.state + self._past_used * codec.width
        inputs = known + percept_size + 2 * len(self.goal)
        outputs = codec.horizon * codec.width
        self.known, self.moves = Standardise(known), Standardise(outputs)
        width = settings.width
        self.trunk = nn.Sequential(mlp(inputs, width, width, width), nn.SiLU())
        self.planner = nn.Linear(width, outputs)
        self.speller = Speller(codec, width, width)

    @torch.inference_mode()
    def perceive(self, scene: SceneVolume) -> Floats:
        assert self.readout is not None
        return self.readout(*voxels([scene]))[0].cpu().numpy()

    @torch.inference_mode()
    def tokens(self, situation: Situation) -> list[list[int]]:
        plan, context = self._plan(situation)
        return self.speller.spell(plan, situation, context)

    @torch.inference_mode()
    def surprise(self, situation: Situation, rows: list[list[int]]) -> NDArray[np.float64]:
        plan, context = self._plan(situation)
        nats = np.zeros(len(rows))
        for decisions, tokens in self.speller.replay(plan, situation, rows):
            turn = self.speller.surprise(decisions, context[decisions.row], tokens)
            nats[decisions.row] += turn.cpu().numpy()
        return nats

    def _tensor(self, array: ArrayLike) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self.moves.mean.device)

    def _known(self, situation: Situation) -> Tensor:
        past = situation.previous, situation.previous - situation.past[:, 0]
        return self._tensor(np.hstack([situation.state, *past[: self._past_used]]))

    def _origin(self, situation: Situation) -> Floats:
        return situation.previous[:, None] * self.settings.relative

    def _inputs(self, situation: Situation) -> Tensor:
        known, percept = self.known(self._known(situation)), self._tensor(situation.percept)
        if self.goal:
            goal = (percept - self.known.mean[self.goal]) / self.known.spread[self.goal]
            gap = goal - known[:, self.goal]
            # The second view of the gap magnifies its last few per cent.
            percept = torch.cat([goal, gap, (10 * gap).asinh() / 2], dim=1)
        return torch.cat([known, percept], dim=1)

    def _plan(self, situation: Situation) -> tuple[Floats, Tensor]:
        """Continuous actions [B, T, D], and the context [B, H] that they came from."""
        context = self.trunk(self._inputs(situation))
        moves = self.planner(context) * self.moves.spread + self.moves.mean
        moves = moves.unflatten(1, (self.codec.horizon, -1)).double()
        return self._origin(situation) + moves.cpu().numpy(), context

    def lessons(self, demonstrations: Demonstrations, seed: int) -> list[Lesson]:
        return _Course(self, demonstrations, seed).lessons()


class _Course:
    """The losses of a `TokenPolicy`. Batches depend on the seed and the step's number alone."""

    def __init__(self, policy: TokenPolicy, data: Demonstrations, seed: int) -> None:
        self.policy, self.data, self.seed = policy, data, seed
        self.size = policy.settings.batch_size
        self.ends = data.states[data.last][:, policy.goal]
        # With a goal, the planner is told where each demonstration did end, not where the finder
        # thinks it will: scenes that mislead the finder then cannot teach distrust of it.
        self.percepts = self.ends
        if isinstance(policy.readout, GoalFinder):
            count = min(len(data.last), policy.settings.goal_scenes)
            self.features, self.points = voxels(list(data.scenes(range(count))))
            self.goals = policy._tensor(self.ends)
            policy.readout.fit(self.features, self.points, self.goals)
            self.nearness = policy.readout.nearness(self.points, self.goals[:count])
        elif policy.readout is not None:
            outcomes = np.hstack([data.states[data.last], data.actions[data.last]])
            found = policy.readout.fit(
                data.scenes, data.states[data.first], outcomes, self._rng(5, 0)
            )
            self.percepts = found.cpu().numpy()
        situation, moves, _ = self._cut(self._rng(0, 0).integers(len(data), size=FIT_STEPS))
        policy.known.fit(policy._known(situation))
        policy.moves.fit(moves)
        self.block_steps = ceil(BLOCK_CELLS / (self.size * policy.speller.cells))
        self._block = lru_cache(maxsize=1)(self._prepare)
        self._pool = lru_cache(maxsize=1)(self._tokenise)

    def lessons(self) -> list[Lesson]:
        policy = self.policy
        steps, rate = policy.settings.steps, policy.settings.learning_rate
        planning = [*policy.trunk.parameters(), *policy.planner.parameters()]
        spelling = policy.speller.parameters()
        lessons = [
            Lesson("plan", self._plan_loss, planning, steps=steps, rate=rate),
            Lesson("token", self._token_loss, spelling, steps=ceil(steps / 4), rate=2 * rate),
        ]
        if isinstance(finder := policy.readout, GoalFinder):
            loss = partial(self._goal_loss, finder)
            lessons.insert(
                0, Lesson("goal", loss, finder.parameters(), steps=ceil(steps / 5), rate=4 * rate)
            )
        return lessons

    def _rng(self, use: int, index: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, use, index])

    def _cut(self, steps: Indices) -> tuple[Situation, Tensor, Tensor]:
        """Situations, the moves that followed [B, T * D], and which of those happened."""
        situation = self.data.situation(steps, self.percepts[self.data.owner[steps]])
        chunks, happened = self.data.chunks(steps)
        moves = self.policy._tensor(chunks - self.policy._origin(situation)).flatten(1)
        return situation, moves, self.policy._tensor(happened.repeat(chunks.shape[2], axis=1))

    def _goal_loss(self, finder: GoalFinder, index: int) -> Tensor:
        scenes = self._rng(1, index).integers(len(self.features), size=SCENES_PER_STEP)
        rows = torch.as_tensor(scenes, device=self.goals.device)
        features, points = (
            whole.mT.index_select(0, rows).mT for whole in (self.features, self.points)
        )
        return finder.loss(features, points, self.goals[rows], self.nearness[rows])

    def _plan_loss(self, index: int) -> Tensor:
        block, place = divmod(index, self.block_steps)
        inputs, moves, happened = (part[place] for part in self._block(block))
        error = self.policy.planner(self.policy.trunk(inputs)) - moves
        return (error.abs() * happened).mean()

    def _prepare(self, block: int) -> list[Tensor]:
        """The planner's inputs, targets and mask for several steps, each [steps, B, ...]."""
        shape = self.block_steps, self.size
        steps = self._rng(2, block).integers(len(self.data), size=shape).ravel()
        situation, moves, happened = self._cut(steps)
        parts = self.policy._inputs(situation), self.policy.moves(moves), happened
        return [part.unflatten(0, shape) for part in parts]

    def _token_loss(self, index: int) -> Tensor:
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
        steps = rng.integers(len(data), size=count)
        situation = data.situation(steps, self.percepts[data.owner[steps]])
        rows = policy.codec.encode(data.chunks(steps)[0], **situation.boundary(policy.codec))
        plan, context = policy._plan(situation)
        share = POOL_DECISIONS / sum(len(row) + 1 for row in rows)
        turns = []
        for decisions, tokens in policy.speller.replay(plan, situation, rows):
            kept = rng.random(len(tokens)) < share
            turns.append([field[kept] for field in (*decisions, tokens)])
        *fields, tokens = map(np.concatenate, zip(*turns))
        return Decisions(*fields), tokens, context
