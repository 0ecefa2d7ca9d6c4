"""Speed of the codec: `bpe` beside Hugging Face tokenizers, masks, and the growth of a fit.

python -m benchmarks.codec_speed peer --trainer DIR --encoder DIR [--threads 2]
python -m benchmarks.codec_speed masks
python -m benchmarks.codec_speed growth --schemes bpe set_bpe

Each DIR holds a release of tokenizers, from `pip install --no-deps --target DIR`: 1.0 encodes
fastest but has no trainer. Times are CPU seconds on one thread, and wall seconds on more.
"""

from __future__ import annotations

import argparse
import gc
import resource
import time
import timeit
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from benchmarks.codec_data import chunks_of, recording, run_peer
from hydrarig.codec import ActionCodec
from hydrarig.codec.columns import Chunks
from hydrarig.codec.corpus import Corpus
from hydrarig.codec.schemes import SchemeName

PEER = Path(__file__).with_name("codec_peer.py")
SINGLES = 3000


def corpus(actions: int, seed: int) -> tuple[list[NDArray], dict]:
    """Copies of g1-arm's episodes, each stretched so that no chunk repeats; and fit options."""
    episodes, horizon = recording("g1-arm")
    rng, grown, total = np.random.default_rng(seed), [], 0
    while total < actions:
        episode = episodes[len(grown) % len(episodes)]
        grown.append(episode * rng.uniform(0.8, 1.2, episode.shape[1]).astype(np.float32))
        total += len(episode)
    return grown, {
        "horizon": horizon,
        "tolerance": 0.005 * np.ptp(np.concatenate(episodes), axis=0),
    }


def timed(
    work: Callable[..., object], *args: object, clock: str = "process_time", **options: object
):
    gc.collect()
    started = getattr(time, clock)()
    result = work(*args, **options)
    return getattr(time, clock)() - started, result


def as_text(codec: ActionCodec, chunks: Chunks) -> list[str]:
    """The codec's own cells, one character each. Those without an atom take the nearest."""
    quantiser = codec.tokenizer.quantiser
    axes = quantiser.axes
    atoms = np.clip(quantiser.quantise(chunks)[0], axes.low, axes.high) + axes.first - axes.low
    return ["".join(map(chr, row)) for row in (atoms.reshape(len(atoms), -1) + 33).tolist()]


def beside_peer(args: argparse.Namespace) -> None:
    clock = "process_time" if args.threads == 1 else "perf_counter"
    episodes, options = corpus(300_000, 0)
    codec = ActionCodec.fit(episodes, scheme="bpe", **options)
    codec.threads = args.threads
    training = Corpus(episodes, codec.tokenizer.columns)
    texts = [
        text for block in training.sample(30, training.frames) for text in as_text(codec, block)
    ]
    pieces = [chr(33 + atom) for atom in range(codec.report["atoms"])]
    pairs = []
    for first, second, _ in codec.tokenizer.vocabulary.rules:
        pairs.append((pieces[first], pieces[second]))
        pieces.append("".join(pairs[-1]))

    chunks, previous = chunks_of(corpus(300_000, 1)[0], 30)
    fresh = as_text(
        codec,
        Chunks(
            chunks.astype(float), previous.astype(float), np.zeros(previous.shape), tuple(range(7))
        ),
    )
    job = {"vocab": {piece: token for token, piece in enumerate(pieces)}, "merges": pairs}
    job |= {
        "clock": clock,
        "warm_up": texts[:100],
        "texts": fresh[SINGLES:],
        "singles": fresh[:SINGLES],
    }
    fit_job = {"clock": clock, "texts": texts, "vocab_size": len(pieces)}
    codec.encode(chunks[:1], previous[:1])

    singles = list(zip(chunks[:SINGLES, None], previous[:SINGLES, None]))

    def one_by_one() -> list[list[int]]:
        return [codec.encode(chunk, before)[0] for chunk, before in singles]

    ours, theirs = defaultdict(list), defaultdict(list)
    for _ in range(args.repeats):
        ours["fit"].append(
            timed(ActionCodec.fit, episodes, scheme="bpe", clock=clock, **options)[0]
        )
        trained = run_peer(args.trainer, PEER, job=fit_job, threads=args.threads)
        seconds, rows = timed(codec.encode, chunks[SINGLES:], previous[SINGLES:], clock=clock)
        ours["batch"].append(seconds)
        ours["single"].append(timed(one_by_one, clock=clock)[0])
        encoded = run_peer(args.encoder, PEER, job=job, threads=args.threads)
        for name in ours:
            theirs[name].append((trained | encoded)[name])
    plain = [pair for pair in zip(rows, encoded["rows"]) if max(pair[0]) < len(pieces)]
    print(f"same ids in {sum(a == b for a, b in plain)} of {len(plain)} chunks without escapes")
    print(f"tokenizers {trained['version']} (fit) and {encoded['version']} (encode)")
    units = {
        "fit": ("s", 1),
        "batch": ("ns an action", 1e9 / len(rows) / 30),
        "single": ("µs", 1e6 / SINGLES),
    }
    for name, (unit, scale) in units.items():
        mine, peer = min(ours[name]) * scale, min(theirs[name]) * scale
        print(f"{name}: {mine:.3g} against {peer:.3g} {unit}, {peer / mine:.2f}x")


def masks(args: argparse.Namespace) -> None:
    episodes, options = corpus(30_000, 0)
    chunks, previous = chunks_of(corpus(30_000, 1)[0], 30)
    for scheme in args.schemes:
        codec = ActionCodec.fit(episodes, scheme=scheme, fit_actions=60_000, **options)
        codec.threads = 1
        codec.decode(codec.encode(chunks[:1], previous[:1]), previous[:1])
        encoding, rows = timed(codec.encode, chunks, previous)
        decoding = timed(codec.decode, rows, previous)[0]
        stream, spent = codec.stream(previous[3:4]), 0.0
        stream.mask()
        for token in rows[3]:
            spent += timeit.timeit(stream.mask, number=200, timer=time.process_time)
            stream.push([token])
        thousands = len(chunks) * 30 / 1e3
        print(
            f"{scheme}: {codec.vocab_size} ids, mask {spent / 200 / len(rows[3]) * 1e6:.1f} µs, "
            f"encode {thousands / encoding:.0f}k, decode {thousands / decoding:.0f}k actions/s"
        )


def growth(args: argparse.Namespace) -> None:
    for scheme in args.schemes:
        episodes, options = corpus(4000, 0)
        ActionCodec.fit(episodes, scheme=scheme, fit_actions=1000, **options)
        small, large = (
            timed(ActionCodec.fit, corpus(size, 0)[0], scheme=scheme, **options)[0]
            for size in (10**6, 10**7)
        )
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print(f"{scheme}: {small:.1f} s, {large:.1f} s, {large / small:.1f}x; peak {peak:.2f} GB")


def main() -> None:
    parts = {"peer": beside_peer, "masks": masks, "growth": growth}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--trainer", type=Path)
    parser.add_argument("--encoder", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--schemes", nargs="+", default=get_args(SchemeName))
    args = parser.parse_args()
    if args.part == "peer" and not (args.trainer and args.encoder):
        parser.error("peer needs --trainer and --encoder")
    parts[args.part](args)


if __name__ == "__main__":
    main()
