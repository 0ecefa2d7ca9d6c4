"""Where and how stages run. None of it is part of a key."""

import os
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass, field

from hydrarig.engine.disk import Json

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Plain JSON values, fixed at launch."""

    workers: int | None = None
    threads: int | None = None
    device: str = "cpu"
    checkpoint_seconds: float = 30.0
    fail_fast: bool = False
    tensorboard: bool = False
    debug: bool = False
    tracker: str | None = None
    cwd: str = field(default_factory=os.getcwd)
    path: list[str] = field(default_factory=lambda: list(sys.path))


def available_gpus() -> list[str]:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in visible.split(",") if name and name != "-1"]
    return (_output("nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader") or "").split()


def git_state(folder: str) -> Json | None:
    """The commit of the repository around `folder`, and its files that differ from it."""
    status = _output(
        "git", "-C", folder, "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"
    )
    if not status:
        return None
    lines = status.splitlines()
    changed = [line.split(" ", 8)[-1] for line in lines if not line.startswith("#")]
    return {"commit": lines[0].split()[-1], "modified": changed[:100]}


def _output(*command: str) -> str | None:
    if not shutil.which(command[0]):
        return None
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    return done.stdout if done.returncode == 0 else None
