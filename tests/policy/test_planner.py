from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from hydrarig.policy import offline
from hydrarig.policy.planner.effects import EffectTable, token_effects

SCHEMES = ["bins", "bpe", "set_bpe", "unified_set_bpe", "sparse_set_bpe", "search"]


def observations(data, count):
    steps = np.random.default_rng(1).integers(len(data), size=count)
    return steps, data.observation(steps, np.empty((count, 0)))


@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize("scheme", SCHEMES[1:])
def test_a_tokens_effect_is_what_the_decoder_does_with_it(wander, codec_of, scheme, order):
    codec = codec_of(wander(), scheme=scheme, order=order, tolerance=0.02)
    tables = [token_effects(codec, column) for column in range(codec.width)]
    rng, stream = np.random.default_rng(0), codec.stream(np.full((16, 3), 0.1))
    while not stream.done.all():
        legal, cursor, before = stream.mask(), stream.cursor.copy(), stream.actions()
        legal[:, codec.escape_tokens] = False
        tokens = np.where(stream.done, -1, (legal * rng.random(legal.shape)).argmax(axis=1))
        stream.push(tokens)
        for row in np.flatnonzero(tokens >= 0):
            frame, column = cursor[row]
            effect, replaces = (table[tokens[row], : 4 - frame] for table in tables[column])
            covered = ~np.isnan(effect)
            expected = np.where(replaces, effect, before[row, frame:] + effect)
            # A sparse token holds an order-0 value only until a cell that was written earlier.
            if scheme == "sparse_set_bpe" and order == 0:
                covered &= (
                    ~np.isnan(codec.token_cells()[tokens[row], :1])
                    & (np.arange(4 - frame) == 0)[:, None]
                )
            np.testing.assert_allclose(
                stream.actions()[row, frame:][covered], expected[covered], atol=1e-6
            )


@settings(max_examples=15)
@given(st.integers(0, 10**6))
def test_the_sparse_product_and_its_gradient_match_a_dense_sum(seed):
    rng = np.random.default_rng(seed)
    effects = np.where(rng.random((9, 3, 2)) < 0.4, rng.normal(size=(9, 3, 2)), np.nan)
    replaces = rng.random(effects.shape) < 0.5
    coefficients = torch.tensor(
        rng.normal(size=(5, 3, 2, 3, 2)), dtype=torch.float32, requires_grad=True
    )
    kinds = np.stack([~replaces, replaces]) & ~np.isnan(effects)
    dense = np.stack([np.where(kinds, effects**power, 0) for power in range(3)])
    expected = torch.einsum("bpktd,pkvtd->bv", coefficients, torch.tensor(dense).float())
    scores = EffectTable(effects, replaces)(coefficients)
    torch.testing.assert_close(scores, expected)
    weights = torch.tensor(rng.normal(size=scores.shape)).float()
    torch.testing.assert_close(
        *(torch.autograd.grad(s, coefficients, weights) for s in (scores, expected))
    )


@pytest.mark.parametrize("scheme", ["bpe", "sparse_set_bpe"])
def test_the_probabilities_of_the_legal_tokens_sum_to_one(wander, codec_of, train, scheme):
    codec = codec_of(wander(), scheme=scheme)
    policy, data = train(wander(), codec, steps=8)
    steps, observation = observations(data, 1)
    rows = codec.encode(data.chunks(steps)[0], previous=observation.previous)
    with torch.no_grad():
        plan, context = policy._plan(observation)
        for decisions, _ in policy.speller.replay(plan, observation, rows):
            legal = np.flatnonzero(decisions.legal[0])
            each = type(decisions)(*(field.repeat(len(legal), axis=0) for field in decisions))
            nats = policy.speller.surprise(each, context[each.row], legal)
            assert (-nats).exp().sum().item() == pytest.approx(1, abs=1e-4)


def error_against_holding(policy, data):
    results = offline.score_chunks(policy, data, offline.chunk_starts(data, 64))
    scores = offline.summarise(results, policy.codec.horizon)
    return scores["action_error"] / scores["hold_error"]


@pytest.mark.parametrize(
    "options",
    [
        *({"scheme": scheme} for scheme in SCHEMES),
        {"order": 0},
        {"arms": 2},
        {"order": 2, "profile": {"boundary": "increment"}},
    ],
    ids=str,
)
def test_every_codec_is_learned(wander, codec_of, train, options):
    episodes = wander(width=2 * options.get("arms", 1))
    assert error_against_holding(*train(episodes, codec_of(episodes, **options), steps=160)) < 0.3


def test_spelling_does_not_drift_from_the_plan(wander, codec_of, train):
    """Unforeseeable but smooth motion teaches the head to carry on a departure from the plan."""
    rng = np.random.default_rng(0)
    episodes = [
        replace(e, actions=rng.normal(0, 0.004, (120, 3)).cumsum(0).cumsum(0), info={})
        for e in wander(states=False)
    ]
    codec = codec_of(episodes, horizon=20, order=2, tolerance=0.002)
    policy, data = train(episodes, codec, steps=300)
    steps, observation = observations(data, 64)
    chunks, happened = data.chunks(steps)
    with torch.no_grad():
        plan = policy._plan(observation)[0]
    spelled = codec.decode(policy.tokens(observation), **observation.boundary(codec))
    planned, decoded = (abs(guess - chunks)[happened].mean() for guess in (plan, spelled))
    assert decoded < 1.1 * planned


def test_past_actions_stand_in_for_missing_states(wander, codec_of, train):
    episodes = wander(states=False)
    assert error_against_holding(*train(episodes, codec_of(episodes), steps=160)) < 0.5


def test_quaternions_constants_and_large_offsets_are_learned(wander, codec_of, train):
    def widen(path):
        turn = Rotation.from_rotvec([0, 0, 2]) * Rotation.from_rotvec(path)
        return np.hstack([turn.as_quat(), 5000 + path[:, :1], np.full((len(path), 1), 7.0)])

    episodes = [
        replace(
            e, actions=widen(e.actions), info={"previous": widen(np.array([e.info["previous"]]))[0]}
        )
        for e in wander()
    ]
    turn = {"name": "turn", "columns": [0, 1, 2, 3], "space": "quaternion_xyzw", "tolerance": 0.02}
    codec = codec_of(episodes, profile={"components": [turn]}, tolerance=[1] * 4 + [0.01, 0])
    policy, data = train(episodes, codec, steps=160)
    assert error_against_holding(policy, data) < 0.35
    assert max(policy.spec.action_low[:4]) <= -1  # a quaternion may decode with either sign


@pytest.mark.parametrize("horizon", [1, 5])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_an_untrained_policy_spells_streams_that_decode(wander, codec_of, train, scheme, horizon):
    codec = codec_of(wander(), scheme=scheme, horizon=horizon)
    policy, data = train(wander(), codec, steps=0)
    _, observation = observations(data, 12)
    rows = policy.tokens(observation._replace(state=50 * observation.state))
    assert codec.decode(rows, previous=observation.previous).shape == (12, horizon, 3)
