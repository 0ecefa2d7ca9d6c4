"""Three codecs by three schedules by three seeds, and the time that sharing stages saves.

python -m benchmarks.ablation NEW_FOLDER
"""

import json
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hydrarig.engine.execution.placement import available_cores

SWEEP = ["-m", "codec=bpe,set_bpe,search", "schedule=off,fuse,all", "seed=0,1,2"]
METRICS = ["success", "score", "tokens_per_action"]


def launch(store, *arguments):
    command = [sys.executable, "-m", "hydrarig", *arguments, f"store={store}", "output=json"]
    lines = subprocess.check_output(command, stderr=subprocess.DEVNULL).splitlines()
    return list(map(json.loads, lines))


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir()
    # Compiling would otherwise count once for the sweep's stages, and 27 times for the unshared.
    launch(folder / "compiling", "+experiment=smoke", *SWEEP[:2])
    began = time.perf_counter()
    points = launch(folder / "store", *SWEEP)
    wall = time.perf_counter() - began

    def alone(number):
        store = folder / f"alone{number}"
        (point,) = launch(store, *points[number]["overrides"], "workers=1")
        shutil.rmtree(store)
        assert point["metrics"] == points[number]["metrics"]

    began = time.perf_counter()
    with ThreadPoolExecutor(available_cores()) as pool:
        list(pool.map(alone, range(len(points))))
    unshared_wall = time.perf_counter() - began

    paths = [Path(stage["path"]) for point in points for stage in point["stages"]]
    records = {path: json.loads((path / "provenance.json").read_text()) for path in paths}
    results = defaultdict(list)
    for point in points:
        metrics = [point["metrics"][f"evaluate/{name}"] for name in METRICS]
        results[" ".join(point["overrides"][:2])].append(metrics)
    by_stage = defaultdict(list)
    for record in records.values():
        by_stage[record["name"]].append(record)
    report = {
        "wall seconds, shared and unshared": [wall, unshared_wall],
        "stage seconds, shared and unshared": [
            sum(records[path]["seconds"] for path in counted) for counted in (records, paths)
        ],
        "count, median seconds and largest checkpointing share": {
            name: [
                len(group),
                statistics.median(record["seconds"] for record in group),
                max(record["checkpointing_seconds"] / record["seconds"] for record in group),
            ]
            for name, group in by_stage.items()
        },
        f"{', '.join(METRICS)}, by seed": results,
    }
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
