import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hydrarig.agents.replay import Replay
from hydrarig.envs.base import Goals


def fill(replay, episodes):
    """Episodes of (length, finished), observed as (episode, time); actions number the steps."""
    number = 0
    for episode, (length, finished) in enumerate(episodes):
        replay.start(np.array([episode, 0]))
        for time in range(1, length + 1):
            done = finished and time == length
            replay.add(np.array([number]), time, 1 - done, done, np.array([episode, time]))
            number += 1
    return replay


@given(
    st.lists(st.tuples(st.integers(1, 12), st.booleans()), min_size=1, max_size=8),
    st.integers(1, 30),
    st.integers(1, 5),
)
def test_sequences_are_the_latest_steps_in_order_within_one_episode(episodes, capacity, length):
    replay = fill(Replay(capacity, 2, 1, seed=0), episodes)
    total = sum(steps for steps, _ in episodes)
    assert len(replay) == min(total, capacity)
    batch = replay.sample(600, length)
    assert set(batch.actions[:, 0, 0]) == set(range(total - len(replay), total))

    episode, start = batch.observations[:, :1].astype(int).transpose(2, 0, 1)
    end, finished = np.array(episodes)[episode].transpose(2, 0, 1)
    times = start + np.arange(length + 1)
    assert (batch.observations[..., 0] == episode).all()
    assert (batch.observations[..., 1] == np.minimum(times, end)).all()
    after = times[:, 1:]
    assert (batch.valid == (after <= end)).all()
    assert (batch.rewards == np.where(after <= end, after, 0)).all()
    assert (batch.discounts == 1 - finished * (after == end)).all()
    assert (batch.dones == finished * (after >= end)).all()


def test_a_short_episode_gets_its_share_of_steps_not_of_episodes():
    replay = fill(Replay(2000, 2, 1, seed=0), [(10, True), (1000, True)])
    share = (replay.sample(20000, 3).observations[:, 0, 0] == 0).mean()
    assert share == pytest.approx(10 / 1010, rel=0.25)


def test_an_episode_longer_than_the_capacity_leaves_its_latest_steps():
    replay = fill(Replay(8, 2, 1, seed=0), [(50, True)])
    assert set(replay.sample(200, 1).actions.ravel()) == set(range(42, 50))


def test_abandoned_episodes_take_no_room_for_good():
    replay = fill(Replay(10, 2, 1, seed=0), [(7, False)] * 5 + [(10, True)])
    assert len(replay) == 10
    assert set(replay.sample(200, 1).observations[:, 0, 0]) == {5}


def test_sampling_does_no_work_for_each_episode():
    def peak(episodes):
        replay = fill(Replay(5000, 2, 1, seed=0), episodes)
        tracemalloc.start()
        replay.sample(8, 2)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak([(1, True)] * 5000) < peak([(5000, True)]) + 2500  # half a byte an episode


def test_arrays_are_copied_in_and_out():
    replay, buffer = Replay(4, 1, 1, seed=0), np.ones(1, np.float32)
    replay.start(buffer)
    buffer[:] = 2
    replay.add(buffer, 0, 1, False, buffer)
    buffer[:] = 3
    replay.sample(1, 1).actions[:] = 4
    batch = replay.sample(1, 1)
    assert batch.observations.ravel().tolist() == [1, 2] and batch.actions.item() == 2


def test_a_restored_buffer_continues_its_open_episode_and_its_draws():
    original = fill(Replay(9, 2, 1, seed=0), [(8, True), (4, False)])
    original.sample(5, 2)
    restored = Replay(9, 2, 1, seed=1)
    restored.load_state_dict(original.state_dict())
    for replay in (original, restored):
        replay.add(np.array([12]), 5, 1, True, np.array([1, 5]))
    np.testing.assert_equal(restored.sample(50, 3), original.sample(50, 3))


def test_hindsight_sets_goals_that_the_same_episode_reached_later():
    goals = Goals(np.array([0]), np.array([1]), lambda got, wanted: (got == wanted)[:, 0] - 1.0)
    replay = Replay(15, 2, 1, seed=0, goals=goals, hindsight=0.75)
    for origin in (0, 100):
        replay.start(np.array([origin, -1]))
        for time in range(1, 11):
            replay.add(np.zeros(1), -1, 1, time == 10, np.array([origin + time, -1]))
    batch = replay.sample(400, 2)
    place, goal = batch.observations.transpose(2, 0, 1)
    changed = goal[:, 0] != -1
    assert changed.sum() == 300 and (goal == goal[:, :1]).all()
    assert set((goal - place)[changed, 0]) == set(range(1, 11))
    assert (batch.rewards == ((place == goal)[:, 1:] - 1.0) * batch.valid).all()
