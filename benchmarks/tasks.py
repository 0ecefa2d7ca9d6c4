"""The whole graph on five tasks, each from an empty store with its own default settings.

    python -m benchmarks.tasks [env ...]

`score` is the policy's return on a scale from a random policy (0) to its demonstrator (1).
"""

import json
import resource
import subprocess
import sys
import tempfile
import time

TARGETS = {
    "mujoco/pendulum": ("score", 0.8),
    "dmc/cartpole_swingup": ("score", 0.8),
    "dmc/reacher_easy": ("score", 0.8),
    "robotics/fetch_reach": ("success", 0.9),
    "tabletop/pick": ("success", 0.8),
}
COLUMNS = [
    "data/random_return",
    "data/demonstrator_return",
    "evaluate/return",
    "evaluate/score",
    "evaluate/success",
]


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(env):
    with tempfile.TemporaryDirectory() as store:
        command = [sys.executable, "-m", "hydrarig", f"env={env}", f"store={store}", "output=json"]
        done = subprocess.run(command, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)["metrics"]


def main():
    print("| env |", " | ".join(COLUMNS), "| CPU s | wall s | target |")
    print("|---|" + "--:|" * (len(COLUMNS) + 3))
    missed = False
    for env in sys.argv[1:] or TARGETS:
        cpu, wall = cpu_seconds(), time.monotonic()
        metrics = run(env)
        cells = [f"{metrics[name]:.3f}" if name in metrics else "" for name in COLUMNS]
        cells += [f"{cpu_seconds() - cpu:.0f}", f"{time.monotonic() - wall:.0f}", ""]
        if env in TARGETS:
            measure, least = TARGETS[env]
            met = metrics[f"evaluate/{measure}"] >= least
            cells[-1] = f"{measure} {least}: {'met' if met else 'missed'}"
            missed |= not met
        print(f"| {env} |", " | ".join(cells), "|", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
