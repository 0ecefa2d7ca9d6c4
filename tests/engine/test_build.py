"""Parameters are built as `hydra.utils.instantiate` builds them."""

from collections.abc import Callable
from enum import Enum
from fractions import Fraction

import pytest
from hydra.utils import instantiate
from omegaconf import DictConfig

from hydrarig.engine.params.build import arguments_for, build

HALF = {"_target_": "fractions.Fraction", "_args_": [1, 2]}
LATER = """
from __future__ import annotations
from typing import TYPE_CHECKING
if TYPE_CHECKING:
    from omegaconf import DictConfig

def run(ctx, model: DictConfig, **rest):
    return {"model": model.inner._target_, "rest": str(rest)}

def needs(width): ...
"""


@pytest.mark.parametrize(
    "rules",
    [
        {"_recursive_": False},
        {"_recursive_": False, "_convert_": "all"},
        {"_convert_": "none"},
        {"_convert_": "all"},
    ],
)
def test_recursion_and_containers_are_hydras(rules):
    config = {"_target_": "types.SimpleNamespace", "one": HALF, "many": [HALF], "map": {"x": HALF}}
    ours, hydras = vars(build(config | rules)), vars(instantiate(config | rules))
    assert ours == hydras
    assert list(map(type, ours.values())) == list(map(type, hydras.values()))


def test_annotations_ask_for_a_config_an_object_or_a_member():
    class Pace(Enum):
        SLOW = 1

    def stage(config: DictConfig | None, made: Callable, pace: Pace | str): ...

    config = {"text": "\\${literal}", "part": HALF}
    got = arguments_for(stage, {"config": config, "made": HALF | {"_partial_": False}, "pace": "x"})
    assert (got["config"].text, got["config"].part._target_) == (config["text"], HALF["_target_"])
    assert (got["made"], got["pace"]) == (Fraction(1, 2), "x")


def test_a_stage_gets_components_as_written_to_build_them_later(rig):
    (rig.folder / "later.py").write_text(LATER)
    (rig.folder / "config.yaml").write_text(
        "target: s\npart: {_target_: later.needs}\n"
        "stages: {s: {_target_: later.run, params: {model: {inner: '${part}'}}}}"
    )
    assert rig("--config-dir", ".")[0]["metrics"]["s/model"] == "later.needs"
    other = ("--config-dir", ".", "+stages.s.params.other=${part}")
    assert "part.width is required" in rig.refusal(*other)
    (point,) = rig(*other, "+stages.s.params._recursive_=false")
    assert point["metrics"]["s/rest"] == "{'other': {'_target_': 'later.needs'}}"
