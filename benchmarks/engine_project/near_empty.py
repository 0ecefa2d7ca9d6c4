"""The work of every stage, under each launcher."""

import torch


def compute(value: int) -> float:
    return torch.full((4,), float(value)).sum().item()


def stage(ctx, value: int) -> dict[str, float]:
    return {"value": compute(value)}
