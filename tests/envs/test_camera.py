import mujoco
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hydrarig.envs.camera import SKY, Camera, look_at, pinhole

EVERY_SHAPE = """
<mujoco>
  <asset>
    <mesh name="wedge" vertex="0 0 0  .3 0 0  0 .3 0  0 0 .3  .2 .2 .25"/>
    <hfield name="hills" nrow="3" ncol="4" size=".3 .2 .1 .001"
            elevation="0 0 0 0  0 1 .5 0  0 0 0 0"/>
  </asset>
  <worldbody>
    <camera name="side" pos="0 -2 1" xyaxes="1 0 0 0 1 2" fovy="50"/>
    <geom type="plane" size="1.5 1.2 .1"/>
    <geom type="hfield" hfield="hills" pos="0 -.7 .0001"/>
    <geom type="sphere" size=".15" pos=".5 0 .2"/>
    <geom type="ellipsoid" size=".1 .2 .3" pos="-.5 0 .3" euler="20 40 0"/>
    <geom type="capsule" size=".08 .2" pos="0 .5 .3" euler="50 10 0"/>
    <geom type="cylinder" size=".15 .1" pos=".5 .5 .3" euler="20 -30 0"/>
    <geom type="mesh" mesh="wedge" pos="-.6 .5 .1"/>
    <geom type="sphere" size=".3" pos="0 0 .6" rgba="1 1 1 0"/>
    <geom type="sphere" size=".3" pos=".3 0 .6" group="3"/>
    <body pos="0 0 .2" euler="10 20 30"><freejoint/><geom type="box" size=".1 .15 .2"/></body>
  </worldbody>
</mujoco>
"""


def scene(xml):
    model = mujoco.MjModel.from_xml_string(xml)
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    return model, data


def cast_rays(model, data, pose, lens, size):
    groups = np.array([1, 1, 1, 0, 0, 0], dtype=np.uint8)
    pose, inverse = pose.astype(float), np.linalg.inv(lens.astype(float))
    depth = np.empty((size, size))
    for v, u in np.ndindex(size, size):
        ray = pose[:3, :3] @ inverse @ (u, v, 1)
        ray /= np.linalg.norm(ray)
        depth[v, u] = mujoco.mj_ray(model, data, pose[:3, 3].copy(), ray, groups, True, -1, None)
    return depth.clip(min=0)


@settings(max_examples=25)
@given(st.integers(0, 2**32 - 1))
def test_depth_agrees_with_mj_ray_from_any_viewpoint(seed):
    rng = np.random.default_rng(seed)
    model, data = scene(EVERY_SHAPE)
    eye = rng.uniform([-1.2, -1.2, 0.65], [1.2, 1.2, 1.2])
    pose, lens = look_at(eye, rng.uniform(-0.5, 0.5, 3)), pinhole(32, rng.uniform(30, 130))
    _, depth = Camera(model).render(data, pose, lens, 32)
    np.testing.assert_allclose(depth, cast_rays(model, data, pose, lens, 32), atol=1e-4)


def test_a_mesh_that_reaches_behind_the_camera_is_drawn():
    model, data = scene(
        """<mujoco><asset><mesh name="m" vertex="-9 -9 0 9 -9 0 0 9 0 0 0 -1"/></asset>
        <worldbody><geom type="mesh" mesh="m"/></worldbody></mujoco>"""
    )
    pose, lens = look_at((0, 0, 0.3), (1, 0.2, 0)), pinhole(16, 90)
    _, depth = Camera(model).render(data, pose, lens, 16)
    assert depth[-1].all()
    np.testing.assert_allclose(depth, cast_rays(model, data, pose, lens, 16), atol=1e-4)


@pytest.mark.parametrize(("kind", "top"), [("box", 0.2), ("cylinder", 0.2), ("capsule", 0.4)])
def test_a_ray_along_an_axis_hits(kind, top):
    size = ".2 .2 .2" if kind == "box" else ".2 .2"
    model, data = scene(
        f'<mujoco><worldbody><geom type="{kind}" size="{size}"/></worldbody></mujoco>'
    )
    _, depth = Camera(model).render(data, look_at((0, 0, 1), (0, 0, 0)), pinhole(5, 40), 5)
    assert depth[2, 2] == pytest.approx(1 - top)


def test_sites_are_drawn_in_colour_where_the_lens_puts_them():
    model, data = scene(
        '<mujoco><worldbody><site size=".05" pos="2 -.5 .25" rgba="1 0 0 1"/></worldbody></mujoco>'
    )
    pose, lens = look_at((0, 0, 0), (1, 0, 0)), pinhole(65, 90)
    rgb, depth = Camera(model).render(data, pose, lens, 65)
    # Right of centre by 32.5 * 0.5 / 2 pixels, and above it by half as many.
    assert np.argwhere(depth).mean(axis=0) == pytest.approx((32 - 4.06, 32 + 8.13), abs=0.5)
    assert rgb[28, 40, 0] > 70 and not rgb[28, 40, 1:].any()
    assert (rgb[depth == 0] == SKY).all()
    assert not Camera(model, sites=False).render(data, pose, lens, 65)[1].any()


def test_it_draws_the_present_state_and_leaves_the_live_data_alone():
    model, data = scene(EVERY_SHAPE)
    camera = Camera(model)
    data.qpos[2] += 0.3
    stale = data.geom_xpos.copy()
    pose, lens = camera.model_view(data, "side", 24)
    _, depth = camera.render(data, pose, lens, 24)
    assert (data.geom_xpos == stale).all()
    mujoco.mj_forward(model, data)
    assert depth[12, 12] > 0
    np.testing.assert_allclose(depth, cast_rays(model, data, pose, lens, 24), atol=1e-4)


def test_it_follows_changes_to_the_model():
    model, data = scene('<mujoco><worldbody><geom size=".1" rgba="1 0 0 1"/></worldbody></mujoco>')
    camera, view = Camera(model), (look_at((1, 0, 0), (0, 0, 0)), pinhole(5, 40), 5)
    assert camera.render(data, *view)[1][2, 2] == pytest.approx(0.9)
    model.geom_size[0, 0], model.geom_rgba[0] = 0.3, (0, 1, 0, 1)
    rgb, depth = camera.render(data, *view)
    assert depth[2, 2] == pytest.approx(0.7) and np.flatnonzero(rgb[2, 2]).tolist() == [1]
