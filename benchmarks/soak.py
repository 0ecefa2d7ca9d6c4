"""Kills launches at random moments, and compares what they end with against a calm run.

python -m benchmarks.soak --kills 200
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

from hydrarig.engine.store import outputs_in

EXAMPLE = Path(__file__).resolve().parents[1] / "examples/probe"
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
        return set(store.glob("work/*/*/*/out"))
    return set()


def records(store: Path) -> list[dict]:
    return [json.loads(path.read_text()) for path in store.glob("stages/*/*/provenance.json")]


def soak(arguments: list[str], folder: Path, kills: int, seed: int) -> Report:
    """Each round fills an empty store, killing every launch until one finishes first."""
    rng, report = random.Random(seed), Report()
    calm = outcome(launch(arguments, folder / "calm"))
    typical = min(2.0, max(record["seconds"] for record in records(folder / "calm")))
    while report.kills < kills:
        report.rounds += 1
        store, patience = folder / f"round-{report.rounds}", typical / 2
        while True:
            before, process = attempts(store), launch(arguments, store)
            # Most of a short launch is importing, so most kills wait for a stage to begin.
            if rng.random() < 0.9:
                while process.poll() is None and not attempts(store) - before:
                    time.sleep(0.01)
            with suppress(subprocess.TimeoutExpired):
                process.wait(rng.uniform(0, patience) if report.kills < kills else None)
            if process.poll() is not None:
                break
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
            report.kills += 1
            report.killed_in.update([p.parts[-4] for p in attempts(store) - before] or ["launcher"])
            patience *= 1.05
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
    parser.add_argument("--kills", type=int, default=200, help="half go to the built-in graph")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    user_kills = args.kills // 2
    for run, kills in ((soak_user_stage, user_kills), (soak_graph, args.kills - user_kills)):
        with tempfile.TemporaryDirectory() as folder:
            report = run(Path(folder), kills, args.seed)
        print(json.dumps({"soak": run.__name__, **vars(report)}), flush=True)
        if report.mismatches:
            sys.exit(1)


if __name__ == "__main__":
    main()
