"""What goes to sbatch, checked without a cluster."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hydrarig.engine.errors import UserError
from hydrarig.engine.execution.placement import Placement
from hydrarig.launch.slurm.arrays import Element, pack, spans
from hydrarig.launch.slurm.resources import Request, checked, seconds_in


def parents_in(stage):
    return st.builds(Element, st.sampled_from([f"{stage}1", f"{stage}2"]), st.integers(0, 4))


@given(
    st.lists(st.fixed_dictionaries({}, optional={n: parents_in(n) for n in "abc"}), min_size=1),
    st.integers(1, 5),
)
def test_every_job_waits_for_exactly_its_own_parents(parents, size):
    jobs = {str(number): own for number, own in enumerate(parents)}
    waits = []
    for array in pack(jobs, size):
        terms = [term.split(":") for term in array.dependency.split(",") if term]
        for index, ref in array.refs.items():
            assert index < size
            waits.append((ref, {id if how == "afterok" else f"{id}_{index}" for how, id in terms}))
    assert len(waits) == len(jobs)
    assert dict(waits) == {ref: set(map(str, own.values())) for ref, own in jobs.items()}


def test_a_chain_for_each_seed_takes_one_array_a_stage():
    jobs = {
        str(seed): {"data": Element("1", 0), "policy": Element("2", seed)} for seed in range(1000)
    }
    (array,) = pack(jobs, 1001)
    assert array.dependency == "afterok:1_0,aftercorr:2"


def test_indices_are_written_as_spans():
    assert spans([7, 0, 1, 2, 9, 10]) == "0-2,7,9-10"


@pytest.mark.parametrize(
    ("time", "seconds"),
    [(5, 300), ("5:30", 330), ("1:00:01", 3601), ("2-3", 183600), ("1-0:1", 86460)],
)
def test_time_limits_are_read_as_slurm_reads_them(time, seconds):
    assert seconds_in(time) == seconds


def test_an_unquoted_clock_time_in_yaml_is_refused():
    with pytest.raises(UserError, match="quoted text like '12:00:00'"):
        checked({"time": 12 * 3600}, "hydra.launcher")


def test_a_stage_without_gpus_runs_on_the_cpu():
    cuda = Placement(device="cuda")
    usual, frugal = (Request.of({}, own, cuda, 120) for own in ({}, {"gpus": 0}))
    assert "--gres=gpu:1" in usual.options and usual.device == "cuda"
    assert "gres" not in str(frugal.options) and frugal.device == "cpu"
