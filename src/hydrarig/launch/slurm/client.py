"""Slurm's commands. None of them goes through a shell, and none needs accounting."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hydrarig.engine.errors import UserError

_FINAL_STATES = frozenset(
    {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"}
    | {"NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}
)
# Slurm's commands read these as options, so those of an enclosing job would shape its children.
_OPTION_PREFIXES = ("SLURM_", "SBATCH_", "SRUN_", "SQUEUE_", "SCANCEL_", "CUDA_VISIBLE_DEVICES")
_SITE_DEFAULTS = frozenset(
    {f"SLURM_{name}" for name in ("CONF", "CONF_SERVER", "JWT")}
    | {f"SBATCH_{name}" for name in ("ACCOUNT", "CONSTRAINT", "PARTITION", "QOS", "RESERVATION")}
)


class SlurmError(UserError):
    """A Slurm command is missing, or has refused."""


class Cluster(NamedTuple):
    name: str
    array_size: int  # 0 where arrays are switched off


class Queued(NamedTuple):
    """A line of `squeue`. Ended jobs stay there for a few minutes."""

    id: str  # ARRAY_INDEX for an element: the array's own id would mean all of them
    state: str
    reason: str
    name: str

    @property
    def live(self) -> bool:
        return self.state not in _FINAL_STATES


def inherited_options() -> list[str]:
    """The environment variables that must not reach a new job."""
    return [n for n in os.environ if n.startswith(_OPTION_PREFIXES) and n not in _SITE_DEFAULTS]


def cluster() -> Cluster:
    text = _run("scontrol", "show", "config")
    settings = dict(re.findall(r"^(\w+) += (.*)$", text, re.MULTILINE))
    limits = [settings["MaxArraySize"], *re.findall(r"max_array_tasks=(\d+)", text)]
    return Cluster(settings["ClusterName"], min(map(int, limits)))


def queue(*filters: str) -> list[Queued]:
    options = "--noheader", "--all", "--array", "--states=all", "--format=%i|%T|%r|%j"
    rows = (line.split("|", 3) for line in _run("squeue", *options, *filters).splitlines())
    return [Queued(*row) for row in rows if len(row) == 4]  # others' job names may hold anything


def submit(options: Sequence[str], script: str) -> str:
    """The id of the new job or array."""
    output = _run("sbatch", "--parsable", *options, script)
    return output.splitlines()[-1].partition(";")[0]


def cancel(ids: Iterable[str]) -> None:
    if ids := list(ids):
        _run("scancel", "--quiet", *ids)


def requeue_this_job() -> None:
    """Does nothing if Slurm is already ending the job: a requeue would revive a cancelled one."""
    id = os.environ["SLURM_JOB_ID"]
    if array := os.environ.get("SLURM_ARRAY_JOB_ID"):
        id = f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    if any(job.id == id and job.state == "RUNNING" for job in queue(f"--jobs={id}")):
        _run("scontrol", "requeue", id)


def _run(*command: str) -> str:
    if not shutil.which(command[0]):
        raise SlurmError(f"{command[0]} is not on the PATH; run this on a cluster's login node")
    dropped = set(inherited_options())
    done = subprocess.run(
        command,
        env={name: value for name, value in os.environ.items() if name not in dropped},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        start_new_session=True,  # a Ctrl-C must not cut a submission short
        check=False,
    )
    if done.returncode:
        lines = [line.removeprefix(f"{command[0]}: error: ") for line in done.stderr.splitlines()]
        raise SlurmError(f"{command[0]} failed: {'; '.join(lines) or done.returncode}")
    return done.stdout
