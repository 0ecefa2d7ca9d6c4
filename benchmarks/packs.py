"""Packs: verification against raw SHA-256, importing at two sizes, and random access.

python -m benchmarks.packs [verify] [imports] [access] [scenes] [--formats csv npz]
"""

import argparse
import contextlib
import hashlib
import io
import json
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from scipy.ndimage import map_coordinates

from hydrarig.frames import Frames
from hydrarig.packs.episodes import SPLITS, Episode, EpisodePack, PackWriter
from hydrarig.packs.importers.base import import_pack
from hydrarig.packs.importers.lerobot import LeRobot
from hydrarig.packs.importers.nerfstudio import Nerfstudio
from hydrarig.packs.importers.npz import Npz
from hydrarig.packs.importers.table import Table
from hydrarig.packs.importers.tum import Tum
from hydrarig.packs.verify import verify_pack

LENGTH, WIDTH, BLOCK = 200, 7, 100_000
IMPORTERS = {"lerobot": LeRobot(), "csv": Table(), "parquet": Table(), "npz": Npz()}


def seconds(work):
    """Wall and CPU time."""
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - wall, time.process_time() - cpu


def survey(rng):
    rgb = rng.integers(0, 256, (16, 48, 48, 3), np.uint8)
    floats = (rng.random((16, *shape), np.float32) for shape in ((48, 48), (3, 3), (4, 4)))
    return Frames(rgb, *floats, np.arange(16))


def write_pack(folder, episodes, length, with_frames):
    rng, writer = np.random.default_rng(0), PackWriter(folder, fps=30)
    for number in range(episodes):
        actions, states = rng.random((2, length, WIDTH), np.float32)
        frames = survey(rng) if with_frames else None
        split = SPLITS[max(0, number % 10 - 7)]
        writer.add(Episode(str(number), split, str(number), actions, states, frames=frames))
    writer.seal()


def verify(folder, _):
    for name, shape in (("surveys", (2000, 32, True)), ("steps", (50_000, LENGTH, False))):
        write_pack(folder / name, *shape)
        verify_against_hashing(folder / name)
    # Unlike those, an imported LeRobot dataset has a task in each episode's row.
    write_source(folder / "source", "lerobot", 10_000_000)
    with contextlib.redirect_stdout(io.StringIO()):
        import_pack(IMPORTERS["lerobot"], folder / "source", folder / "lerobot")
    verify_against_hashing(folder / "lerobot")


