"""The tabletop experiments through the command line, in one store that starts empty.

    python -m benchmarks.policy [default] [ablations] [schemes] [pick] [offline]

`default` runs first, and compiles every kernel afresh. `offline` needs HYDRARIG_TEST_DATA.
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
RECORDINGS = {
    "lerobot/g1-v21": "lerobot",
    "lerobot/cr5-v21": "lerobot",
    "arrays/g1-arm.npz": "npz",
    "arrays/pusht.npz": "npz",
    "arrays/robotasks.npz": "npz",
    "arrays/droid.csv": "table",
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


def offline(folder):
    names = ["data/episodes", "evaluate/action_error", "evaluate/hold_error"]
    row("recording", *names, "wall s")
    for name, kind in RECORDINGS.items():
        path, wall = f"{os.environ['HYDRARIG_TEST_DATA']}/{name}", time.monotonic()
        (point,) = launch(folder, f"data={kind}", f"data.path={path}", "policy=planner")
        figures = (f"{point['metrics'][name]:.3g}" for name in names)
        row(name, *figures, f"{time.monotonic() - wall:.0f}")
    return True


def main():
    others = {"schemes": schemes, "offline": offline}
    with tempfile.TemporaryDirectory() as folder:
        met = [
            single_runs(folder, RUNS[part]) if part in RUNS else others[part](folder)
            for part in sys.argv[1:] or ["default", "ablations", "schemes", "pick"]
        ]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
