import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

# Tests run side by side, and a thread pool that waits by spinning would slow them tenfold.
for library in ("OMP", "MKL", "OPENBLAS"):
    os.environ.setdefault(f"{library}_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public recordings, which are not part of this repository."""
    folder = os.environ.get("HYDRARIG_TEST_DATA")
    if not folder:
        pytest.skip("set HYDRARIG_TEST_DATA to test on real recordings")
    return Path(folder).resolve()


class Rig:
    """Runs the command line from a folder, with its own store."""

    def __init__(self, folder):
        self.folder = folder
        self.store = folder / "outputs"
        self.env = {}

    def start(self, *arguments):
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "hydrarig", *map(str, arguments)],
            cwd=self.folder,
            env=os.environ | self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def raw(self, *arguments):
        """Any command, as a CompletedProcess."""
        process = self.start(*arguments)
        try:
            output = process.communicate(timeout=900)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        return subprocess.CompletedProcess(process.args, process.returncode, *output)

    def __call__(self, *arguments, status=0):
        """An experiment, as its JSON points."""
        done = self.raw(*arguments, "output=json")
        assert done.returncode == status, done.stderr
        self.stderr = done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    def refusal(self, *arguments):
        """The message of a command that must be refused, briefly and with nothing stored."""
        before = set(self.store.glob("stages/*/*"))
        done = self.raw(*arguments)
        assert done.returncode != 0
        assert 1 <= len(done.stderr.splitlines()) <= 2, done.stderr
        assert set(self.store.glob("stages/*/*")) == before
        return done.stderr


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


@pytest.fixture(scope="module")
def module_rig(tmp_path_factory):
    """As `rig`, with one store for a whole test module."""
    return Rig(tmp_path_factory.mktemp("rig"))


@pytest.fixture(scope="session")
def session_rig(tmp_path_factory):
    """As `rig`, with one store for several modules."""
    return Rig(tmp_path_factory.mktemp("rig"))


@pytest.fixture(scope="session")
def smoke_rig(tmp_path_factory):
    """As `session_rig`, for the smoke experiment, which would spoil other tests' counts of runs."""
    return Rig(tmp_path_factory.mktemp("smoke"))
