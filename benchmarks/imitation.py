"""Closed-loop imitation: Push-T under each policy and codec, and a user's env.

    python -m benchmarks.imitation run RESULTS.jsonl [NAME ...] [--seeds 0 1 2] [--tune]
    python -m benchmarks.imitation table RESULTS.jsonl [--plot FILE.png]

A name is a key of `RUNS`, and may go on with overrides: "fast codec.tolerance=5". `--tune` plays
other episodes than those reported. HYDRARIG_TEST_DATA must hold `pusht/`, and `metaworld` needs
`pip install --no-deps metaworld`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean, median
from typing import get_args

from benchmarks.tasks import cpu_seconds
from hydrarig.codec.schemes import SchemeName

DATA = Path(os.environ.get("HYDRARIG_TEST_DATA", "."), "pusht")
PUSHT = ["+experiment=pusht", f"data.path={DATA / 'keypoints.npz'}"]
FEW = "data.train_episodes=90"
CODECS = get_args(SchemeName)
RUNS = {
    "flow": [*PUSHT, "policy=flow"],
    "flow-90": [*PUSHT, "policy=flow", FEW],
    "flow-90-world": [*PUSHT, "policy=flow", FEW, "policy.keypoints=[]"],
    "regression-90": [*PUSHT, "policy=regression", FEW],
    "pixels": ["+experiment=pusht_pixels", f"data.path={DATA}", "policy=flow"],
    **{name: [*PUSHT, f"codec={name}"] for name in CODECS},
    "metaworld": [f"--config-dir={Path(__file__).parent}/policy_lab/conf", "env=metaworld_push"],
    "pendulum": ["env=mujoco/inverted_pendulum", "carrier=none", "evaluate.episodes=200"],
}
QUIET = ["codec.plots=false", "evaluate.films=0", "evaluate.batch_size=100", "workers=1"]
TIMED_ACTIONS = 240


def hydrarig(*arguments):
    command = [sys.executable, "-m", "hydrarig", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout


def milliseconds(run, store):
    """CPU time that the exported policy takes for an action, alone and on one thread."""
    import torch

    from hydrarig.envs.pusht import PushT
    from hydrarig.policy import bundle

    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        hydrarig("export", run, "--format=policy", f"--out={folder}/robot", f"--store={store}")
        robot, env, episodes = bundle.load(f"{folder}/robot"), PushT(), []
    for seed in range(3):
        env.reset(seed)
        robot.reset(env.previous_action())
        spent = 0
        while not env.done and env.elapsed < TIMED_ACTIONS:
            images = env.images() if robot.needs_images else None
            began = time.process_time()
            action = robot.act(env.observation[: len(robot.state_names)], images=images)
            spent += time.process_time() - began
            env.step(action)
        episodes.append(1000 * spent / env.elapsed)
    return median(episodes)


def measure(name, seed, tune, store):
    kind, *overrides = name.split()
    cpu = cpu_seconds()
    given = [*RUNS[kind], *QUIET, f"seed={seed}", f"evaluate.seed={int(tune)}", *overrides]
    point = json.loads(hydrarig(*given, f"store={store}", "output=json"))
    record = {"name": name, "seed": seed, "tune": tune, "cpu": round(cpu_seconds() - cpu)}
    if "pusht" in RUNS[kind][0]:
        record["milliseconds"] = milliseconds(point["id"], store)
    return record | point["metrics"]


def table(records, picture):
    groups = defaultdict(list)
    for record in records:
        groups[record["name"] + " (tuning)" * record["tune"]].append(record)
    columns = {
        "evaluate/best_reward": ".3f",
        "evaluate/success": ".2f",
        "evaluate/score": ".3f",
        "evaluate/tokens_per_action": ".2f",
        "milliseconds": ".2f",
        "cpu": ".0f",
    }
    print("| run | best_reward by seed |", " | ".join(columns), "|")
    for name, group in groups.items():
        seeds = ", ".join(f"{record['evaluate/best_reward']:.3f}" for record in group)
        cells = [
            format(mean(record[key] for record in group), style) if key in group[0] else ""
            for key, style in columns.items()
        ]
        print(f"| {name} | {seeds} |", " | ".join(cells), "|")
    if picture:
        plot({name: group for name, group in groups.items() if name in CODECS}, picture)


def plot(groups, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.8), layout="constrained")
    measures = {"best_reward": "Score (highest reward)", "success": "Success"}
    for axes, (key, label) in zip(figure.subplots(1, 2), measures.items()):
        for name, group in groups.items():
            tokens = [16 * record["evaluate/tokens_per_action"] for record in group]
            values = [record[f"evaluate/{key}"] for record in group]
            (mark,) = axes.plot(mean(tokens), mean(values), "o", markersize=9, label=name)
            axes.plot(tokens, values, ".", color=mark.get_color(), alpha=0.5)
        axes.set(xscale="log", xlabel="Tokens for 16 actions", ylabel=label)
        axes.set_xticks([4, 8, 16, 32], ["4", "8", "16", "32"])
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.suptitle("Push-T: one transformer over each codec (small dots are seeds)")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("verb", choices=["run", "table"])
    parser.add_argument("results", type=Path)
    parser.add_argument("names", nargs="*", default=list(RUNS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--store", default="outputs")
    parser.add_argument("--plot")
    options = parser.parse_intermixed_args()
    for name in options.names if options.verb == "run" else ():
        for seed in options.seeds:
            record = measure(name, seed, options.tune, options.store)
            with options.results.open("a") as file:
                print(json.dumps(record), file=file)
    table(map(json.loads, options.results.read_text().splitlines()), options.plot)


if __name__ == "__main__":
    main()
