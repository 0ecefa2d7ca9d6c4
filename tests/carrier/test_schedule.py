from collections import Counter

import pytest
import yaml

from hydrarig.carrier import Schedule, WriteMode

OFF, FUSE, COMPLETE, ALL = WriteMode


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
