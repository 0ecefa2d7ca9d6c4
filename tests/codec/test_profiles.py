"""Grids and selection rules against worked examples; resampling; the search scheme."""

from itertools import product

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from hydrarig.codec import ActionCodec, Component, Profile, resample, stock
from tests.codec.walks import TOLERANCE, held_out, walks


def plain(profile):
    still = np.zeros((4, len(profile.columns)))
    return ActionCodec.fit([still], scheme="bins", profile=profile, horizon=4)


def decoded(part, chunk, overflow="refuse"):
    codec = plain(Profile(components=[part], overflow=overflow))
    return codec.decode(codec.encode(np.reshape(chunk, (1, len(chunk), -1))))[0]


def test_stock_grids():
    # Rotation: r = 0.25 √3 + 0.02 and ceil(√3 r / 0.02) + 1 = 41; at order 2, 19.
    assert plain(stock.end_effector(1)).report["bins"] == [17] * 3 + [41] * 3 + [2]
    assert plain(stock.end_effector(2)).report["bins"] == [9] * 3 + [19] * 3 + [2]
    assert plain(stock.joint(1)).report["bins"] == [89, 89, 61, 49, 25, 19, 19, 2]


def test_each_side_of_zero_has_its_own_step_and_ties_go_down():
    part = Component(name="x", columns=[0], tolerance=0.3, order=0, position=(-0.5, 1.5))
    assert decoded(part, [-0.25, 0.25, 0.8, 1.7])[:, 0].tolist() == [-0.5, 0, 1, 1.5]


def test_the_gripper_is_clipped_to_two_levels():
    codec, chunk = plain(stock.joint(joints=1)), np.array([[[0, -3], [0, 0.5], [0, 0.6], [0, 9.0]]])
    assert codec.decode(codec.encode(chunk))[0, :, 1].tolist() == [0, 0, 1, 1]


def test_smooth_does_not_turn_back_within_tolerance():
    shared = {"name": "x", "columns": [0], "tolerance": 0.8, "order": 1, "increment": (-1, 1)}
    path = [1.0, 0.3, 0.1]
    assert decoded(Component(**shared), path)[:, 0].tolist() == [1, 0, 0]
    assert decoded(Component(**shared, selection="smooth"), path)[:, 0].tolist() == [1, 1, 0]


def test_limits_refuse_by_column_and_step_unless_clipping_is_asked_for():
    part = Component(
        name="x", columns=[0], tolerance=0.6, order=1, increment=(-1, 1), position=(-9, 2.5)
    )
    with pytest.raises(ValueError, match=r"column 0 \(x\) .* step 1 of chunk 0"):
        decoded(part, [1, 4, 4, 4])
    assert decoded(part, [1, 4, 4, 4], "clip")[:, 0].tolist() == [1, 2, 2.5, 2.5]
    assert decoded(part, [1, 4, 4, 4], "escape")[:, 0].tolist() == [1, 4, 4, 4]


@pytest.mark.parametrize("selection", ["smooth", "momentum_lazy"])
def test_rotation_selection_matches_an_exhaustive_search(selection):
    path = np.random.default_rng(0).normal(0, 0.008, (30, 3)).cumsum(0)
    part = Component(
        name="r",
        columns=[0, 1, 2],
        space="rotvec",
        tolerance=0.02,
        order=1,
        selection=selection,
        increment=(-0.1, 0.1),
    )
    codec = plain(Profile(components=[part]))
    chosen = np.nansum(
        codec.token_cells()[codec.encode(path[None])[0], 0].reshape(-1, 3, 3), axis=1
    )
    cells = np.array(list(product(range(-4, 5), repeat=3)))
    turns = cells * np.nanmax(codec.token_cells()) / (codec.report["bins"][0] // 2)
    pose, last, heading = Rotation.identity(), len(cells) // 2, np.zeros(3)
    for target, turn in zip(Rotation.from_rotvec(path), chosen):
        error = ((pose * Rotation.from_rotvec(turns)).inv() * target).magnitude()
        effort = [np.abs(cells).sum(1), (cells != 0).sum(1)] * (selection == "momentum_lazy")
        if selection == "smooth" or error[last] > 0.02:
            last = np.lexsort([error, *effort, cells @ heading < 0, error > 0.02])[0]
        np.testing.assert_allclose(turn, turns[last], atol=1e-12)
        pose = pose * Rotation.from_rotvec(turn)
        heading = cells[last] if cells[last].any() else heading


@pytest.mark.parametrize(("composition", "moving"), [("right", 0), ("left", 1)])
def test_composition_decides_the_frame_of_a_cell(composition, moving):
    part = Component(
        name="r",
        columns=[0, 1, 2],
        space="rotvec",
        tolerance=0.01,
        order=1,
        composition=composition,
        increment=(-0.2, 0.2),
    )
    codec, start = plain(Profile(components=[part])), Rotation.from_euler("z", np.pi / 2)
    turned = (start * Rotation.from_euler("x", 0.1)).as_rotvec()
    (row,) = codec.encode(turned[None, None], start.as_rotvec()[None])
    cell = np.nansum(codec.token_cells()[row, 0], axis=0)
    np.testing.assert_allclose(cell, 0.1 * np.eye(3)[moving], atol=0.006)
    np.testing.assert_allclose(
        codec.gaps(start.as_rotvec()[None, None], turned[None, None])[0, 0], cell, atol=0.006
    )


def test_resampling_follows_each_kind_of_column_and_reports_its_error():
    def motion(times):
        turn = Rotation.from_rotvec((2.5 + times)[:, None] * [0, 0, 1]).as_rotvec()
        return np.c_[
            np.sin(3 * times), times**2, np.clip(40 * (times - 0.5), 0, 1), turn, times > 0.3
        ]

    source = motion(np.linspace(0, 1, 60))
    result = resample(source, 30, 15, stock.end_effector())
    expected = motion(np.linspace(0, 1, 30))
    np.testing.assert_allclose(
        result.actions[:, [0, 1, 3, 4, 5]], expected[:, [0, 1, 3, 4, 5]], atol=1e-3
    )
    assert set(result.actions[:, 6]) == {0, 1}
    assert -0.05 <= result.actions[:, 2].min() <= result.actions[:, 2].max() <= 1.05
    back = resample(result.actions, 15, 30, stock.end_effector()).actions
    np.testing.assert_allclose(result.max_error[:3], np.abs(back - source).max(axis=0)[:3])
    assert result.max_error[2] > 0.05 > result.max_error[3]


def test_search_spells_smooth_motion_in_fewer_tokens():
    chunks, previous = (part[..., :2] * [1, 0.2] for part in held_out(100, 12))
    counts = {}
    for scheme in ("set_bpe", "search"):
        codec = ActionCodec.fit(
            walks(0, 30)[..., :2] * [1, 0.2],
            scheme=scheme,
            tolerance=TOLERANCE[1],
            horizon=12,
            vocab_size=256,
            fit_actions=8000,
        )
        assert codec.scheme == scheme
        counts[scheme] = sum(map(len, codec.encode(chunks, previous)))
    assert counts["search"] < 0.85 * counts["set_bpe"]


def test_search_gives_way_where_set_bpe_is_shorter():
    noise = np.random.default_rng(0).integers(0, 5, (16, 60, 4))
    codec = ActionCodec.fit(
        np.tile(noise, 4),
        scheme="search",
        tolerance=0.4,
        horizon=4,
        vocab_size=512,
        fit_actions=2000,
    )
    rates = codec.report["contest_tokens_per_action"]
    assert codec.scheme == "set_bpe"
    assert rates["set_bpe"] < rates["search"]
