"""Hands the same frames and weights to `baselines/carrier_plain.py` and to hydrarig's carrier."""

import numpy as np
import torch

from benchmarks.baselines import carrier_plain as plain
from hydrarig.carrier import FastWeightCarrier, WriteMode
from hydrarig.frames import Frames

RENAMED = {
    "conv2d.0": "encoder.first",
    "conv2d.1": "encoder.second",
    "conv3d": "refine",
}


def room(seed: int, image: tuple[int, int]) -> tuple[list[plain.Frame], Frames]:
    """One of the baseline's rooms in both forms, with colour rounded to bytes in each."""
    made = plain.make_room(seed, image)
    rgb, depth, lens, pose = (torch.stack(column) for column in zip(*made))
    rgb = (255 * rgb).round()
    frames = Frames(
        rgb.permute(0, 2, 3, 1).contiguous().byte().numpy(),
        depth.numpy(),
        lens.numpy(),
        pose.numpy(),
        np.arange(len(made)),
    )
    return [frame._replace(rgb=image / 255) for frame, image in zip(made, rgb)], frames


def as_ours(carrier: plain.Carrier, writer: plain.Writer, read=lambda p: p) -> dict:
    """What `read` gives for each of the baseline's parameters, by the names of ours."""
    named = {f"writer.{name}": read(p) for name, p in writer.named_parameters()}
    for name, parameter in carrier.named_parameters():
        for theirs, ours in RENAMED.items():
            name = name.replace(theirs, ours)
        named[name] = read(parameter)
    for kind in ("weight", "bias"):
        heads = torch.cat([named.pop(f"heads.{index}.{kind}") for index in range(3)])
        named[f"head.{kind}"] = heads.flatten(1) if kind == "weight" else heads
    return named


def twins(size: plain.Size) -> tuple[plain.Carrier, plain.Writer, FastWeightCarrier]:
    carrier, writer = plain.Carrier(size), plain.Writer(size)
    shared = {k: v for k, v in vars(size).items() if k not in ("image", "chunk", "features")}
    ours = FastWeightCarrier(feature_width=size.features, **shared)
    ours.load_state_dict(as_ours(carrier, writer))
    return carrier, writer, ours


def disagreement(size: plain.Size, actions: list[str] | None, seed: int = 0) -> tuple[float, float]:
    """Relative error of the loss, and the worst of any parameter's gradient. None is phase A."""
    torch.manual_seed(seed)
    carrier, writer, ours = twins(size)
    theirs, frames = room(seed, size.image)
    observed, queries = frames[: -plain.QUERIES], frames[-plain.QUERIES :]
    if actions is None:
        wanted = plain.loss_a(carrier, theirs[: len(observed)], theirs[-1])
        scenes = ours.paired(observed, None)
    else:
        wanted = plain.loss_b(carrier, writer, theirs[: len(observed)], theirs[-1], actions)
        scenes = [ours.build(ours.unroll(observed, [WriteMode(name) for name in actions], None))]
    losses = ours.loss(scenes, queries, len(queries) - 1)
    got = sum(loss.total for loss in losses) / len(losses)
    (wanted + got).backward()

    def gradient(parameter):
        return torch.zeros_like(parameter) if parameter.grad is None else parameter.grad

    expected = as_ours(carrier, writer, gradient)
    worst = max(
        float((gradient(p) - expected[name]).norm() / expected[name].norm().clamp_min(1e-30))
        for name, p in ours.named_parameters()
    )
    return abs(got.item() / wanted.item() - 1), worst
