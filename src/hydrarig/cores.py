"""How many cores this process may use."""

import os
from pathlib import Path


def available_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limit = Path("/sys/fs/cgroup/cpu.max")  # a container's share
    if limit.exists() and (quota := limit.read_text().split())[0].isdigit():
        return max(1, min(cores or 1, int(quota[0]) // int(quota[1])))
    return cores or 1
