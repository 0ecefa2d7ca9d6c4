"""A toy experiment with known effects, for timing and testing reports through the real engine."""

import math
import random
from pathlib import Path

from hydrarig import Context

GAINS = {"sgd": 0.0, "adam": 0.2, "lion": 0.2, "muon": 0.1}
TASKS = {"reach": 0.5, "push": 0.3, "stack": 0.1}
CONFIG = """\
# @package _global_
target: fit
task: reach
optimizer: adam
width: 16
steps: 100
note: ""
stages:
  prepare:
    _target_: benchmarks.report_lab.prepare
    params: {task: "${task}"}
  fit:
    _target_: benchmarks.report_lab.fit
    needs: [prepare]
    params:
      task: ${task}
      optimizer: ${optimizer}
      width: ${width}
      steps: ${steps}
      note: ${note}
      seed: ${seed}
"""


def arguments(folder: Path) -> list[str]:
    """Write the experiment's config below `folder`, and return the arguments that choose it."""
    (folder / "conf" / "experiment").mkdir(parents=True, exist_ok=True)
    (folder / "conf" / "experiment" / "lab.yaml").write_text(CONFIG)
    return ["--config-dir", str(folder / "conf"), "+experiment=lab"]


def prepare(ctx: Context, task: str) -> dict[str, float]:
    from PIL import Image

    Image.radial_gradient("L").resize((96, 32)).save(ctx.out / "preview.png")
    return {"examples": 100 * len(task)}


def fit(
    ctx: Context, task: str, optimizer: str, width: int, steps: int, note: str, seed: int
) -> dict[str, float]:
    """Success depends on the task, the optimizer and the seed; the width only adds noise."""
    if optimizer not in GAINS:
        raise ValueError(f"no optimizer is called {optimizer}")
    own = random.Random(f"{task} {optimizer} {width} {seed}")
    luck = random.Random(f"{task} {seed}").gauss(0, 0.03)
    success = TASKS[task] + GAINS[optimizer] + luck + own.gauss(0, 0.01)
    for step in ctx.steps(steps):
        loss = math.exp(-8 * success * step / steps + own.gauss(0, 0.2))
        ctx.log(**{"train/loss": loss, "train/gradient": own.random()})
        if step % 10 == 0:
            ctx.log(**{"eval/success": success * (1 - math.exp(-5 * step / steps))})
    return {"success": success, "loss": math.exp(-8 * success)}
