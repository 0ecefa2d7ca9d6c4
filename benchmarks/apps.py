"""A Hydra app's sweep of 24 jobs, under the plugin and under Hydra's parallel launchers.

python -m benchmarks.apps [ROUNDS]
"""

import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

WORKERS, JOBS = 2, 24
APP = """
import time
from pathlib import Path

import hydra
import torch
from hydra.core.hydra_config import HydraConfig


@hydra.main(version_base="1.3", config_path=".", config_name="config")
def main(cfg):
    torch.manual_seed(cfg.seed)
    model = torch.nn.Sequential(torch.nn.Linear(32, 128), torch.nn.ReLU(), torch.nn.Linear(128, 1))
    optimiser = torch.optim.SGD(model.parameters(), cfg.lr)
    end = time.process_time() + 1
    while time.process_time() < end:
        x = torch.randn(256, 32)
        loss = (model(x) - x[:, :1].sin()).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    Path(HydraConfig.get().runtime.output_dir, "loss").write_text(str(loss.item()))
    return loss.item()


if __name__ == "__main__":
    main()
"""
COMPOSING = f"""
import hydra, train
with hydra.initialize(".", version_base="1.3"):
    for seed in range({JOBS}):
        hydra.compose("config", [f"seed={{seed}}"])
"""
SWEEP = ["train.py", "-m", f"seed=range({JOBS})"]
PLUGIN = [*SWEEP, "hydra/launcher=hydrarig", f"hydra.launcher.workers={WORKERS}"]
COLD = {
    "joblib": [*SWEEP, "hydra/launcher=joblib", f"hydra.launcher.n_jobs={WORKERS}"],
    "submitit-local": [*SWEEP, "hydra/launcher=submitit_local"],  # which starts all at once
    "hydrarig": PLUGIN,
}
WARM = {"hydrarig, finished": PLUGIN, "importing and composing": ["composing.py"]}


def timed(arguments: list[str], folder: Path) -> tuple[float, float]:
    """Seconds on the clock, and of the CPU in the processes that were waited for."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    began, cpu = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, *arguments]
    subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
    return time.perf_counter() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu


def main(rounds: int) -> None:
    times = defaultdict(list)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "train.py").write_text(APP)
        (folder / "composing.py").write_text(COMPOSING)
        (folder / "config.yaml").write_text("seed: 0\nlr: 0.01\n")
        for _ in range(rounds):  # in turns, so that other load falls on all alike
            for name, arguments in COLD.items():
                for made in ("outputs", "multirun"):
                    shutil.rmtree(folder / made, ignore_errors=True)
                times[name].append(timed(arguments, folder))
                assert len(list(folder.glob("multirun/*/*/*/loss"))) == JOBS
                print(name, *times[name][-1], f"load {os.getloadavg()[0]:.1f}", file=sys.stderr)
            for name, arguments in [*WARM.items()] * 3:
                times[name].append(timed(arguments, folder))
    for name, pairs in times.items():
        clock, cpu = zip(*pairs)
        print(
            f"{name}: {statistics.median(clock):.2f} s ({min(clock):.2f} to {max(clock):.2f}), "
            f"{statistics.median(cpu):.2f} CPU s"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3)
