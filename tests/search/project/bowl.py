"""Near-empty stages whose optimum is known."""

import math
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Shape:
    width: int

    def __post_init__(self):
        if self.width < 1:
            raise ValueError(f"width must be at least 1, got {self.width}")


def note_completion(text):
    with Path("completions").open("a") as file:
        print(text, file=file)


def prepare(ctx):
    note_completion("prepare")


def fit(ctx, x: float, kind: str, shape: Shape):
    if kind == "broken":
        raise RuntimeError("this kind is broken")
    loss = math.nan if kind == "diverging" else (x - 1) ** 2
    for step in ctx.steps(2000):
        ctx.log(loss=loss + 1 / (step + 1))
        if loss > 50 and step > 10 and Path("poor-trials-are-slow").exists():
            time.sleep(0.1)
    note_completion(f"fit {x} {kind}")
    return {"loss": loss, "size": abs(x)}
