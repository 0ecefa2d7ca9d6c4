"""The error bound, on hostile chunks, random profiles and real recordings."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.transform import Rotation

from benchmarks.codec_data import chunks_of, recording
from hydrarig.codec import ActionCodec, Component, Profile, stock
from tests.codec.walks import SCHEMES, TOLERANCE, fitted, held_out, walks

SMALL = {"vocab_size": 400, "fit_actions": 300}
seeds = st.integers(0, 2**31)


def round_trip(codec, chunks, previous, **more):
    rows = codec.encode(chunks, previous=previous, **more)
    return codec.decode(rows, previous=previous, horizon=chunks.shape[1], **more)


def assert_within(decoded, chunks, tolerance):
    assert (np.abs(decoded - chunks) <= tolerance).all()
    assert (np.abs(decoded.astype(chunks.dtype) - chunks) <= tolerance).all()


def as_rotation(values, space):
    flat = np.array(values, float).reshape(-1, values.shape[-1])
    if space.startswith("quaternion"):
        return Rotation.from_quat(flat, scalar_first=space.endswith("wxyz"))
    return Rotation.from_rotvec(flat) if space == "rotvec" else Rotation.from_euler("xyz", flat)


def angles(first, second, space):
    return (as_rotation(first, space).inv() * as_rotation(second, space)).magnitude()


@pytest.mark.parametrize("scheme", SCHEMES)
@settings(max_examples=40)
@given(data=st.data(), bits=st.sampled_from([32, 64]), steps=st.integers(1, 9))
def test_any_finite_chunk(scheme, data, bits, steps):
    numbers = st.floats(-3, 3, width=bits) | st.floats(
        allow_nan=False, allow_infinity=False, width=bits
    )
    values = data.draw(arrays(f"float{bits}", (2, steps + 1, 5), elements=numbers))
    chunks = values[:, 1:]
    assert_within(round_trip(fitted(scheme), chunks, values[:, 0]), chunks, TOLERANCE)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("offset", [0, 1e3, 1e5, 1e8])
def test_large_offsets_and_jumps_in_float32(scheme, offset):
    chunks, previous = held_out(60)
    chunks[::2, 3:] += np.geomspace(0.1, 1e6, 30)[:, None, None] * [1, -1, 1, -1, 1]
    chunks, previous = chunks + np.float32(offset), previous + np.float32(offset)
    assert_within(round_trip(fitted(scheme), chunks, previous), chunks, TOLERANCE)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_constant_and_two_level_columns_are_exact(scheme):
    chunks, previous = held_out()
    previous[::2, 3] = 0.4
    decoded = round_trip(fitted(scheme), chunks, previous)
    np.testing.assert_array_equal(decoded[..., 3:].astype(np.float32), chunks[..., 3:])


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_forced_order_of_zero_codes_positions(scheme):
    codec = ActionCodec.fit(
        walks(0), scheme=scheme, tolerance=TOLERANCE, horizon=6, order=0, **SMALL
    )
    chunks, previous = held_out()
    assert not codec.orders.any()
    assert_within(codec.decode(codec.encode(chunks, previous), previous + 1), chunks, TOLERANCE)


def test_orders_are_chosen_by_column():
    assert fitted("set_bpe").orders[:3].tolist() == [2, 1, 0]


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(
    "episode", [np.zeros((1, 2)), np.full((9, 1), 3.5), np.eye(3)[:, :2] * [1, 2]]
)
def test_degenerate_corpora(scheme, episode):
    codec = ActionCodec.fit([episode], scheme=scheme, tolerance=0.01, horizon=4, vocab_size=64)
    chunks = np.random.default_rng(0).normal(size=(5, 4, episode.shape[1]))
    assert_within(round_trip(codec, chunks, chunks[:, 0] / 2), chunks, 0.01)


@settings(max_examples=40)
@given(
    seed=seeds,
    scheme=st.sampled_from(SCHEMES),
    input_order=st.integers(0, 2),
    order=st.integers(0, 2),
    smooth=st.booleans(),
    limited=st.booleans(),
)
def test_random_additive_profiles(seed, scheme, input_order, order, smooth, limited):
    rng = np.random.default_rng(seed)
    tolerance, scale = rng.uniform(0.02, 0.1, 2), rng.uniform(0.5, 3)
    limits = {("position", "increment", "change")[order]: (-rng.random(), rng.random(2))}
    part = Component(
        name="motion",
        columns=(1, 0),
        tolerance=tolerance,
        scale=scale,
        input_order=input_order,
        order=order,
        selection="smooth" if smooth and order else "nearest",
        **limits if limited else {},
    )
    profile = Profile(components=[part], overflow="escape", boundary="increment")
    episodes = rng.normal(0, 0.1, (4, 16, 2)).cumsum(1)
    codec = ActionCodec.fit(episodes[:2], scheme=scheme, profile=profile, horizon=6, **SMALL)
    chunks = episodes[:, 8:] * [[[1]], [[1]], [[1]], [[300]]]
    error = round_trip(codec, chunks, episodes[:, 7], velocity=rng.normal(0, 0.1, (4, 2))) - chunks
    for _ in range(input_order):
        error = error.cumsum(1)
    assert (np.abs(error[..., ::-1] * scale) <= tolerance).all()


@settings(max_examples=50)
@given(
    seed=seeds,
    scheme=st.sampled_from(SCHEMES),
    space=st.sampled_from(["rotvec", "euler", "quaternion_xyzw", "quaternion_wxyz"]),
    composition=st.sampled_from(["left", "right"]),
    input_order=st.integers(0, 1),
    rule=st.sampled_from(
        [
            (None, None),
            (1, "nearest"),
            (2, "nearest"),
            (1, "smooth"),
            (2, "smooth"),
            (1, "momentum_lazy"),
        ]
    ),
)
def test_random_rotation_profiles(seed, scheme, space, composition, input_order, rule):
    rng = np.random.default_rng(seed)
    drift = rng.normal(0, 0.04, (4, 14, 3)).cumsum(1)
    drift[3] = rng.normal(0, 2, (14, 3))
    # Half turns wrap the roll angle and flip rotation vectors; the pitch sits at gimbal lock.
    starts = Rotation.from_euler(
        "xyz", [[np.pi, 0, 0], [0, np.pi / 2, 0], [0, 0, -np.pi], [1, 2, 3]]
    )
    turns = Rotation.concatenate(
        [start * Rotation.from_rotvec(path) for start, path in zip(starts, drift)]
    )
    if space.startswith("quaternion"):
        flat = turns.as_quat(scalar_first=space.endswith("wxyz")) * rng.choice([-1, 1], (56, 1))
    else:
        flat = turns.as_rotvec() if space == "rotvec" else turns.as_euler("xyz")
    episodes = np.dstack([flat.reshape(4, 14, -1), drift[..., :1]]).astype(np.float32)
    tolerance = rng.uniform(0.005, 0.1)
    part = Component(
        name="wrist",
        columns=range(flat.shape[1]),
        space=space,
        composition=composition,
        tolerance=tolerance,
        input_order=input_order,
        order=rule[0],
        selection=rule[1],
    )
    profile = Profile(components=[part], boundary="increment")
    codec = ActionCodec.fit(
        episodes[:2], scheme=scheme, profile=profile, tolerance=0.01, horizon=6, **SMALL
    )
    chunks, velocity = episodes[:, 2:], codec.velocity(episodes[:, 0], episodes[:, 1])
    decoded = round_trip(codec, chunks, episodes[:, 1], velocity=velocity)
    assert_within(decoded[..., -1], chunks[..., -1], 0.01)
    have = want = Rotation.identity(4)
    for step in range(12):
        new = as_rotation(decoded[:, step, :-1], space), as_rotation(chunks[:, step, :-1], space)
        if input_order:
            new = (
                (new[0] * have, new[1] * want)
                if composition == "left"
                else (have * new[0], want * new[1])
            )
        have, want = new
        assert (have.inv() * want).magnitude().max() <= tolerance


@pytest.mark.parametrize("scheme", SCHEMES)
def test_mixed_widths_and_inactive_columns(scheme):
    subsets = [None, (0, 1, 3), None, (0, 2)] * 2
    episodes = [one[:, some or slice(None)] for one, some in zip(walks(0, 8), subsets)]
    codec = ActionCodec.fit(
        episodes, scheme=scheme, tolerance=TOLERANCE, horizon=6, active=subsets, **SMALL
    )
    assert codec.report["trajectories_by_width"] == {"5": 4, "3": 2, "2": 2}
    chunks, previous = held_out()
    chunks[0, 2] += 40
    for some in ([0, 1, 3], [2], [1, 4], [0, 1, 2, 3, 4]):
        decoded = round_trip(codec, chunks[..., some], previous[:, some], active=some)
        assert_within(decoded, chunks[..., some], TOLERANCE[some])


@pytest.mark.parametrize("name", ["g1-arm", "pusht", "cr5", "g1-v21"])
@pytest.mark.parametrize("scheme", SCHEMES[1:])
def test_real_recordings(shared_data, name, scheme):
    episodes, horizon = recording(name)
    tolerance = 0.005 * np.ptp(np.concatenate(episodes), axis=0)
    codec = ActionCodec.fit(
        episodes[:2],
        scheme=scheme,
        tolerance=tolerance,
        horizon=horizon,
        vocab_size=512,
        fit_actions=500,
    )
    chunks, previous = chunks_of(episodes[2::3], horizon)
    assert_within(round_trip(codec, chunks, previous), chunks, tolerance)


def droid(folder):
    table = np.loadtxt(folder / "arrays/droid.csv", delimiter=",", skiprows=1, dtype=np.float32)
    return [table[table[:, 0] == episode, 1:] for episode in np.unique(table[:, 0])]


@pytest.mark.parametrize("scheme", SCHEMES[1:])
@pytest.mark.parametrize("space", ["euler", "quaternion_wxyz"])
def test_real_rotations(shared_data, scheme, space):
    episodes = droid(shared_data) if space == "euler" else recording("robotasks")[0]
    turning = [3, 4, 5] if space == "euler" else [3, 4, 5, 6]
    profile = Profile(
        components=[Component(name="wrist", columns=turning, space=space, tolerance=0.01)]
    )
    codec = ActionCodec.fit(
        episodes[:3], scheme=scheme, profile=profile, tolerance=0.005, horizon=15, **SMALL
    )
    chunks, previous = chunks_of(episodes, 15)
    decoded = round_trip(codec, chunks, previous).astype(np.float32)
    assert_within(decoded[..., :3], chunks[..., :3], 0.005)
    assert angles(decoded[..., turning], chunks[..., turning], space).max() <= 0.01
    assert max(codec.score(episodes[:2])["max_error"][3:6]) == pytest.approx(0.009, abs=0.001)


def test_the_second_order_stock_profile_never_saturates_silently(shared_data):
    episodes = droid(shared_data)
    for episode in episodes:
        episode[:, 3:6] = as_rotation(episode[:, 3:6], "euler").as_rotvec()
    with pytest.raises(ValueError, match=r"column \d \(\w+\) leaves the profile's limits at step"):
        ActionCodec.fit(episodes, profile=stock.end_effector(2), horizon=15, **SMALL)
    worst = {}
    for overflow in ("escape", "clip"):
        codec = ActionCodec.fit(
            episodes, profile=stock.end_effector(2, overflow), horizon=15, **SMALL
        )
        worst[overflow] = max(codec.score(episodes)["max_error"] / codec.tolerance)
    assert worst["escape"] <= 1 < worst["clip"]
