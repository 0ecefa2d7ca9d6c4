import os
from pathlib import Path

import torch


def strike(step):
    """Send the signal that a test has left for this step, once."""
    for note in Path().glob(f"fate-{step}-*"):
        note.unlink()
        os.kill(os.getpid(), int(note.name.rpartition("-")[2]))


def rows():
    x = torch.randn(16, 3)
    return [{"x": one, "labels": one.sum(0, True)} for one in x]


def network():
    return torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Dropout(0.3), torch.nn.Linear(8, 1))


def summary(state):
    return sum(value.double().sum().item() for value in state.values())
