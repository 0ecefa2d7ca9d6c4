from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from benchmarks.baselines import carrier_plain as plain
from benchmarks.carrier_oracle import disagreement, room, twins
from hydrarig.carrier import FastWeightCarrier, SceneStream, WriteMode
from hydrarig.carrier.convolution import convolve
from hydrarig.carrier.fastweight import model
from hydrarig.carrier.fastweight.encoder import Encoder

SMALL = plain.Size(image=(48, 64))
MIXED = ["ALL", "OFF", "FUSE", "COMPLETE", "FUSE", "ALL", "OFF", "COMPLETE"]


@pytest.mark.parametrize("actions", [None, MIXED, *([name] * 8 for name in plain.SITES)], ids=str)
def test_loss_and_gradients_match_the_plain_carrier(actions):
    loss, gradient = disagreement(SMALL, actions)
    assert loss < 1e-5
    assert gradient < 1e-4


@pytest.mark.parametrize(
    "changes",
    [
        {"write_rate": 50.0},  # the norm limit binds
        {"grid": (4, 6, 10), "candidates": 240, "image": (12, 16)},  # whole images are encoded
        {"candidates": 1},  # nothing has support
    ],
    ids=str,
)
def test_other_sizes_match_too_in_several_batches(changes, monkeypatch):
    monkeypatch.setattr(model, "BATCH_VALUES", 6000)
    loss, gradient = disagreement(replace(SMALL, **changes), MIXED, seed=1)
    assert loss < 1e-5
    assert gradient < 1e-4


def test_frames_fed_one_by_one_give_the_plain_carriers_six_measurements():
    size = replace(SMALL, image=(24, 32), write_rate=50.0)
    carrier, writer, ours = twins(size)
    theirs, frames = room(2, size.image)
    stream = SceneStream(ours, frames[:4])
    for index, action in enumerate(MIXED, 4):
        stream.feed(frames[index : index + 1], action)
    got = stream.render(frames.lens[-1], frames.pose[-1], size.image)
    with torch.no_grad():
        scene, anchor = plain.unroll(carrier, writer, theirs[:12], MIXED), theirs[0].pose
        wanted = plain.render(scene, theirs[-1].lens, anchor.inverse() @ theirs[-1].pose, size)
    wanted["normal"] = wanted["normal"] @ anchor[:3, :3].T
    wanted["point"] = wanted["point"] @ anchor[:3, :3].T + anchor[:3, 3]
    for name, image in got._asdict().items():
        tolerance = 2e-3 if name == "normal" else 2e-5
        torch.testing.assert_close(image.reshape(24 * 32, -1), wanted[name], atol=tolerance, rtol=0)


def test_default_size_and_blindness_to_depth(film):
    carrier, frames = FastWeightCarrier(), film(0)[:12]
    rule = sum(p.numel() for p in carrier.writer.parameters())
    assert (sum(p.numel() for p in carrier.parameters()) - rule, rule) == (5125, 528)
    first, second = (
        carrier.build(carrier.unroll(f, [WriteMode.ALL] * 8, None)).logit
        for f in (frames, replace(frames, depth=0 * frames.depth))
    )
    assert torch.equal(first, second)


def test_patches_equal_whole_images_up_to_the_corners():
    rng, encoder = np.random.default_rng(0), Encoder(5)
    rgb = rng.integers(256, size=(2, 7, 9, 3), dtype=np.uint8)
    uv = (rng.random((2, 2, 60)) * [[8], [6]]).astype(np.float32)
    uv[:, :, :4] = [[0, 8, 0, 8], [0, 0, 6, 6]]
    seen = np.arange(120).reshape(2, 60) % 7 != 6
    torch.testing.assert_close(
        encoder.from_patches(rgb, uv, seen), encoder.from_images(rgb, uv, seen)
    )


@pytest.mark.parametrize("shape", [(1, 16, 20, 28, 33), (2, 3, 5, 2, 4)])
def test_convolutions_equal_torchs(shape):
    volume, conv = torch.randn(shape, requires_grad=True), torch.nn.Conv3d(shape[-1], 7, 3)
    got = convolve(volume, conv)
    wanted = F.conv3d(volume.movedim(-1, -4), conv.weight, conv.bias, padding=1).movedim(-4, -1)
    push, leaves = torch.randn_like(wanted), (volume, conv.weight, conv.bias)
    for ours, theirs in zip(*((y, *torch.autograd.grad(y, leaves, push)) for y in (got, wanted))):
        assert (ours - theirs).norm() < 1e-5 * theirs.norm()
