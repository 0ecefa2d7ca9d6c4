"""Hydra's own launchers and sweeper."""

import json
import signal

import pytest


def stage_states(points):
    return [[stage["state"] for stage in point["stages"]] for point in points]


@pytest.mark.parametrize("launcher", ["basic", "joblib", "submitit_local"])
def test_points_share_stages_and_a_failure_stops_no_other(lab, launcher):
    (lab.folder / "fail-1").touch()
    points = lab("seed=0,1", f"hydra/launcher={launcher}", "text='a b $(c)'", status=1)
    assert stage_states(points) == [["ran", "ran", "ran"], ["ran", "failed", "skipped"]]
    assert "seed 1 is unlucky" in points[1]["stages"][1]["error"]
    assert lab.completions().count("prepare") == 1
    assert stage_states(lab("text='a b $(c)'", f"hydra/launcher={launcher}")) == [["cached"] * 3]


def test_an_interrupted_launch_resumes(lab):
    (lab.folder / "slow").touch()
    launch = lab.start("seed=0,1", "target=train", "hydra/launcher=basic")
    lab.training(0)
    launch.send_signal(signal.SIGINT)
    launch.communicate(timeout=60)
    assert launch.returncode == 130 and not (lab.folder / "at-1").exists()
    (lab.folder / "slow").unlink()
    points = lab("seed=0,1", "target=train", "hydra/launcher=basic")
    assert stage_states(points) == [["cached", "resumed"], ["cached", "ran"]]


def test_submitit_slurm_survives_a_warning_an_edit_and_a_lost_job(lab, slurm, rig):
    (lab.folder / "slow").touch()
    launch = lab.start("seed=0,1", "hydra/launcher=submitit_slurm")
    lab.training(0), lab.training(1)
    (lab.folder / "lab.py").write_text("broken!")
    (lab.folder / "conf/experiment/lab.yaml").unlink()
    lost, warned = sorted(slurm("squeue", "-h", "-r", "-o", "%i").split())
    slurm("scancel", "--signal=KILL", lost)
    slurm("scancel", "--signal=USR2", warned)
    lab.until(lambda: "RUNNING" not in slurm("squeue", "-h", "-o", "%T"))
    (lab.folder / "slow").unlink()
    output, errors = launch.communicate(timeout=120)
    points = [json.loads(line) for line in output.splitlines()]
    assert [point["status"] for point in points] == ["failed", "complete"], errors
    assert stage_states(points)[1][1:] == ["resumed", "ran"]


def test_the_basic_sweeper_is_the_grid(lab):
    points = lab("hydra/sweeper=basic", "seed=0,1", "dry_run=true")
    assert [point["overrides"][-1] for point in points] == ["seed=0", "seed=1"]
