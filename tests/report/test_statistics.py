import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from hydrarig.report import statistics

samples = st.lists(
    st.integers(-999, 999).map(lambda n: n / 7), min_size=2, max_size=12, unique=True
)


@given(st.floats(-60, 60), st.floats(1, 500))
def test_the_t_distribution_is_scipys(t, freedom):
    assert statistics.t_tails(t, freedom) == pytest.approx(2 * stats.t.sf(abs(t), freedom), 1e-7)
    assert statistics.t_critical(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), 1e-7)


@given(samples)
def test_a_mean_has_students_interval(values):
    found, expected = statistics.mean([values]), stats.ttest_1samp(values, 0)
    bounds = found.value - found.margin, found.value + found.margin
    assert bounds == pytest.approx(tuple(expected.confidence_interval()))
    assert found.p == pytest.approx(expected.pvalue)


@given(samples, samples)
def test_an_unpaired_difference_is_welchs(first, second):
    found = statistics.unpaired_difference([first], [second])
    expected = stats.ttest_ind(first, second, equal_var=False)
    assert (found.p, found.freedom) == pytest.approx((expected.pvalue, expected.df))


@given(st.lists(samples, min_size=1, max_size=4))
def test_the_interquartile_mean_is_scipys_trimmed_mean(strata):
    expected = stats.trim_mean(np.concatenate(strata), 0.25)
    assert statistics.interquartile_mean(strata).value == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (statistics.mean, np.mean),
        (statistics.interquartile_mean, lambda runs, axis: stats.trim_mean(runs, 0.25, axis)),
    ],
)
def test_standard_errors_are_those_of_scipys_stratified_bootstrap(ours, theirs):
    rng = np.random.default_rng(0)
    strata = [rng.normal(task, 1 + task, 6) for task in range(4)]

    def pooled(*tasks, axis):
        return theirs(np.concatenate(tasks, axis), axis=axis)

    expected = stats.bootstrap(strata, pooled, method="percentile", rng=rng).standard_error
    assert ours(strata).error == pytest.approx(expected * (6 / 5) ** 0.5, rel=0.05)


@pytest.mark.parametrize(("tasks", "seeds"), [(1, 3), (1, 8), (4, 3)])
@pytest.mark.parametrize("estimator", [statistics.mean, statistics.interquartile_mean])
def test_intervals_cover_the_truth_about_95_times_in_100(estimator, tasks, seeds):
    rng = np.random.default_rng(1)
    centres = np.arange(tasks)[:, None] - (tasks - 1) / 2  # symmetric, so both truths are 0
    found = [estimator(rng.normal(centres, 1, (tasks, seeds)).tolist()) for _ in range(400)]
    assert 0.92 <= np.mean([abs(one.value) <= one.margin for one in found]) <= 0.985


def test_one_seed_gives_no_interval():
    assert statistics.mean([[1.0, 2.0], [5.0]]) == (3.25, None, 1.0)
    assert statistics.interquartile_mean([[1.0, 2.0, 3.0], [9.0]]).margin is None


def test_holms_correction():
    assert statistics.holm([0.01, 0.04, 0.03], 3) == pytest.approx([0.03, 0.06, 0.06])
