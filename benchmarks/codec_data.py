"""Recordings and peers for the codec benchmarks."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray


def recording(name: str) -> tuple[list[NDArray], int]:
    """Episodes, and the steps in one second."""
    root = Path(os.environ["HYDRARIG_TEST_DATA"])
    if name == "g1-v21":
        files = sorted(root.glob("lerobot/g1-v21/data/*/*.parquet"))
        return [
            np.array(pq.read_table(file)["action"].to_pylist(), np.float32) for file in files
        ], 30
    with np.load(root / "arrays" / f"{name}.npz") as data:
        return np.split(data["actions"], data["episode_ends"][:-1]), round(float(data["fps"]))


def chunks_of(episodes: list[NDArray], horizon: int) -> tuple[NDArray, NDArray]:
    """Consecutive chunks and the action before each, cut as the FAST baseline cuts them."""
    spots = [(one, at) for one in episodes for at in range(0, len(one) - horizon + 1, horizon)]
    chunks = np.stack([one[at : at + horizon] for one, at in spots])
    return chunks, np.stack([one[max(at - 1, 0)] for one, at in spots])


def run_peer(packages: Path, *arguments: object, job: Any = None, threads: int = 1) -> Any:
    """Run a script with the folder `packages` first on its path, and parse what it prints."""
    env = os.environ | {"PYTHONPATH": str(packages), "RAYON_NUM_THREADS": str(threads)}
    env["TOKENIZERS_PARALLELISM"] = str(threads > 1).lower()
    command = [sys.executable, "-P", *map(str, arguments)]
    return json.loads(subprocess.check_output(command, input=json.dumps(job), env=env, text=True))
