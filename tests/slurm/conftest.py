import json
import os
import pwd
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import suppress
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


class Colleague:
    """The user `nobody`, with a copy of hydrarig and of the project, and a group's store."""

    def __init__(self, folder, env):
        self.folder, self.user = folder, pwd.getpwnam("nobody")
        for name in ("src", "conf"):
            shutil.copytree(Path(__file__).parents[2] / name, folder / name)
        shutil.copytree(Path(__file__).parent / "project", folder / "project")
        (folder / "store").mkdir()
        for path in (folder, folder / "project", folder / "store"):
            os.chown(path, -1, self.user.pw_gid)
            path.chmod(0o2775)
        path = f"{folder}/src:{sysconfig.get_path('purelib')}"
        self.env = env | {"PATH": "/usr/bin:/bin", "HOME": str(folder), "PYTHONPATH": path}

    def run(self, *command):
        return subprocess.run(
            command,
            cwd=self.folder / "project",
            env=self.env,
            user=self.user.pw_uid,
            group=self.user.pw_gid,
            extra_groups=[],
            umask=0o022,
            capture_output=True,
            text=True,
            check=False,
        )

    def find_python(self):
        """Ours may lie in a private home."""
        for python in (sys.executable, "/usr/bin/python{}.{}".format(*sys.version_info)):
            with suppress(OSError):
                if self.run(python, "-c", "import hydra").returncode == 0:
                    self.python = python
                    return True
        return False

    def __call__(self, *arguments):
        done = self.run(self.python, "-P", "-m", "hydrarig", *arguments)
        assert done.returncode == 0, done.stderr
        return done


@pytest.fixture
def colleague(slurm, rig):
    if os.getuid():
        pytest.skip("only root can run jobs as two users")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        other = Colleague(Path(folder), rig.env)
        if not other.find_python():
            pytest.skip("no other user can read this Python environment")
        try:
            yield other
        finally:
            slurm("scancel", "--user=nobody")
