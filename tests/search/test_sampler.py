"""The sampler and the pruner, without running stages."""

import math
from statistics import median

import optuna
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from hydrarig.launch.compose import Composer, parse_flags
from hydrarig.launch.overrides import parse_overrides
from hydrarig.launch.repository import CONF
from hydrarig.launch.search.sampler import Sampler
from hydrarig.launch.search.search import curve_of
from hydrarig.launch.search.space import Space
from hydrarig.launch.search.study import Settings, Trial

COMPOSER = Composer(parse_flags([]))


def sampler_for(*lines, **changes):
    values = OmegaConf.to_container(OmegaConf.load(CONF / "hydra/sweeper/optuna.yaml"))
    del values["_target_"]
    space = Space(COMPOSER, parse_overrides(lines))
    return space, Sampler(space, Settings.parse(values | {"direction": "minimize"} | changes))


def loss(x, rate):
    return (x - 1) ** 2 + (math.log10(rate) + 3) ** 2


def best_of_ours(seed, sampler):
    lines = "x=interval(-4,4)", "rate=tag(log,interval(1e-6,1))"
    _, sampler = sampler_for(*lines, seed=seed, sampler=sampler)
    trials = []
    for number in range(30):
        params = sampler.suggest(number, trials)
        trials.append(
            Trial(number=number, params=params, state="complete", values=[loss(**params)])
        )
    return min(trial.values[0] for trial in trials)


def best_of_optuna(seed):
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(
        lambda t: loss(t.suggest_float("x", -4, 4), t.suggest_float("rate", 1e-6, 1, log=True)), 30
    )
    return study.best_value


def test_a_sampler_made_anew_for_each_trial_learns_as_optunas_own_loop_does():
    ours, blind = (median(best_of_ours(seed, s) for seed in range(7)) for s in ("tpe", "random"))
    assert ours < blind / 2
    assert ours < 3 * median(map(best_of_optuna, range(7)))


def test_each_kind_of_sweep_yields_its_own_values():
    lines = "a=range(0,6,2)", "b=int(interval(1,3))", "c=choice(x,'y z',[1,2])", "schedule=glob(f*)"
    space, sampler = sampler_for(*lines, sampler="random")
    seen = {o.input_line for number in range(40) for o in space.at(sampler.suggest(number, []))}
    expected = {"a=0", "a=2", "a=4", "b=1", "b=2", "b=3", "c=x", r"c=y\ z", "c=[1,2]"}
    assert seen == expected | {"schedule=fuse"}


@settings(max_examples=25)
@given(st.lists(st.lists(st.integers(0, 9), min_size=4, max_size=4), min_size=3, max_size=6))
def test_a_trial_is_pruned_where_its_best_first_trails_the_median(curves):
    _, sampler = sampler_for("x=1,2", prune="a/b", prune_direction="minimize", startup_trials=2)
    own, *rivals = curves
    finished = [Trial(number=0, params={}, state="complete", curve=curve) for curve in rivals]
    behind = [n + 1 for n in range(4) if min(own[: n + 1]) > median(c[n] for c in rivals)]
    assert sampler.pruning_point(own, 0, finished) == (behind[0] if behind else None)


@given(st.lists(st.floats(-9, 9), max_size=200), st.integers(0, 200), st.integers(1, 9))
def test_a_curve_only_grows_as_the_log_does(values, cut, first):
    early = curve_of(values[:cut], first)
    assert curve_of(values, first)[: len(early)] == early
