"""The fast composer and resolver, against Hydra and OmegaConf themselves."""

import hydra
import pytest
from hydra.errors import HydraException
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from hydrarig.engine.errors import UserError
from hydrarig.engine.plan.planner import Unresolved, require_resolved
from hydrarig.launch.compose import VERSION_BASE, Composer, _merged, parse_flags
from hydrarig.launch.overrides import parse_overrides
from hydrarig.launch.repository import CONF
from hydrarig.launch.resolve import register_resolvers, resolve

COMPOSER = Composer(parse_flags([]))
groups = st.one_of(
    st.sampled_from([f"{group}={option}" for option in COMPOSER.options(group)])
    for group in ("env", "codec", "carrier", "schedule")
)
values = st.sampled_from(
    [
        "1",
        "-2.5e-3",
        "null",
        "true",
        "text",
        "'a b'",
        "[1,[2]]",
        "{queries:2}",
        "{new:1}",
        "???",
        "${seed}",
        "${survey}",
        "x${target}",
        "${oc.select:nothing,4}",
    ]
)
keys = st.sampled_from(
    [
        "seed",
        "survey",
        "survey.stream",
        "survey.new",
        "codec.horizon",
        "fresh.inner",
        "seed.inner",
        "stages.codec.needs",
        "stages.codec.needs.0",
        "stages.carrier.params.survey.stream",
    ]
)
edits = st.builds("{}{}={}".format, st.sampled_from(["", "", "+", "++"]), keys, values)


@settings(max_examples=20)
@given(st.lists(groups | edits | keys.map("~{}".format), max_size=4))
def test_composition_equals_hydras(lines):
    try:
        with hydra.initialize_config_dir(str(CONF), version_base=VERSION_BASE):
            expected = OmegaConf.to_container(hydra.compose("config", lines))
    except (HydraException, ValueError):
        with pytest.raises(UserError):
            COMPOSER.compose(parse_overrides(lines))
    else:
        tree = COMPOSER.compose(parse_overrides(lines)).tree
        assert tree == expected
        assert_resolves_as_omegaconf(tree)


def assert_resolves_as_omegaconf(tree):
    register_resolvers()

    def compare(node, name, ours):
        try:
            expected = node[name]
            if isinstance(ours, dict) and OmegaConf.is_dict(expected):
                assert list(ours) == list(expected)
                for key, value in ours.items():
                    compare(expected, key, value)
                return
            if OmegaConf.is_config(expected):
                expected = OmegaConf.to_container(expected, resolve=True, throw_on_missing=True)
        except (OmegaConfBaseException, RecursionError):
            # One unresolvable value spoils a whole omitted-from node for OmegaConf.
            with pytest.raises(UserError):
                require_resolved(ours)
        else:
            assert not isinstance(ours, Unresolved)
            assert repr(ours) == repr(expected)

    config = OmegaConf.create(tree)
    for name, value in resolve(tree).items():
        compare(config, name, value)


references = st.sampled_from(
    [
        "${a}",
        "${b.a}",
        "${c.0}",
        "${.a}",
        "${..b}",
        "${a}-${b}",
        "\\${a}",
        "${b.${c}}",
        "???",
        "${omit:b,a}",
        "${unless:a,yes}",
        "${oc.select:b.c,${a}}",
        "${oc.decode:'[1]'}",
        "${oc.env:UNSET_NAME,1}",
    ]
)
names = st.sampled_from("abc")
nodes = st.recursive(
    st.none() | st.integers(0, 3) | st.booleans() | names | references,
    lambda inner: st.dictionaries(names, inner) | st.lists(inner, max_size=2),
    max_leaves=4,
)
trees = st.fixed_dictionaries(dict.fromkeys("abc", nodes))


@settings(max_examples=300)
@given(trees)
def test_resolution_equals_omegaconfs(tree):
    assert_resolves_as_omegaconf(tree)


@settings(max_examples=200)
@given(trees, st.dictionaries(names, nodes))
def test_merging_equals_omegaconfs(tree, addition):
    try:
        expected = OmegaConf.to_container(OmegaConf.merge(tree, addition))
    except (OmegaConfBaseException, TypeError):
        with pytest.raises((OmegaConfBaseException, TypeError)):
            _merged(tree, addition)
    else:
        assert _merged(tree, addition) == expected
