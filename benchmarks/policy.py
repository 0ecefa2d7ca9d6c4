"""The tabletop experiments through the command line, in one store that starts empty.

    python -m benchmarks.policy [default] [ablations] [schemes] [pick]

`default` runs first, and compiles every kernel afresh.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from statistics import mean

from benchmarks.tasks import cpu_seconds

SCHEMES = ["bins", "bpe", "set_bpe", "unified_set_bpe", "sparse_set_bpe", "search"]
RUNS = {
    "default": [("", 0.95, 1), ("", 0.95, 1)],
    "ablations": [("carrier=none", 0, 0.15), ("schedule=off", 0.25, 0.6), ("policy.goal=[]", 0, 1)],
    "pick": [("env=tabletop/pick", 0.8, 1)],
}
MEASURES = ["success", "success_static", "success_moved", "success_hidden", "score"]


def launch(folder, *arguments):
    command = [sys.executable, "-m", "hydrarig", *arguments, f"store={folder}/store", "output=json"]
    environment = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/numba"}
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True, env=environment)
    return [json.loads(line) for line in done.stdout.splitlines()]


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def single_runs(folder, runs):
    row("overrides", *MEASURES, "stages run", "CPU s", "wall s")
    met = True
    for overrides, low, high in runs:
        cpu, wall = cpu_seconds(), time.monotonic()
        (point,) = launch(folder, *overrides.split())
        row(
            overrides,
            *(f"{point['metrics'][f'evaluate/{name}']:.3f}" for name in MEASURES),
            ", ".join(stage["name"] for stage in point["stages"] if stage["state"] == "ran"),
            f"{cpu_seconds() - cpu:.0f}",
            f"{time.monotonic() - wall:.0f}",
        )
        met &= low <= point["metrics"]["evaluate/success"] <= high
    return met


def schemes(folder):
    """Whether every scheme's success is within three points of the best, over three seeds."""
    row("codec", "success by seed", "mean", "score", "tokens an action", "CPU s")
    means = []
    for scheme in SCHEMES:
        cpu = cpu_seconds()
        points = [p["metrics"] for p in launch(folder, "-m", f"codec={scheme}", "seed=0,1,2")]
        success, score, tokens = (
            [point[f"evaluate/{name}"] for point in points]
            for name in ("success", "score", "tokens_per_action")
        )
        means.append(mean(success))
        row(
            scheme,
            ", ".join(f"{value:.3f}" for value in success),
            *(f"{mean(values):.3f}" for values in (success, score, tokens)),
            f"{cpu_seconds() - cpu:.0f}",
        )
    return max(means) - min(means) <= 0.03


def main():
    with tempfile.TemporaryDirectory() as folder:
        met = [
            schemes(folder) if part == "schemes" else single_runs(folder, RUNS[part])
            for part in sys.argv[1:] or ["default", "ablations", "schemes", "pick"]
        ]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
