"""Writing, verifying and reading program packs of two sizes, in wall time.

python -m benchmarks.sft_packs
"""

import hashlib
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from hydrarig.packs.parallel import in_parallel
from hydrarig.packs.program.dataset import ProgramDataset
from hydrarig.packs.program.labels import SCENE
from hydrarig.packs.program.writer import ProgramSample, ProgramWriter
from hydrarig.packs.verify import verify_pack


def write(folder: Path, rows: int, side: int) -> None:
    writer, rng = ProgramWriter(folder), np.random.default_rng(0)
    for row in range(rows):
        sample = ProgramSample(
            id=f"row{row}",
            split="train",
            frames={"frame": Image.fromarray(rng.integers(0, 8, (side, side, 3), np.uint8))},
            prompt="Where should the camera look next? " * 30,
            target=f'{{"row": {row}}}',
            group=str(row),
            profile="noise",
            provenance={"label_authority": SCENE},
            proof={},
        )
        writer.add(sample)
    writer.seal()


def hash_and_decode(path: Path) -> None:
    """The least that any verifier which compares pixels must do with a file."""
    hashlib.sha256(path.read_bytes())
    if path.suffix == ".png":
        with Image.open(path) as image:
            hashlib.sha256(image.tobytes())


def measure(folder: Path, rows: int, side: int) -> None:
    times = [time.perf_counter()]
    write(folder, rows, side)
    times.append(time.perf_counter())
    assert verify_pack(folder, strict=True).ok
    times.append(time.perf_counter())
    in_parallel(hash_and_decode, [path for path in folder.rglob("*.*") if path.is_file()])
    times.append(time.perf_counter())
    writing, verifying, floor = np.diff(times)
    dataset, start = ProgramDataset(folder, "train"), time.perf_counter()
    for index in range(100):
        dataset[index]
    print(
        f"{rows} rows at {side} px: write {writing:.2f} s, verify {verifying:.2f} s, "
        f"hash and decode alone {floor:.2f} s, an item {10 * (time.perf_counter() - start):.2f} ms"
    )


if __name__ == "__main__":
    for size in ((1000, 64), (10_000, 64), (100, 512)):
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch), *size)
