"""Near-empty stages. Files in the working directory slow them down or make them fail."""

import os
import random
import time
from pathlib import Path

SCALE = 1


def note_completion(text):
    with Path("completions").open("a") as file:
        print(text, file=file)


def prepare(ctx, text: str):
    (ctx.out / "text").write_text(text)
    ctx.note(cpus=os.environ.get("SLURM_CPUS_PER_TASK"), greeting=os.environ.get("GREETING"))
    note_completion("prepare")


def train(ctx, seed: int):
    if Path(f"fail-{seed}").exists():
        raise RuntimeError(f"seed {seed} is unlucky")
    state = {"total": 0.0}
    for step in ctx.steps(3000, state=state):
        state["total"] += random.random() * SCALE
        if Path("slow").exists():
            Path(f"at-{seed}").write_text(f"{os.getpid()} {step}")
            time.sleep(0.05)
    (ctx.out / "total").write_text(repr(state["total"]))
    note_completion(f"train {seed}")
    return state


def score(ctx, offset: int):
    total = float((ctx.inputs["train"] / "total").read_text())
    note_completion(f"score {total}")
    return {"value": total * SCALE + offset}


def dawdle(ctx):
    Path("dawdling").write_text(str(os.getpid()))
    time.sleep(100)


def wander(ctx, offset: int):
    for _ in ctx.steps(1000):
        ctx.log(loss=offset)
        time.sleep(0.1 if offset > 5 else 0)
    return {"loss": offset}
