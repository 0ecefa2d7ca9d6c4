"""The carriers' benchmarks: `python -m benchmarks.carrier NAME`; `--help` lists the names."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt

from benchmarks.baselines import carrier_plain as plain
from benchmarks.carrier_oracle import disagreement, room
from hydrarig.carrier import SceneStream, VoxelCarrier, WriteMode
from hydrarig.carrier.geometry import clip_rays, nearest_pixels, pixel_rays
from hydrarig.carrier.reprojection import PointCloud
from hydrarig.envs.rooms import Rooms
from hydrarig.envs.seeds import episode_seed
from hydrarig.envs.tabletop.reach import Reach
from hydrarig.frames import SurveyLayout
from hydrarig.packs.episodes import Episode, PackWriter

CARRIERS = {"default": "fastweight", "large": "fastweight_large"}
# Both sides get these: with glibc's defaults the baseline loses a third of its time to page faults.
ENVIRONMENT = {
    "MALLOC_MMAP_THRESHOLD_": "1000000000",
    "MALLOC_TRIM_THRESHOLD_": "8000000000",
    "OMP_NUM_THREADS": "1",
}


def execute(*arguments: object, environment: dict = ENVIRONMENT) -> dict:
    """Run a module: its last line of JSON, CPU and wall seconds, and its peak memory."""
    command, began = [sys.executable, "-m", *map(str, arguments)], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | environment) as process:
        lines = process.stdout.read().splitlines()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(command)}")
    return {
        "output": json.loads(lines[-1]),
        "cpu": usage.ru_utime + usage.ru_stime,
        "wall": time.perf_counter() - began,
        "megabytes": usage.ru_maxrss / 1024,
    }


def write_pack(folder: Path, size: str, episodes: int) -> Path:
    writer = PackWriter(folder, fps=1)
    for seed in range(episodes):
        writer.add(
            Episode(str(seed), "train", str(seed), frames=room(seed, plain.SIZES[size].image)[1])
        )
    writer.seal()
    return folder


def train(pack: Path, size: str, first: int, second: int, **options: dict) -> dict:
    """Both stages through the command line, into a fresh store."""
    with tempfile.TemporaryDirectory() as store:
        return execute(
            *("hydrarig", "target=carrier", "data=pack", f"data.path={pack}", f"store={store}"),
            *(f"carrier={CARRIERS[size]}", "schedule=cycle", "threads=1", "output=json"),
            *(f"carrier.pretrain_steps={first}", f"carrier.steps={second}"),
            **options,
        )


def agreement(size: str) -> dict:
    mixed = ["ALL", "OFF", "FUSE", "COMPLETE", "FUSE", "ALL", "OFF", "COMPLETE"]
    cases = {"phase A": None, **{name: [name] * 8 for name in plain.SITES}, "mixed": mixed}
    errors = {name: disagreement(plain.SIZES[size], actions) for name, actions in cases.items()}
    return {name: {"loss": loss, "gradient": gradient} for name, (loss, gradient) in errors.items()}


def speed(size: str, share: float) -> dict:
    """Milliseconds a step over 1,000 A and 600 B steps, or a share of them.

    `step` leaves out what a run of five and three steps also costs; `command` leaves out nothing.
    """
    first, second = round(1000 * share), round(600 * share)
    baseline = ("benchmarks.baselines.carrier_plain", "--size", size, "--steps", 3)
    with tempfile.TemporaryDirectory() as folder:
        pack = write_pack(Path(folder), size, 16)
        train(pack, size, 1, 1)  # compiles the kernels
        before = execute(*baseline)["output"]
        short, full = train(pack, size, 5, 3), train(pack, size, first, second)
        after = execute(*baseline)["output"]
    report = {}
    for clock, suffix in (("cpu", "cpu_ms"), ("wall", "ms")):
        mixes = [
            (5 * r[f"phase_a_{suffix}"] + 3 * r[f"phase_b_{suffix}"]) / 8 for r in (before, after)
        ]
        step = 1e3 * (full[clock] - short[clock]) / (first + second - 8)
        command, theirs = 1e3 * full[clock] / (first + second), np.mean(mixes)
        report[clock] = {"baseline": mixes, "step": step, "command": command}
        report[clock] |= {"step_ratio": theirs / step, "command_ratio": theirs / command}
    return report


def memory() -> dict:
    """Peak megabytes of a run that visits every episode, with the default cache and allocator."""
    report = {}
    for episodes in (60, 600):
        with tempfile.TemporaryDirectory() as folder:
            pack = write_pack(Path(folder), "default", episodes)
            report[episodes] = train(pack, "default", episodes, 3, environment={})["megabytes"]
    return report


def stream() -> dict:
    """The voxel carrier's cost around frames 10 and 1,000, and of deploying on a tabletop scene."""
    rooms, table = Rooms(), Reach()
    rooms.reset(0)
    table.reset(0)
    frames, carrier = rooms.survey(SurveyLayout(), 48), VoxelCarrier(voxels=16384, width=32)
    young, old = (SceneStream(carrier, frames[:9], rooms.bounds) for _ in range(2))
    for index in range(9, 999):
        old.feed(frames[index % 12 : index % 12 + 1])

    def advance(stream: SceneStream) -> float:
        """Take in one frame and build the scene, leaving the stream as it was."""
        state, began = stream.state, time.process_time()
        stream.feed(frames[9:10])
        stream.scene()
        stream.state = state
        return 1e3 * (time.process_time() - began)

    report = {}
    times = np.median([[advance(young), advance(old)] for _ in range(50)], axis=0)
    for name, stream, milliseconds in zip(("frame 10", "frame 1000"), (young, old), times):
        tracemalloc.start()
        advance(stream)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        held = (*stream.state.memory, stream.state.completion, *stream.state.cache)
        state = sum(tensor.untyped_storage().nbytes() for tensor in held)
        report[name] = {"cpu_ms": milliseconds, "state_bytes": state, "numpy_peak_bytes": peak}

    frames, carrier, times = table.survey(SurveyLayout(), 48)[:12], VoxelCarrier(), []
    for _ in range(50):
        began = time.process_time()
        with torch.no_grad():
            state = SceneStream(carrier, frames, table.bounds, [WriteMode.ALL] * 8).state
            next(carrier.features([state]))
        times.append(1e3 * (time.process_time() - began))
    return report | {"tabletop scene": {"cpu_ms": np.median(times)}}