def verify_against_hashing(pack):
    """Two yardsticks on every core: hashing the same files, and as many bytes from CPU cache."""
    files = [path for path in pack.rglob("*") if path.is_file()]
    size, cores = sum(path.stat().st_size for path in files), len(os.sched_getaffinity(0))
    blocks = [os.urandom(size // 128)] * 128

    def hash_file(path):
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256")

    def spread(work, items):
        with ThreadPoolExecutor(cores) as pool:
            list(pool.map(work, items))

    assert verify_pack(pack).ok
    works = [
        lambda: verify_pack(pack),
        lambda: spread(hash_file, files),
        lambda: spread(hashlib.sha256, blocks),
    ]
    best = np.min([[*map(seconds, works)] for _ in range(7)], 0)
    for clock, (ours, same, cached) in zip((f"wall, {cores} cores", "CPU"), size / 1e6 / best.T):
        print(
            f"verify {pack.name} ({clock}): {size / 1e6:.0f} MB at {ours:.0f} MB/s; "
            f"{ours / same:.0%} of hashing the files ({same:.0f}), "
            f"{ours / cached:.0%} of hashing from cache ({cached:.0f})"
        )


def tables(steps, nested):
    values = np.random.default_rng(0).random((2, BLOCK, WIDTH), np.float32).round(5)
    for start in range(0, steps, BLOCK):
        rows = np.arange(start, start + BLOCK)
        values[0, :, 0] = rows / steps  # no two episodes alike
        columns = {"episode_index": rows // LENGTH, "frame_index": rows % LENGTH}
        for name, block in zip(("action", "observation.state"), values):
            if nested:
                columns[name] = pa.FixedSizeListArray.from_arrays(block.ravel(), WIDTH)
            else:
                columns |= {f"{name}_{i}": block[:, i] for i in range(WIDTH)}
        yield pa.table(columns)


def write_source(path, kind, steps):
    if kind == "npz":
        actions, states = np.random.default_rng(0).random((2, steps, WIDTH), np.float32)
        ends = np.arange(LENGTH, steps + 1, LENGTH)
        with path.open("wb") as file:
            np.savez(file, actions=actions, states=states, episode_ends=ends, fps=30)
        return
    if kind == "lerobot":
        for folder in ("meta/episodes/chunk-000", "data/chunk-000"):
            (path / folder).mkdir(parents=True)
        template = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
        info = {"codebase_version": "v3.0", "fps": 30, "data_path": template}
        (path / "meta/info.json").write_text(json.dumps(info | {"features": {"action": {}}}))
        place = {"length": LENGTH, "data/chunk_index": 0, "data/file_index": 0}
        episodes = [{"episode_index": n, **place} for n in range(steps // LENGTH)]
        listing = path / "meta/episodes/chunk-000/file-000.parquet"
        pq.write_table(pa.Table.from_pylist(episodes), listing)
        path = path / "data/chunk-000/file-000.parquet"
    schema = next(tables(steps, kind == "lerobot")).schema
    with (pyarrow.csv.CSVWriter if kind == "csv" else pq.ParquetWriter)(path, schema) as writer:
        for table in tables(steps, kind == "lerobot"):
            writer.write_table(table)


def timed_import(kind, source, pack):
    with contextlib.redirect_stdout(io.StringIO()):
        wall, cpu = seconds(lambda: import_pack(IMPORTERS[kind], source, pack))
    peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    return wall, cpu, int(peak) / 1024


def imports(folder, options):
    for kind in options.formats:
        times = []
        for steps in (options.steps, 10 * options.steps):
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                source, pack = Path(scratch, "source"), Path(scratch, "pack")
                write_source(source, kind, steps)
                with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                    wall, cpu, peak = fresh.submit(timed_import, kind, source, pack).result()
                assert verify_pack(pack).counts["steps"] == steps
            times.append((wall, cpu))
            print(f"import {kind}: {steps:,} steps in {wall:.2f} s ({cpu:.2f} CPU), {peak:.0f} MiB")
        wall, cpu = np.divide(times[1], times[0])
        print(f"import {kind}: ten times the steps take {wall:.1f}x ({cpu:.1f}x CPU)")


def access(folder, _):
    """The same surveys from a pack, and from HDF5 with a group an episode, as robomimic does."""
    import h5py

    write_pack(folder / "access", 600, 32, True)
    opening = min(seconds(lambda: EpisodePack(folder / "access"))[1] for _ in range(5))
    episodes = EpisodePack(folder / "access").episodes("train")
    with h5py.File(folder / "access.hdf5", "w") as file:
        for number, episode in enumerate(episodes):
            steps = {"actions": episode.actions, "states": episode.states}
            for name, array in (vars(episode.frames) | steps).items():
                file[f"{number}/{name}"] = array
    order = np.random.default_rng(1).permutation(len(episodes)).tolist()
    with h5py.File(folder / "access.hdf5") as file:

        def from_pack():
            for number in order:
                assert episodes[number].frames

        def from_hdf5():
            for number in order:
                assert [array[()] for array in file[str(number)].values()]

        pairs = [(seconds(from_pack)[1], seconds(from_hdf5)[1]) for _ in range(5)]
    ours, theirs = np.min(pairs, 0) / len(order) * 1e3
    print(f"open: {opening * 1e3:.2f} ms of CPU")
    print(f"one episode, CPU: pack {ours:.3f} ms, h5py {theirs:.3f} ms, ratio {theirs / ours:.1f}")


def reprojection_error(pack):
    """Metres from a frame's points to the next frame's depth: the median pair's, and pooled."""
    gaps = []
    for episode in (episode for split in SPLITS for episode in pack.episodes(split)):
        frames, names = episode.frames, episode.info["source_frames"]
        for n in (n for n in range(len(frames) - 1) if names[n] != names[n + 1]):
            v, u = np.nonzero(frames.depth[n])
            points = np.stack([u, v, np.ones_like(u)], 1) @ np.linalg.inv(frames.lens[n]).T
            points *= (frames.depth[n][v, u] / np.linalg.norm(points, axis=1))[:, None]
            move = np.linalg.inv(frames.pose[n + 1]) @ frames.pose[n]
            points = points @ move[:3, :3].T + move[:3, 3]
            points = points[points[:, 2] > 0]
            at = (points / points[:, 2:] @ frames.lens[n + 1].T).T[1::-1]
            depth = np.where(frames.depth[n + 1] > 0, frames.depth[n + 1], np.nan)
            seen = map_coordinates(depth, at, order=1, cval=np.nan)
            gaps.append(np.abs(seen - np.linalg.norm(points, axis=1)))
    return np.median([np.nanmedian(gap) for gap in gaps]), np.nanmedian(np.concatenate(gaps))


def scenes(folder, _):
    data = Path(os.environ["HYDRARIG_TEST_DATA"], "scenes")
    for importer, name in ((Nerfstudio, "hololens"), (Tum, "tum-fr1-rpy")):
        for size in (128, None):
            import_pack(importer(image_size=size), data / name, pack := folder / f"{name}{size}")
            pair, pooled = reprojection_error(EpisodePack(pack, "evaluation"))
            print(f"{name} at image_size={size}: {pair * 1e3:.1f} mm, pooled {pooled * 1e3:.1f} mm")


def main():
    parts = {part.__name__: part for part in (verify, imports, access, scenes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--steps", type=int, default=1_000_000, help=f"a multiple of {BLOCK}")
    parser.add_argument("--formats", nargs="+", choices=IMPORTERS, default=list(IMPORTERS))
    options = parser.parse_args()
    for name in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder), options)


if __name__ == "__main__":
    main()
