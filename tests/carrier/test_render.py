import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hydrarig.carrier import export
from hydrarig.carrier.geometry import Box
from hydrarig.carrier.render.loss import fused_loss, torch_loss
from hydrarig.carrier.render.volume import Rays, Scene, render
from hydrarig.envs.camera import look_at, pinhole

LOW, HIGH = np.array([[-1, -2, 0], [1, 2, 3]], np.float32)


def scene_of(logit, samples, colour=None):
    colour = torch.rand(3, *logit.shape) if colour is None else colour
    return Scene(logit, colour, torch.zeros_like(logit), Box(LOW, HIGH, logit.shape), samples)


def solid_above(height):
    """Red and dense where z exceeds a height."""
    box = Box(LOW, HIGH, (30, 8, 8))
    logit = torch.from_numpy(box.centres()[2] - height).view(box.grid) * 1e5
    return scene_of(logit, 600, torch.tensor([1.0, 0, 0]).view(3, 1, 1, 1).expand(3, *box.grid))


@settings(max_examples=40)
@given(
    seed=st.integers(0, 10**6),
    grid=st.tuples(*[st.integers(2, 7)] * 3),
    samples=st.integers(2, 20),
    size=st.tuples(st.integers(1, 13), st.integers(1, 13)),
    scale=st.sampled_from([0.1, 3, 60]),
)
def test_the_kernel_equals_the_torch_renderer(seed, grid, samples, size, scale):
    """Cameras stand inside and outside the box, and some rays miss it or have no depth."""
    rng, generator = np.random.default_rng(seed), torch.Generator().manual_seed(seed)
    leaves = (
        scale * torch.randn(grid, generator=generator),
        torch.rand(3, *grid, generator=generator),
    )
    scene = scene_of(leaves[0].requires_grad_(), samples, leaves[1].requires_grad_())
    pose = look_at(rng.uniform(LOW - 1, HIGH + 1), rng.uniform(LOW, HIGH))
    rays = Rays.cast(scene.box, pinhole(max(size), 80), pose, size)
    target = rng.random((4, rays.number), np.float32)
    target[3] *= 4 * (target[3] > 0.3)
    fused, plain = fused_loss(scene, rays, target), torch_loss(scene, rays, target)
    assert fused.terms == pytest.approx(plain.terms, rel=2e-5, abs=1e-6)
    assert fused.total.item() == pytest.approx(plain.total.item(), rel=2e-5)
    for ours, theirs in zip(*(torch.autograd.grad(x.total, leaves) for x in (fused, plain))):
        assert (ours - theirs).norm() <= 1e-3 * theirs.norm() + 1e-7


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_the_kernel_does_not_hide_a_non_finite_field(poison):
    scene = scene_of(torch.zeros(4, 4, 4), 8)
    scene.logit[1, 1, 1] = poison
    rays = Rays.cast(scene.box, pinhole(4, 60), np.eye(4), (4, 4))
    assert not fused_loss(scene, rays, np.ones((4, 16), np.float32)).total.isfinite()


def test_a_ceiling_measures_as_geometry_says():
    lens = pinhole(9, 20)
    seen = render(solid_above(2.0), lens, np.eye(4), (9, 9), chunk=7)
    offsets = (np.indices((9, 9)) - 4) / lens[0, 0]
    assert seen.depth.numpy() == pytest.approx(2 * np.sqrt(1 + (offsets**2).sum(0)), abs=0.01)
    assert seen.point[..., 2].numpy() == pytest.approx(2, abs=0.01)
    assert seen.visibility.numpy() == pytest.approx(1, abs=1e-4)
    assert seen.rgb[4, 4].tolist() == pytest.approx([1, 0, 0], abs=1e-4)
    assert seen.normal[4, 4].tolist() == pytest.approx([0, 0, -1], abs=1e-4)


def test_rays_that_miss_measure_nothing():
    seen = render(solid_above(0.0), pinhole(3, 30), look_at((0, 0, 9), (0, 1, 12)), (3, 3))
    assert not any(image.any() for image in (seen.rgb, seen.depth, seen.visibility, seen.normal))


def test_a_point_cloud_lies_on_the_surface(tmp_path):
    assert export.save_ply(solid_above(2.0), tmp_path / "scene.ply") == 64
    header, body = (tmp_path / "scene.ply").read_bytes().split(b"end_header\n")
    assert b"format binary_little_endian 1.0\nelement vertex 64\n" in header
    vertices = np.frombuffer(body, [("xyz", "<f4", 3), ("rgb", "u1", 3)])
    assert vertices["xyz"][:, 2] == pytest.approx(2, abs=1e-3)
    assert vertices["xyz"][:, :2].max(0) == pytest.approx([0.875, 1.75])
    assert (vertices["rgb"] == (255, 0, 0)).all()
