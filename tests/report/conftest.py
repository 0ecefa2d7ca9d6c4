import os
from pathlib import Path

import pytest

from benchmarks import report_lab

ROOT = Path(__file__).parents[2]


def prepare_lab(rig):
    rig.env["PYTHONPATH"] = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    rig.lab = report_lab.arguments(rig.folder)
    return rig


@pytest.fixture
def lab(rig):
    """The toy experiment, with an empty store."""
    return prepare_lab(rig)


@pytest.fixture(scope="session")
def swept(session_rig):
    """A finished sweep of 18 points, and 6 that failed. Tests must leave its store as it is."""
    rig = prepare_lab(session_rig)
    rig.sweep = [*rig.lab, "-m", "task=reach,push", "optimizer=sgd,adam,lion,typo", "seed=0,1,2"]
    rig.points = rig(*rig.sweep, status=1)
    return rig
