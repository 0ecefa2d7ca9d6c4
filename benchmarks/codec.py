"""Held-out tokens per action: `search` beside tuned FAST and `set_bpe`.

python -m benchmarks.codec --trainer DIR

DIR holds tokenizers<0.23 for the baseline, from `pip install --no-deps --target DIR`.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks.codec_data import chunks_of, recording, run_peer
from hydrarig.codec import ActionCodec

FAST = Path(__file__).parent / "baselines" / "fast_baseline.py"
TUNING = ("--vocab", 4096, "--relative", "--per-dim-scale", "--train-stride", 3)
CASES = ("g1-arm:0.005", "pusht:0.005", "g1-arm:0.01", "pusht:0.01", "cr5:0.005", "g1-v21:0.005")
CODECS = {
    "set_bpe, order 1": {"scheme": "set_bpe", "order": 1},
    "set_bpe": {"scheme": "set_bpe"},
    "search": {"scheme": "search"},
}


def measure(name: str, share: float, trainer: Path) -> dict[str, float]:
    episodes, horizon = recording(name)
    actions = np.concatenate(episodes)
    extent = np.ptp(actions.astype(float), axis=0)
    extent[extent == 0] = 1.0
    train = [episode for index, episode in enumerate(episodes) if index % 5 != 4]
    chunks, previous = chunks_of(episodes[4::5], horizon)
    steps, row = len(chunks) * horizon, {}
    for label, options in CODECS.items():
        started = time.process_time()
        codec = ActionCodec.fit(train, tolerance=share * extent, horizon=horizon, **options)
        fitted = time.process_time()
        rows = codec.encode(chunks, previous)
        error = (codec.decode(rows, previous) - chunks) / extent
        assert np.abs(error).max() <= share
        row[label] = sum(map(len, rows)) / steps
    codec.threads, encoding = 1, time.process_time()
    codec.encode(chunks, previous)
    speed = steps / (time.process_time() - encoding)
    rms = np.maximum(np.sqrt(np.square(error).mean(axis=(0, 1))), 1e-3 * share)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "actions.npz"
        np.savez(
            file, actions=actions, episode_ends=np.cumsum(list(map(len, episodes))), fps=horizon
        )
        for label, bound in (
            ("tuned FAST", ("--max-error", share)),
            ("tuned FAST, equal RMS", ("--rms", *rms)),
        ):
            row[label] = run_peer(trainer, FAST, file, *TUNING, *bound)["tokens_per_action"]
    figures = "; ".join(f"{label} {rate:.3f}" for label, rate in row.items())
    print(
        f"{name} at {share:.1%}: {figures}; "
        f"fit {fitted - started:.0f} s, {speed / 1e3:.0f}k actions/s",
        flush=True,
    )
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trainer", type=Path, required=True)
    parser.add_argument("--cases", nargs="+", default=CASES, help="recording:share of range")
    args = parser.parse_args()
    cases = [(name, float(share)) for name, share in (case.split(":") for case in args.cases)]
    rows = {case: measure(*case, args.trainer) for case in cases}
    for share in sorted({share for _, share in cases}):
        group = [row for (_, at), row in rows.items() if at == share]
        print(f"geometric mean of {len(group)} recordings at {share:.1%}:")
        for label in group[0]:
            ratios = [row[label] / row["search"] for row in group]
            print(f"  {label}: {geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main()
