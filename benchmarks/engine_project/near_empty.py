"""The work of every stage, under each launcher."""

import torch


def compute(value: int) -> float:
    return torch.full((4,), float(value)).sum().item()


def stage(ctx, value: int) -> dict[str, float]:
    # Or stages with equal inputs would be reused, and fewer would run than under other launchers.
    (ctx.out / "key").write_text(str(getattr(ctx, "key", "")))
    return {"value": compute(value)}
