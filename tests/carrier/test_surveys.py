from dataclasses import replace

import numpy as np
import pytest

from hydrarig.carrier.surveys import Surveys
from hydrarig.frames import SurveyLayout

LAYOUT = SurveyLayout()


@pytest.mark.parametrize(
    ("array", "where", "value", "message"),
    [
        ("ids", 12, 11, "frames overlap"),
        ("ids", 3, 40, "frames are unordered"),
        ("ids", 0, -1, "frame ids must not be negative"),
        ("pose", np.s_[5, :3, :3], 1.01 * np.eye(3), "frame 5 has a pose that is not rigid"),
        ("pose", np.s_[6, :3, :3], -np.eye(3), "frame 6 has a pose that is not rigid"),
        ("pose", (7, 3, 0), 0.5, "frame 7 has a pose that is not rigid"),
        ("pose", (8, 1, 3), np.nan, "frame 8 has a pose that is not rigid"),
        ("lens", (2, 0, 0), 0, "frame 2 has a lens that is not"),
        ("depth", 14, np.nan, "query frame 14 has no valid depth"),
        ("depth", 15, -1, "query frame 15 has no valid depth"),
        ("depth", np.s_[:4], 0, "its warm-up frames have no valid depth"),
    ],
)
def test_a_faulty_episode_is_refused_by_name(episodes, bounds, array, where, value, message):
    index = episodes(3)
    getattr(index[2].frames, array)[where] = value
    with pytest.raises(ValueError, match=f"episode room2: {message}"):
        Surveys(index, LAYOUT, split="train", bounds=bounds, observed_depth=True)


def test_a_faulty_index_is_refused(episodes):
    first, second = episodes(2)
    for index, message in (
        ([], "the train split has no episodes"),
        ([first, first], "room0: its id appears twice"),
        ([first, replace(second, split="test")], "room1: it is in the test split"),
        (
            [replace(first, frames=first.frames[:9])],
            "room0: it has 9 frames, but survey asks for 4",
        ),
    ):
        with pytest.raises(ValueError, match=message):
            Surveys(index, LAYOUT, split="train")


def test_views_of_nothing_within_the_bounds_are_left_out(episodes, bounds):
    index = episodes(3)
    index[0].frames.depth[12:] = index[1].frames.depth[13] = 50
    kept = Surveys(index, LAYOUT, split="train", bounds=bounds)
    assert {s.id: s.queries.ids.tolist() for s in kept} == {
        "room1": [12, 14, 15],
        "room2": [12, 13, 14, 15],
    }
    with pytest.raises(ValueError, match="no train query sees anything within the bounds"):
        Surveys(index[:1], LAYOUT, split="train", bounds=bounds)


def test_the_cache_is_bounded_and_changes_nothing(episodes):
    index = episodes(8)
    index[7].frames.depth[13, 0, :2] = np.inf, -2
    small, whole = (Surveys(index, LAYOUT, split="train", cache_bytes=n) for n in (10**5, 10**9))
    assert 0 < small.cached_bytes <= 10**5 < whole.cached_bytes
    assert all(np.array_equal(a.queries.depth, b.queries.depth) for a, b in zip(small, whole))
    assert small[7].queries.depth[1, 0, :2].tolist() == [0, 0]
