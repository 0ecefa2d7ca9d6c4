"""Work to time with and without the engine watching."""

import time

import numpy as np
import torch


def train(folder):
    model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
    optimizer = torch.optim.Adam(model.parameters())
    began = time.process_time()
    for _ in range(10_000):
        model(torch.randn(64, 32)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return began


def load(folder):
    began = time.process_time()
    for number in range(100_000):
        np.load(f"{folder}/{number % 100}/{number}.npy")
    return began


def read(folder):
    """The least that can be done with a file."""
    began = time.process_time()
    for number in range(100_000):
        with open(f"{folder}/{number % 100}/{number}.npy", "rb") as file:  # noqa: PTH123
            file.read()
    return began


WORK = {"train": train, "load": load, "read": read}


def timed(name, folder):
    began = WORK[name](folder)
    return time.process_time() - began


def stage(ctx, name, folder):
    ctx.note(began=WORK[name](folder))
