from collections import Counter

import pytest
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.baselines.carrier_plain import deal
from hydrarig.carrier import Action, Schedule
from hydrarig.carrier.training import Cycle

OFF, FUSE, COMPLETE, ALL = Action


def test_actions_and_trajectories_each_fill_half_a_cycle():
    entries = Schedule(
        stream=2,
        actions=("fuse", "Complete", "ALL", "FUSE"),
        trajectories=(("off", "all"), ("all", "off"), ("OFF", "ALL")),
    ).entries()
    assert Counter(entries[:6]) == {(FUSE, FUSE): 2, (COMPLETE, COMPLETE): 2, (ALL, ALL): 2}
    assert Counter(entries[6:]) == {(OFF, ALL): 3, (ALL, OFF): 3}


def test_trajectories_alone_with_yamls_unquoted_off():
    schedule = Schedule(stream=2, **yaml.safe_load("trajectories: [[OFF, fuse]]"))
    assert schedule.entries() == [(OFF, FUSE)] == [schedule.deployed()]
    assert Schedule(stream=2, actions=("all",), deploy=False).deployed() == (OFF, OFF)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "actions and trajectories are both empty"),
        ({"actions": (True,)}, "actions must be among"),
        ({"trajectories": (("all",),)}, "trajectories must give one action for each of the 2"),
        ({"actions": ("all",), "deploy": "some"}, "deploy must be among"),
    ],
)
def test_wrong_schedules_are_refused(fields, message):
    with pytest.raises(ValueError, match=message):
        Schedule(stream=2, **fields)


@given(st.integers(1, 9), st.integers(0, 99), st.lists(st.integers(0, 40), max_size=8))
def test_a_cycle_deals_like_the_plain_one_wherever_it_resumes(count, seed, draws):
    dealer, cycle = deal(count, torch.Generator().manual_seed(seed)), Cycle(count, seed)
    dealt = [next(dealer) for _ in range(41)]
    assert [cycle[draw] for draw in draws] == [dealt[draw] for draw in draws]
