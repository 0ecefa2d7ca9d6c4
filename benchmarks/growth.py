"""Every verb, importer, stage and library call, at one size and at ten times that.

python -m benchmarks.growth [verbs] [importers] [stages] [library] [--only NAME...]

The `sft` row downloads its model, 1 GB, unless it is cached: run `hydrarig target=sft` first.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import recordings, report, report_lab
from hydrarig import open_runs

# A name, what its size counts, the smaller size, a writer, and overrides.
SOURCES = [
    ("table", "episodes", 2000, recordings.table, []),
    ("npz", "episodes", 2000, recordings.npz, []),
    ("lerobot", "episodes", 2000, recordings.lerobot, []),
    ("lerobot", "episodes of video", 20, partial(recordings.lerobot, pictures="video"), []),
    ("lerobot", "episodes of PNGs", 10, partial(recordings.lerobot, pictures="image"), []),
    ("robomimic", "episodes", 300, recordings.robomimic, []),
    ("robomimic", "episodes of pixels", 50, partial(recordings.robomimic, pictures=True), []),
    ("minari", "episodes", 300, recordings.minari, []),
    ("minari", "episodes in Arrow", 300, partial(recordings.minari, kind="arrow"), []),
    ("frames", "frames", 100, recordings.frames, []),
    ("tum", "frames", 100, recordings.tum, ["data.intrinsics=[585,585,320,240]"]),
    ("nerfstudio", "frames", 100, recordings.nerfstudio, []),
]
# A stage, the setting that sizes its work, the smaller size, and overrides.
STAGES = [
    ("data", "data.episodes", 100, []),
    ("codec", "data.episodes", 100, []),
    ("carrier_pretrain", "carrier.pretrain_steps", 30, []),
    ("carrier", "carrier.steps", 15, []),
    ("policy", "policy.steps", 200, []),
    ("evaluate", "evaluate.episodes", 100, []),
    ("agent", "agent.steps", 1000, ["env=mujoco/pendulum", "agent.evaluate_every=1000"]),
    ("sft", "sft.steps", 2, ["sft.example.train=2", "sft.example.validation=1"]),
]
# The parent's pages count towards a forked child's peak, so commands start from a small process.
METER = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)
"""


