"""Three codecs by three schedules by three seeds, and the time that sharing stages saves.

python -m benchmarks.ablation STORE
"""

import json
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

SWEEP = ["-m", "codec=bpe,set_bpe,search", "schedule=off,fuse,all", "seed=0,1,2"]


def main() -> None:
    store = Path(sys.argv[1])
    if store.exists():
        sys.exit(f"{store} exists; the ablation is timed from an empty store")
    began = time.perf_counter()
    command = [sys.executable, "-m", "hydrarig", *SWEEP, f"store={store}", "output=json"]
    points = [json.loads(line) for line in subprocess.check_output(command).splitlines()]
    wall = time.perf_counter() - began
    paths = [Path(stage["path"]) for point in points for stage in point["stages"]]
    records = {path: json.loads((path / "provenance.json").read_text()) for path in paths}
    successes = defaultdict(list)
    for point in points:
        successes[" ".join(point["overrides"][:2])].append(point["metrics"]["evaluate/success"])
    by_stage = defaultdict(list)
    for record in records.values():
        by_stage[record["name"]].append(record)
    report = {
        "wall seconds": wall,
        "stage seconds, shared": sum(record["seconds"] for record in records.values()),
        "stage seconds, unshared": sum(records[path]["seconds"] for path in paths),
        "count, median seconds and largest checkpointing share": {
            name: [
                len(group),
                statistics.median(record["seconds"] for record in group),
                max(record["checkpointing_seconds"] / record["seconds"] for record in group),
            ]
            for name, group in by_stage.items()
        },
        "success": successes,
    }
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
