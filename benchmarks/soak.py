"""Kills launches at random moments, and compares what they end with against a calm run.

python -m benchmarks.soak
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from hydrarig.engine.store.contents import outputs_in

EXAMPLE = Path(__file__).resolve().parents[1] / "examples/probe"
LONGEST_WINDOW = 2.0  # seconds; a calm run that had to compile says little about later ones
USER_STAGE = ["--config-dir", "conf", "+experiment=probe", "stages.probe.params.steps=1500"]


@dataclass
class Report:
    kills: int = 0
    rounds: int = 0
    killed_in: Counter = field(default_factory=Counter)
    resumed: Counter = field(default_factory=Counter)
    mismatches: list[str] = field(default_factory=list)


def launch(arguments: list[str], store: Path) -> subprocess.Popen:
    options = [f"store={store}", "output=json", "checkpoint_seconds=0.05"]
    return subprocess.Popen(
        [sys.executable, "-m", "hydrarig", *arguments, *options],
        cwd=EXAMPLE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def outcome(process: subprocess.Popen) -> dict[str, object]:
    """The metrics, and the digest of every file that the stages wrote."""
    output, errors = process.communicate()
    if process.returncode:
        raise RuntimeError(errors)
    point = json.loads(output)
    return point["metrics"] | {
        f"{stage['name']}/{name}": digest
        for stage in point["stages"]
        for name, digest in outputs_in(Path(stage["path"])).items()
    }


def attempts(store: Path) -> set[Path]:
    with suppress(FileNotFoundError):  # one has just been published
        return set(store.glob("work/*/*/*/holders/*"))
    return set()


def begun(store: Path, before: set[Path]) -> list[str]:
    return [path.parts[-5] for path in attempts(store) - before]


def records(store: Path) -> list[dict]:
    return [json.loads(path.read_text()) for path in store.glob("stages/*/*/provenance.json")]


def soak(arguments: list[str], folder: Path, kills: int, seed: int) -> Report:
    """Each round fills an empty store, with kills in each stage."""
    rng, report = random.Random(seed), Report()
    calm = outcome(launch(arguments, folder / "calm"))
    in_order = sorted(records(folder / "calm"), key=lambda record: record["started"])
    lengths = {record["name"]: min(record["seconds"], LONGEST_WINDOW) for record in in_order}
    share = max(2, 10 // len(lengths))  # of the kills of one round, for each stage
    while report.kills < kills:
        report.rounds += 1
        store, aimed = folder / f"round-{report.rounds}", Counter()
        while True:
            left = [name for name in lengths if not any(store.glob(f"stages/{name}/*"))]
            aim = next((name for name in left if aimed[name] < share), None)
            before, process = attempts(store), launch(arguments, store)
            if report.kills == kills or aim is None:
                break
            # Most of a short launch is importing, so nine kills in ten wait for the stage to begin.
            waits = rng.random() < 0.9
            while waits and process.poll() is None and aim not in begun(store, before):
                time.sleep(0.01)
            with suppress(subprocess.TimeoutExpired):
                process.wait(rng.uniform(0, lengths[aim]))
            if process.poll() is not None:
                break
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
            aimed[aim] += 1
            report.kills += 1
            report.killed_in.update(begun(store, before) or ["launcher"])
        result = outcome(process)
        report.mismatches += [name for name in calm | result if calm.get(name) != result.get(name)]
        report.resumed.update(record["name"] for record in records(store) if record["resumed_at"])
    return report


def soak_user_stage(folder: Path, kills: int, seed: int) -> Report:
    return soak(USER_STAGE, folder, kills, seed)


def soak_graph(folder: Path, kills: int, seed: int) -> Report:
    longer = ["carrier.pretrain_steps=40", "carrier.steps=30", "policy.steps=150"]
    return soak(["+experiment=smoke", *longer], folder, kills, seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--user-kills", type=int, default=100, help="of a user's torch stage")
    parser.add_argument("--graph-kills", type=int, default=100, help="of the built-in graph")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for run, kills in ((soak_user_stage, args.user_kills), (soak_graph, args.graph_kills)):
        if not kills:
            continue
        with tempfile.TemporaryDirectory() as folder:
            report = run(Path(folder), kills, args.seed)
        print(json.dumps({"soak": run.__name__, **vars(report)}), flush=True)
        if report.mismatches:
            sys.exit(1)


if __name__ == "__main__":
    main()
