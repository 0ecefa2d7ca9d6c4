"""The GL-free camera beside MuJoCo's renderer on software GL, and its depth beside `mj_ray`.

    python -m benchmarks.camera

The baseline needs EGL with Mesa's llvmpipe. It gets every economy: one pass for colour and
depth, and no shadows, reflections, skybox or multisampling. Both sides run on one thread.
"""

import os

os.environ.update(MUJOCO_GL="egl", LIBGL_ALWAYS_SOFTWARE="1", LP_NUM_THREADS="0")

import time

import mujoco
import numpy as np

from hydrarig.envs.camera import Camera, look_at, pinhole
from hydrarig.envs.dmc import DmcEnv
from hydrarig.envs.robotics import RoboticsEnv
from hydrarig.envs.tabletop.reach import Reach

VIEWS = 32
ROUNDS = 5
ELEVATION = 35


def scenes():
    table = Reach()
    table.reset(0)
    yield "tabletop (primitives)", table.model, table.data, (0, 0, 0.05), 0.9
    walker = DmcEnv(domain="walker", task="walk")
    walker.reset(0)
    yield "walker (primitives)", *walker.physics(), (0, 0, 1), 2.5
    fetch = RoboticsEnv(task="FetchPickAndPlace-v4")
    fetch.reset(0)
    yield "Fetch (meshes)", *fetch.physics(), (1.0, 0.75, 0.6), 2.2


def software_gl(model, data, target, distance, size):
    """A function from an azimuth in degrees to colour and depth."""
    model.vis.quality.offsamples = model.vis.quality.shadowsize = 0
    model.vis.global_.offwidth = model.vis.global_.offheight = size
    context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
    mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
    scene, options, view = mujoco.MjvScene(model, 1000), mujoco.MjvOption(), mujoco.MjvCamera()
    for effect in ("SHADOW", "REFLECTION", "SKYBOX", "HAZE"):
        scene.flags[getattr(mujoco.mjtRndFlag, f"mjRND_{effect}")] = 0
    view.lookat, view.distance, view.elevation = target, distance, -ELEVATION
    window = mujoco.MjrRect(0, 0, size, size)
    rgb, depth = np.empty((size, size, 3), np.uint8), np.empty((size, size), np.float32)

    def render(azimuth):
        view.azimuth = azimuth
        mujoco.mjv_updateScene(model, data, options, None, view, mujoco.mjtCatBit.mjCAT_ALL, scene)
        mujoco.mjr_render(window, scene, context)
        mujoco.mjr_readPixels(rgb, depth, window, context)
        return rgb, depth

    return render


def depth_errors(model, data, poses, lens, size):
    """Each pixel's distance from `mj_ray`'s answer, without sites, which it cannot see."""
    depth = Camera(model, sites=False).film(data, poses, lens, size)[1]
    groups, inverse = np.array([1, 1, 1, 0, 0, 0], np.uint8), np.linalg.inv(lens.astype(float))
    expected = np.empty(depth.shape)
    for frame, v, u in np.ndindex(depth.shape):
        pose = poses[frame].astype(float)
        ray = pose[:3, :3] @ inverse @ (u, v, 1)
        ray /= np.linalg.norm(ray)
        hit = mujoco.mj_ray(model, data, pose[:3, 3].copy(), ray, groups, True, -1, None)
        expected[frame, v, u] = max(hit, 0)
    return np.abs(depth - expected)


def compare(name, model, data, target, distance, size):
    mujoco.mj_forward(model, data)
    azimuths = np.linspace(0, 360, VIEWS, endpoint=False) + 3
    turn, tilt = np.radians(azimuths), np.radians(ELEVATION)
    forward = np.stack([np.cos(turn), np.sin(turn), np.full(VIEWS, -np.tan(tilt))], axis=1)
    poses = look_at(target - distance * np.cos(tilt) * forward, target)
    lens = pinhole(size, model.vis.global_.fovy)
    camera, baseline = Camera(model), software_gl(model, data, target, distance, size)
    contenders = [
        lambda: [baseline(azimuth) for azimuth in azimuths],
        lambda: [camera.render(data, pose, lens, size) for pose in poses],
        lambda: camera.film(data, poses, lens, size),
    ]
    seconds = np.empty((ROUNDS + 1, len(contenders)))
    for index in np.ndindex(seconds.shape):
        start = time.process_time()
        contenders[index[1]]()
        seconds[index] = time.process_time() - start
    gl, single, survey = VIEWS / np.median(seconds[1:], axis=0)  # the first round compiles

    # Both must be drawing the same thing.
    covered = baseline(azimuths[0])[1][::-1] < 1
    same = (covered == (camera.render(data, poses[0], lens, size)[1] > 0)).mean()
    errors = depth_errors(model, data, poses[::8], lens, size)
    print(
        f"| {name} | {size} | {gl:,.0f} | {single:,.0f} ({single / gl:.1f}x) "
        f"| {survey:,.0f} ({survey / gl:.1f}x) | {same:.1%} | {errors.max():.0e} |"
    )


def main():
    context = mujoco.GLContext(256, 256)
    context.make_current()
    print(
        "| Scene | Pixels a side | Software GL, frames/s | `render` | `film` "
        "| Same silhouette | Largest depth error, m |\n|---|--:|--:|--:|--:|--:|--:|"
    )
    for scene in scenes():
        for size in (64, 128):
            compare(*scene, size)


if __name__ == "__main__":
    main()
