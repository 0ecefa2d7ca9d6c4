"""Check every byte of a run, a pack's folder or, with no argument, the whole store."""

import argparse
from pathlib import Path

from hydrarig.cli.arguments import run_or_result, verb_parser
from hydrarig.engine.errors import UserError
from hydrarig.engine.store.contents import PROVENANCE
from hydrarig.engine.store.results import Damaged, Store, require_made_from
from hydrarig.engine.store.runs import open_runs
from hydrarig.report.text import near


def main(arguments: list[str]) -> int:
    parser = verb_parser("verify", __doc__)
    parser.add_argument("what", nargs="?", metavar="ID|PACK")
    packs = parser.add_argument_group("for packs")
    packs.add_argument(
        "--purpose", default="training", choices=["training", "compatibility", "evaluation"]
    )
    packs.add_argument("--digest", help="the manifest digest that the pack must have")
    packs.add_argument("--strict", action="store_true", help="demand evidence for every label")
    args = parser.parse_args(arguments)
    if args.what and ("/" in args.what or Path(args.what).exists()):
        problems, summary = _check_pack(Path(args.what).expanduser(), args)
    else:
        problems, summary = _check_store(Store.existing(args.store), args.what)
    verdict = f"{len(problems)} problem{'s' * (len(problems) > 1)}" if problems else "ok"
    print(*problems, f"{verdict}: {summary}", sep="\n")
    return 1 if problems else 0


def _check_pack(folder: Path, args: argparse.Namespace) -> tuple[list[str], str]:
    from hydrarig.packs.verify import verify_pack  # slow to import, and a store needs none of it

    if (folder / PROVENANCE).exists() and (folder / "pack").is_dir():
        folder /= "pack"
    try:
        verdict = verify_pack(folder, args.purpose, args.digest, strict=args.strict)
    except ValueError as error:
        raise UserError(str(error)) from error
    counts = "".join(f", {name} {count}" for name, count in verdict.counts.items())
    digest = f", digest {verdict.digest}" if verdict.digest else ""
    return list(
        map(str, verdict.problems)
    ), f"{verdict.kind} pack for {args.purpose}{counts}{digest}"


def _check_store(store: Store, prefix: str | None) -> tuple[list[str], str]:
    if prefix is None:
        complete = [run for run in open_runs(store.root) if run.status in ("complete", "missing")]
        refs = sorted({*store.refs(), *(ref for run in complete for ref in run.refs.values())})
    else:
        found = run_or_result(store, prefix)
        refs = [found] if isinstance(found, str) else list(found.refs.values())
    problems = []
    sound_sources: set[str] = set()
    for ref in refs:
        try:
            _check_result(store, ref, sound_sources)
        except Damaged as damage:
            problems.append(f"{near(store.result(ref))}: {damage}")
    return problems, f"{len(refs)} stage results checked"


def _check_result(store: Store, ref: str, sound_sources: set[str]) -> None:
    if (examined := store.examined(ref, trust_cache=False)) is None:
        raise Damaged("it is not in the store")
    record, found = examined
    for name in found.added:
        print(f"note: {near(store.result(ref) / name)} was added, and is no part of the result")
    if record["source"] not in sound_sources:
        store.thaw(record["source"])
        sound_sources.add(record["source"])
    require_made_from(record, store.readable)
