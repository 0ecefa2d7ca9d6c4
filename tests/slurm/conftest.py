import json
import os
import shutil
from pathlib import Path

import pytest

from tests.slurm.sandbox import is_installed, sandbox, until


@pytest.fixture(scope="session")
def cluster():
    if not is_installed():
        pytest.skip("Slurm is not installed (apt-get install slurmctld slurmd slurm-client munge)")
    with sandbox("MaxArraySize=4") as slurm:
        yield slurm


@pytest.fixture
def slurm(cluster, rig):
    rig.env["SLURM_CONF"] = cluster.conf
    yield cluster
    cluster("scancel", f"--user={os.getuid()}")
    cluster.drain()


class Lab:
    """The project in project/, in a rig's folder."""

    preset = ("--config-dir", "conf", "+experiment=lab", "-m")
    until = staticmethod(until)

    def __init__(self, rig):
        self.rig, self.folder = rig, rig.folder
        shutil.copytree(Path(__file__).parent / "project", rig.folder, dirs_exist_ok=True)

    def __call__(self, *arguments, status=0):
        return self.rig(*self.preset, *arguments, status=status)

    def start(self, *arguments):
        return self.rig.start(*self.preset, *arguments, "output=json")

    def verb(self, *arguments):
        done = self.rig.raw(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    def completions(self):
        return sorted((self.folder / "completions").read_text().splitlines())

    def training(self, seed):
        """The pid of this seed's worker, once it has taken a few slow steps."""

        def pid():
            path = self.folder / f"at-{seed}"
            words = path.read_text().split() if path.exists() else []
            return words and int(words[1]) > 2 and int(words[0])

        return until(pid)


@pytest.fixture
def lab(rig):
    return Lab(rig)
