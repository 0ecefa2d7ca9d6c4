import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.baselines.carrier_plain import deal
from hydrarig.training.order import EpochOrder


def test_each_epoch_is_a_new_permutation():
    def epoch(number, seed):
        return [EpochOrder(20, seed)[20 * number + offset] for offset in range(20)]

    orders = [epoch(1, 0), epoch(0, 0), epoch(0, 1)]
    assert all(sorted(order) == list(range(20)) for order in orders)
    assert len(set(map(tuple, orders))) == 3


@given(st.integers(1, 9), st.integers(0, 99), st.lists(st.integers(0, 40), max_size=8))
def test_the_order_is_the_plain_carriers_wherever_it_resumes(count, seed, positions):
    dealer, order = deal(count, torch.Generator().manual_seed(seed)), EpochOrder(count, seed)
    dealt = [next(dealer) for _ in range(41)]
    assert [order[position] for position in positions] == [dealt[p] for p in positions]
