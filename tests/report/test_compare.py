from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from hydrarig.report import charts, findings, terminal
from hydrarig.report.compare import Comparison
from hydrarig.report.summaries import RunSummary, lower_is_better, ranked_metrics


def summary(value, key=None, **settings):
    text = {name: str(setting) for name, setting in settings.items()}
    return RunSummary(str(text), text, {"fit/score": value}, {"fit": key or str(text)})


def compare(summaries):
    return Comparison(list(summaries), "fit/score")


def effect(comparison, name):
    return next(effect for effect in comparison.effects if effect.name == name)


def test_pairing_finds_a_gain_that_the_seeds_spread_would_hide():
    old, new = [0.1, 0.5, 0.9, 0.3], [0.15, 0.56, 0.94, 0.35]
    sides = {"old": old, "new": new}
    found = compare(summary(v, kind=k, seed=s) for k in sides for s, v in enumerate(sides[k]))
    (difference,) = effect(found, "kind").differences
    assert difference.estimate.p == pytest.approx(stats.ttest_rel(new, old).pvalue)
    assert findings.headline(found) == "kind=new gives the highest fit/score"


def test_other_seeds_on_each_side_are_compared_unpaired():
    old, new = [0.1, 0.5, 0.9], [0.2, 0.6, 0.7]
    found = compare(summary(v, kind=n // 3, seed=n) for n, v in enumerate(old + new))
    (difference,) = effect(found, "kind").differences
    assert difference.estimate.p == pytest.approx(stats.ttest_ind(new, old, equal_var=False).pvalue)
    assert findings.headline(found).startswith("No setting changed")


def test_a_setting_without_effect_is_seldom_called_clear_though_runs_share_their_luck():
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(300):
        upstream = rng.normal(size=(3, 3))  # one draw for each a and seed, whatever b is
        found = compare(
            summary(upstream[a, seed] + rng.normal(0, 0.1), a=a, b=b, seed=seed)
            for a, b, seed in product(range(3), repeat=3)
        )
        alarms += effect(found, "a").has("clear")
    assert alarms <= 0.07 * 300


def test_a_result_shared_by_all_seeds_is_one_observation():
    found = compare(summary(k, key=f"k{k}", kind=k, seed=s) for k in (1, 2) for s in range(5))
    assert [level.mean for level in found.configurations.levels] == [(2, None, 1), (1, None, 1)]
    assert "noise is unknown" in findings.caveats(found)[0]


def test_a_setting_that_does_not_reach_the_stage_is_no_factor():
    found = compare(summary(a, key=f"k{a}", a=a, later=b) for a in (1, 2) for b in (1, 2))
    assert found.factors == ("a",)


def test_an_equal_gap_at_every_seed_is_not_taken_for_certainty():
    found = compare(summary(0.3 * s + 0.02 * k, kind=k, seed=s) for k in (0, 1) for s in range(3))
    assert effect(found, "kind").differences[0].verdict == "within noise"


def test_an_unfinished_sweep_is_compared_on_common_ground():
    # b=good has so far run only at the hard size, where a plain mean would rank it last.
    score = {("bad", "easy"): 0.9, ("bad", "hard"): 0.1, ("good", "hard"): 0.3}
    found = compare(
        summary(v + 0.01 * s * v, b=b, size=size, seed=s)
        for (b, size), v in score.items()
        for s in range(3)
    )
    assert [level.name for level in effect(found, "b").levels] == ["good", "bad"]


def test_tasks_weigh_the_same_and_a_partial_row_does_not_lead():
    summaries = [summary(1.0, env="easy", kind="a", seed=s) for s in range(6)]
    summaries += [summary(0.0, env="hard", kind="a", seed=s) for s in range(2)]
    summaries += [summary(0.9, env="easy", kind="b", seed=s) for s in range(2)]
    leader, other = compare(summaries).configurations.levels
    assert (leader.name, leader.mean.value, other.name) == ("a", 0.5, "b")


def test_zipped_settings_are_one_factor():
    found = compare(summary(a + c, a=a, b=-a, c=c) for a in (1, 2) for c in (10, 20))
    assert [effect.name for effect in found.effects] == ["c", "a, b"]


def test_a_random_search_gets_plots_and_no_claimed_effects():
    points = np.random.default_rng(0).random((20, 2)).tolist()
    found = compare(summary(x - y, x=x, y=y) for x, y in points)
    assert [len(charts.scatter(effect).points) for effect in found.effects] == [20, 20]
    assert findings.caveats(found)[-1].endswith("no effect is estimated: x, y.")


def test_diverged_runs_are_counted_aloud():
    found = compare(summary(v, seed=s) for s, v in enumerate([1.0, 3.0, float("nan")]))
    assert found.configurations.levels[0].mean.value == 2
    assert findings.caveats(found) == [
        "Of 3 runs, these figures leave out 1 without a finite value."
    ]


@given(
    st.dictionaries(
        st.tuples(*[st.integers(0, 2)] * 4),
        st.floats(-1e6, 1e6) | st.just(1),
        min_size=1,
        max_size=30,
    )
)
def test_any_design_gives_the_same_answer_in_any_order(design):
    summaries = [summary(v, **dict(zip(["a", "b", "env", "seed"], at))) for at, v in design.items()]
    forward, backward = compare(summaries), compare(summaries[::-1])
    means = [
        {one.name: one.mean.value for one in c.configurations.levels} for c in (forward, backward)
    ]
    assert means[0] == pytest.approx(means[1])
    assert findings.headline(forward) in terminal.summary(forward)
    assert all(
        0 <= shade <= 1 for grid in charts.grids(forward) for _, shade in grid.cells.values()
    )


@pytest.mark.parametrize(
    ("metric", "lower"),
    [
        ("probe/val_loss", True),
        ("codec/tokens_per_action", True),
        ("carrier/depth_abs_rel", True),
        ("evaluate/success", False),
        ("loss_sweep/accuracy", False),
        ("fit/answer_match", False),
    ],
)
def test_the_direction_follows_the_name(metric, lower):
    assert lower_is_better(metric) == lower


def test_the_targets_outcome_is_the_default_metric():
    metrics = {
        "data/success": 1,
        "fit/steps": 9,
        "fit/loss": 1,
        "fit/val_accuracy": 1,
        "fit/x": "a",
    }
    ranked = ranked_metrics([RunSummary("", {}, metrics, {"data": "", "fit": ""})])
    assert ranked == ["fit/val_accuracy", "fit/loss", "fit/steps", "data/success"]
