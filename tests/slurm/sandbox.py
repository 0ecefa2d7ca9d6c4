"""A private Slurm for tests and benchmarks. Its commands can reach no other cluster."""

import os
import shlex
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

SCRIPT = Path(__file__).with_name("slurm-sandbox")


class Slurm:
    """The cluster's own commands, as a check on what hydrarig says."""

    def __init__(self, conf):
        self.conf = conf

    def __call__(self, *command):
        env = os.environ | {"SLURM_CONF": self.conf}
        return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout

    def jobs(self, store):
        """The state of every job of a store, by id."""
        lines = self("squeue", "-h", "-r", "-t", "all", "-o", "%i %T %Z").splitlines()
        rows = (line.split(" ", 2) for line in lines)
        return {id: state for id, state, folder in rows if folder.startswith(f"{store}/")}

    def drain(self, seconds=120):
        until(lambda: not self("squeue", "-h"), seconds)


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.2)
    return value


def is_installed():
    return bool(shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin"))


@contextmanager
def sandbox(conf=""):
    folder = tempfile.mkdtemp(prefix="slurm-", dir="/tmp")  # short, for a socket's path
    Path(folder).chmod(0o755)
    env = os.environ | {"SANDBOX_CONF": conf, "SANDBOX_GRACE": "20"}
    command = [SCRIPT, "start", folder]
    started = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    if started.returncode:
        raise RuntimeError(started.stderr)
    try:
        yield Slurm(shlex.split(started.stdout)[1].removeprefix("SLURM_CONF="))
    finally:
        subprocess.run([SCRIPT, "stop", folder], check=True)
        shutil.rmtree(folder)


def contents(store):
    """Every stored file that must be repeatable."""
    incidental = ("provenance.json", "log", "elapsed.txt", "plots.d")
    files = (path.relative_to(store) for path in store.glob("stages/*/*/**/*") if path.is_file())
    return {path: (store / path).read_bytes() for path in files if path.parts[3] not in incidental}