def hydrarig(*arguments):
    """A command's wall seconds, and the peak MiB of its largest process."""
    command = [sys.executable, "-c", METER, sys.executable, "-m", "hydrarig", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return tuple(map(float, done.stdout.split()))


def call(work, *arguments):
    work(*arguments)  # compiles
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began, None


def verbs(folder, scale, wanted):
    store, lab = report.fill(folder, 10 * scale, 100), report_lab.arguments(folder)
    first, *_, last = (run.id for run in open_runs(store))
    commands = {
        "ls": ["ls"],
        "show": ["show", first],
        "diff": ["diff", first, last],
        "why, for 20 points": ["why", *lab, "-m", "width=range(1000,1020)"],
        "verify": ["verify"],
        "gc": ["gc", "--keep", "seed=0"],
        "status": ["status"],
        "report": ["report", "--out", folder / "report.html"],
        "export, as CSV": ["export", "--out", folder / "runs.csv"],
        "export, pooled": ["export", "--pooled", "--out", folder / "runs.tex"],
        "export, as a crate": ["export", "--out", folder / "runs.zip"],
    }
    for name, command in commands.items():
        if wanted(name):
            yield name, f"{400 * scale:,} runs", hydrarig(*command, "--store", store)
    if wanted("import") and (folder / "runs.zip").exists():
        command = ["import", folder / "runs.zip", "--store", folder / "other"]
        yield "import", f"{400 * scale:,} runs", hydrarig(*command)


def importers(folder, scale, wanted):
    for number, (kind, unit, size, write, overrides) in enumerate(SOURCES):
        if not wanted(f"{kind} {unit}"):
            continue
        source, store = folder / f"source{number}", folder / f"store{number}"
        write(source, size * scale)
        if " of " in unit:
            overrides = [*overrides, "data.video=true"]
        os.sync()  # or the stage's own sync would wait for the source
        command = ["target=data", f"data={kind}", f"data.path={source}", f"store={store}"]
        yield f"data={kind}", f"{size * scale:,} {unit}", hydrarig(*command, *overrides)
        if kind in ("npz", "robomimic"):
            command = ["export", "--format", "lerobot", "--out", folder / f"export{number}"]
            timed = hydrarig(*command, "--store", store)
            yield "export, to LeRobot", f"{size * scale:,} {unit}", timed


def stages(folder, scale, wanted):
    """The stage alone is timed: the smoke sizes hold elsewhere, and its inputs are stored."""
    before = {"codec": "data", "carrier_pretrain": "data", "carrier": "carrier_pretrain"}
    before |= {"policy": "carrier_model", "evaluate": "policy", "sft": "sft_example"}
    for stage, setting, size, overrides in STAGES:
        if wanted(stage):
            sizes = ["data.episodes=100", "data.image_size=48", f"{setting}={size * scale}"]
            command = ["+experiment=smoke", f"store={folder / 'store'}", *sizes, *overrides]
            if stage in before:
                hydrarig(*command, f"target={before[stage]}")
            yield stage, f"{setting}={size * scale:,}", hydrarig(*command, f"target={stage}")
            if stage == "data":
                (run,) = open_runs(folder / "store")
                timed = hydrarig("reproduce", run.id, "--store", folder / "store")
                yield "reproduce, of data", f"{setting}={size * scale:,}", timed


def library(folder, scale, wanted):
    from hydrarig.codec import ActionCodec

    rng = np.random.default_rng(0)
    episodes = [recordings.walk(rng, 310) for _ in range(100 * scale)]
    unseen = np.stack([recordings.walk(rng, 31) for _ in range(300 * scale)])
    for scheme in filter(wanted, ("set_bpe", "search")):
        fit = partial(ActionCodec.fit, scheme=scheme, tolerance=0.01, vocab_size=2048, horizon=30)
        fit(episodes[:10])  # compiles
        began, codec = time.perf_counter(), fit(episodes)
        yield f"{scheme}: fit", f"{31_000 * scale:,} actions", (time.perf_counter() - began, None)
        encode, decode = (partial(f, previous=unseen[:, 0]) for f in (codec.encode, codec.decode))
        yield f"{scheme}: encode", f"{len(unseen):,} chunks", call(encode, unseen[:, 1:])
        yield f"{scheme}: decode", f"{len(unseen):,} chunks", call(decode, encode(unseen[:, 1:]))
    if wanted("SceneStream"):
        yield from _scene_stream(scale)


def _scene_stream(scale):
    from hydrarig.carrier import SceneStream, VoxelCarrier
    from hydrarig.envs.tabletop.reach import Reach
    from hydrarig.frames import SurveyLayout

    (task := Reach()).reset(0)
    layout, side = SurveyLayout(stream=40 * scale), round(100 * scale**0.5)
    yield "Env.survey", f"{layout.stream} frames", call(task.survey, layout, 128)
    frames = task.survey(layout, 128)
    stream = SceneStream(VoxelCarrier(), frames[:4], task.bounds)
    yield "SceneStream.feed", f"{layout.stream} frames", call(stream.feed, frames[4:-4])
    lens = np.diag([side / 128, side / 128, 1]) @ frames.lens[0]
    timed = call(stream.render, lens, frames.pose[0], (side, side))
    yield "SceneStream.render", f"{side} px square", timed


def main():
    parts = {part.__name__: part for part in (verbs, importers, stages, library)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument(
        "--only", nargs="+", default=[""], help="rows whose name holds one of these"
    )
    parser.add_argument("--scratch", help="a new folder in which to keep the inputs")
    options = parser.parse_args()

    def wanted(name):
        return any(part in name for part in options.only)

    for part in options.parts:
        print(
            f"\n| {part} | Size | Seconds | At 10x | Ratio | Peak MiB |\n|---|---|--:|--:|--:|--:|"
        )
        with tempfile.TemporaryDirectory() as temporary:
            folders = [Path(options.scratch or temporary, f"{part}{n}") for n in (1, 10)]
            for folder in folders:
                folder.mkdir(parents=True)
            pairs = zip(*(parts[part](f, scale, wanted) for f, scale in zip(folders, (1, 10))))
            for (name, size, (small, less)), (_, _, (large, more)) in pairs:
                memory = f"{less:.0f}, {more:.0f}" if less else ""
                figures = f"{small:.2g} | {large:.3g} | {large / small:.1f} | {memory}"
                print(f"| {name} | {size} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
