"""`ordered` and the peers."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.fft import dct, idct
from scipy.spatial.transform import Rotation

from hydrarig.codec import ActionCodec

SCHEMES = ["ordered", "fast", "bspline", "uniform"]


def paths(seed, width=3):
    steps = np.random.default_rng(seed).normal(0, 0.002, (30, 60, width))
    return steps.cumsum(1).cumsum(1) + np.random.default_rng(seed).normal(size=(30, 1, width))


CHUNKS, BEFORE = paths(1)[:, 21:29], paths(1)[:, 20]


@cache
def fitted(scheme, **options):
    return ActionCodec.fit(paths(0), scheme=scheme, horizon=8, **options)


def round_trip(codec, chunks=CHUNKS, before=BEFORE):
    return codec.decode(codec.encode(chunks, before), before, horizon=chunks.shape[1])


@settings(max_examples=60)
@given(st.data(), st.sampled_from([32, 64]), st.integers(1, 11), st.sampled_from([None, 1e-4]))
def test_ordered_keeps_any_finite_chunk_within_tolerance(data, bits, horizon, tolerance):
    numbers = st.floats(allow_nan=False, allow_infinity=False, width=bits)
    numbers |= st.floats(-2048, 2048, width=bits)
    path = data.draw(arrays(f"float{bits}", (2, horizon + 1, 3), elements=numbers))
    codec = fitted("ordered", tolerance=tolerance)
    decoded = round_trip(codec, path[:, 1:], path[:, 0])
    for result in (decoded, decoded.astype(path.dtype)):
        assert (abs(result.astype(float) - path[:, 1:]) <= codec.tolerance).all()


def test_each_ordered_token_refines_the_last():
    codec = fitted("ordered", depth=4)
    rows = codec.encode(CHUNKS, BEFORE)
    prefixes = (codec.decode([row[:count] for row in rows], BEFORE) for count in range(5))
    errors = [np.sqrt(np.square(decoded - CHUNKS).mean()) for decoded in prefixes]
    assert (np.divide(errors[1:], errors[:-1]) < 0.9).all()
    assert errors[-1] < 0.15 * errors[0]


def test_a_chosen_tolerance_follows_the_data_and_needs_few_corrections():
    codec = fitted("ordered")
    large = ActionCodec.fit(paths(0) * [1, 1, 1024], scheme="ordered", horizon=8)
    np.testing.assert_allclose(large.tolerance, codec.tolerance * [1, 1, 1024])
    assert np.median([len(row) for row in codec.encode(CHUNKS, BEFORE)]) == codec.tokenizer.depth


@pytest.mark.parametrize("space", ["rotvec", "euler", "quaternion_xyzw"])
def test_ordered_bounds_a_rotations_angle(space):
    def written(vectors):
        turns = Rotation.from_rotvec(vectors.reshape(-1, 3))
        forms = {"rotvec": turns.as_rotvec(), "euler": turns.as_euler("xyz")}
        return forms.get(space, 3 * turns.as_quat()).reshape(*vectors.shape[:2], -1)

    columns = range(4 if "quaternion" in space else 3)
    turn = {"name": "turn", "columns": columns, "space": space, "tolerance": 0.01}
    codec = ActionCodec.fit(
        written(paths(0)), scheme="ordered", horizon=8, profile={"components": [turn]}
    )
    assert 0.003 < max(codec.score(written(3 * paths(1)))["max_error"]) <= 0.01


@pytest.mark.parametrize("scheme", SCHEMES)
def test_whatever_the_mask_allows_ends_and_decodes(scheme):
    codec, rng = fitted(scheme), np.random.default_rng(0)
    stream, rows = codec.stream(BEFORE), [[] for _ in BEFORE]
    while not stream.done.all():
        mask = stream.mask()
        assert (mask.any(axis=1) != stream.done).all()
        tokens = np.where(stream.done, -1, (mask * rng.random(mask.shape)).argmax(axis=1))
        stream.push(tokens)
        rows = [[*row, token] if token >= 0 else row for row, token in zip(rows, tokens)]
    assert max(map(len, rows)) <= codec.max_tokens()
    np.testing.assert_array_equal(codec.decode(rows, BEFORE), stream.actions())
    assert np.isfinite(stream.actions()).all()
    with pytest.raises(ValueError, match="illegal token 0 in row 0"):
        codec.decode([[*rows[0], 0]], BEFORE[:1])


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_saved_codec_gives_the_same_ids_and_actions(scheme, tmp_path):
    (codec := fitted(scheme)).save(tmp_path)
    loaded = ActionCodec.load(tmp_path)
    assert loaded.encode(CHUNKS, BEFORE) == codec.encode(CHUNKS, BEFORE)
    np.testing.assert_array_equal(round_trip(loaded), round_trip(codec))
    np.testing.assert_array_equal(loaded.tolerance, codec.tolerance)


def test_fast_is_the_papers_transform_and_its_merges_lose_nothing():
    codec, windows = fitted("fast", scale=10.0, order=0), paths(0)[:, 21:29]
    centre, step = (codec.tokenizer.arrays()[name] for name in ("centre", "step"))
    low, high = np.quantile(paths(0), [0.01, 0.99], axis=(0, 1))
    np.testing.assert_allclose(step, (high - low) / 20, rtol=0.05)
    rounded = np.rint(dct(windows - centre, axis=1, norm="ortho") / step) * step
    wanted = idct(rounded, axis=1, norm="ortho") + centre
    np.testing.assert_allclose(round_trip(codec, windows), wanted, atol=1e-12)
    assert max(map(len, codec.encode(windows))) < 6  # of 24 coefficients


def test_fast_rounds_to_half_the_tolerance():
    errors = fitted("fast", tolerance=0.004).score(paths(0))["rms_error"]
    np.testing.assert_allclose(errors, 0.002, rtol=0.1)


def test_a_spline_holds_a_cubic_and_uniform_bins_half_a_step():
    time = np.linspace(0, 1, 8)[:, None]
    cubic = (time**3 - time)[None].repeat(3, axis=2)
    spline = fitted("bspline", order=0, bins=4096)
    assert len(spline.encode(cubic)[0]) == 4 * 3
    np.testing.assert_allclose(round_trip(spline, cubic, BEFORE[:1]), cubic, atol=2e-3)
    worst = fitted("uniform", order=0).score(paths(0))["max_error"]
    np.testing.assert_allclose(worst, np.ptp(paths(0), axis=(0, 1)) / 512, rtol=0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scheme": "ordered", "vocab_size": 64}, "vocab_size must be at least 94"),
        ({"scheme": "ordered", "order": 2}, "order must be 0"),
        ({"scheme": "fast", "vocab_size": 8}, "vocab_size 8 is below"),
        ({"scheme": "fast", "depth": 3}, "depth does not apply"),
        ({"scheme": "uniform", "active": [[0, 1, 3]] * 30}, "active does not apply"),
    ],
)
def test_what_they_cannot_do_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        ActionCodec.fit(paths(0), horizon=8, **options)