def prior() -> dict:
    """AbsRel on `hard_survey`'s test rooms of reprojection, and of reprojection that is told that
    rooms are axis-aligned boxes: far from any point, it shows the box around all points."""
    rooms, errors, shape = Rooms(), [], (48, 48)
    for index in range(2, 2000, 10):
        rooms.reset(episode_seed("record", index, 0))
        frames = rooms.survey(SurveyLayout(), shape[0])
        cloud = PointCloud(frames[:12])
        low, high = np.percentile(cloud.values[:3], [1, 99], axis=1)
        high[2] = max(high[2], 2.4)  # a typical ceiling, which the sensor rarely sees
        for lens, pose, truth in zip(frames.lens[12:], frames.pose[12:], frames.depth[12:]):
            eye, empty = pose[:3, 3], np.ones(shape, bool)
            corners = np.minimum(low, eye - 0.5), np.maximum(high, eye + 0.5)
            boxed = clip_rays(eye, pixel_rays(lens, pose, shape), *corners)[1]
            empty.flat[nearest_pixels(lens, pose, cloud.values[:3], shape)[1]] = False
            if (image := cloud.render(lens, pose, shape)) is None:
                filled = np.median(frames.depth[:12][frames.depth[:12] > 0])
            else:
                filled = image[3]
                if not empty.all():
                    boxed = np.where(distance_transform_edt(empty).ravel() > 4, boxed, filled)
            errors.append([np.abs(depth / truth.ravel() - 1).mean() for depth in (filled, boxed)])
    return dict(zip(("reprojection", "with the room's box"), np.mean(errors, 0).tolist()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    for benchmark in (agreement, speed, memory, stream, prior):
        command = commands.add_parser(benchmark.__name__)
        command.set_defaults(benchmark=benchmark)
        if benchmark in (agreement, speed):
            command.add_argument("--size", choices=CARRIERS, default="default")
        if benchmark is speed:
            command.add_argument("--share", type=float, default=1.0, help="of the 1,600 steps")
    options = vars(parser.parse_args())
    torch.set_num_threads(1)
    print(json.dumps(options.pop("benchmark")(**options), indent=1))


if __name__ == "__main__":
    main()
