"""Learned rules and encoded streams against a brute-force reference."""

import numpy as np
import pytest

from hydrarig.codec import ActionCodec, Component, Profile
from tests.codec import reference
from tests.codec.walks import TOLERANCE, held_out, walks

REACH = 4


def corpus(seed):
    """Steps of -1, 0 or 1, one window an episode, so that the cells are known without the codec."""
    rng = np.random.default_rng(seed)
    width, horizon = 1 + seed % 3, 7 + seed % 2
    steps = rng.choice([-1, 0, 1], (14, horizon, width), p=[0.1, 0.65, 0.25])
    part = Component(name="all", columns=range(width), tolerance=0.6, order=1, increment=(-1, 1))
    return steps, {"profile": Profile(components=[part]), "horizon": horizon, "lookahead": REACH}


def fit(steps, options, **more):
    rest = np.zeros((len(steps), steps.shape[2]))
    return ActionCodec.fit(steps.cumsum(1), previous=rest, **options, **more)


def rules_of(codec):
    return [tuple(rule) for rule in codec.tokenizer.vocabulary.rules.tolist()]


def windows_of(steps, scheme):
    sparse, width = scheme == "sparse_set_bpe", steps.shape[2]
    atom = {-1: 0, 1: 1} if sparse else {-1: 0, 0: 1, 1: 2}
    windows = []
    for chunk in steps:
        cells = [(at, value) for at, value in np.ndenumerate(chunk) if value in atom]
        window = [(len(atom) * at[1] + atom[value], (at,)) for at, value in cells]
        if scheme != "set_bpe" and cells:
            window += [(len(atom) * width, ((frame, width),)) for frame in range(cells[-1][0][0])]
        windows.append(window)
    return windows, len(atom) * width + (scheme != "set_bpe")


@pytest.mark.parametrize("seed", range(9))
def test_bpe_matches_the_reference(seed):
    steps, options = corpus(seed)
    width = steps.shape[2]
    codec = fit(steps, options, scheme="bpe", vocab_size=60)

    def atoms(cells):
        return (cells + 1 + 3 * np.arange(width)).reshape(len(cells), -1).tolist()

    rules = reference.learn_bpe(atoms(steps), 3 * width, 60, REACH * width)
    assert len(rules) > 5
    assert rules_of(codec) == rules
    fresh = np.random.default_rng(seed).choice([-1, 0, 1], (200, 20, width), p=[0.1, 0.65, 0.25])
    expected = [reference.apply_bpe(row, rules, 3 * width) for row in atoms(fresh)]
    assert codec.encode(fresh.cumsum(1)) == expected


@pytest.mark.parametrize("scheme", ["set_bpe", "unified_set_bpe", "sparse_set_bpe"])
@pytest.mark.parametrize("seed", range(6))
def test_set_schemes_match_the_reference(scheme, seed):
    steps, options = corpus(seed)
    windows, atoms = windows_of(steps, scheme)
    end = None if scheme == "set_bpe" else steps.shape[2]
    spatial = (
        atoms + 3 if scheme == "set_bpe" or (scheme == "sparse_set_bpe" and seed > 3) else None
    )
    codec = fit(steps, options, scheme=scheme, vocab_size=atoms + 25, spatial_size=spatial)

    def oriented(rules):
        return [(min(a, b), max(a, b), 0) for a, b, _ in rules]

    first, windows = reference.learn_spatial(windows, atoms, spatial or atoms)
    lags = range(scheme == "set_bpe", REACH)
    later, windows = reference.learn_sets(windows, atoms + len(first), atoms + 25, lags, REACH, end)
    assert len(later) > 5
    assert oriented(rules_of(codec)[: len(first)]) == first
    assert rules_of(codec)[len(first) :] == later
    expected = [[token for token, _ in reference.stream_order(window, end)] for window in windows]
    assert codec.encode(steps.cumsum(1)) == expected


def test_repacking_shortens_streams_and_keeps_their_cells():
    options = {"tolerance": TOLERANCE * 4, "horizon": 12, "vocab_size": 400, "fit_actions": 5000}
    plain, packed = (
        ActionCodec.fit(walks(0, 20), repack=flag, **options) for flag in (False, True)
    )
    chunks, previous = held_out(60, 12)
    chunks[0, 3, 0] += 50
    long, short = plain.encode(chunks, previous), packed.encode(chunks, previous)
    assert all(len(a) <= len(b) for a, b in zip(short, long))
    assert sum(map(len, short)) < sum(map(len, long))
    np.testing.assert_array_equal(plain.decode(short, previous), plain.decode(long, previous))
