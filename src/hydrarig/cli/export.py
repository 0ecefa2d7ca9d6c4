"""Write runs as a table, an RO-Crate archive, a policy, a dataset or TensorBoard events."""

import argparse
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hydrarig.cli.arguments import add_comparison, add_selection, selected_runs, verb_parser
from hydrarig.engine.errors import UserError
from hydrarig.engine.store.contents import LINK, METRICS, copy_result
from hydrarig.engine.store.runs import Run
from hydrarig.report import tables
from hydrarig.report.crate import write_crate
from hydrarig.report.selection import require_known
from hydrarig.report.sweep import Sweep

_TABLES = {
    "csv": tables.as_csv,
    "parquet": tables.as_parquet,
    "markdown": tables.as_markdown,
    "latex": tables.as_latex,
}
_BY_SUFFIX = {
    ".csv": "csv",
    ".parquet": "parquet",
    ".md": "markdown",
    ".tex": "latex",
    ".zip": "crate",
}
_PRINTED_METRICS = 4


def main(arguments: list[str]) -> int:
    parser = verb_parser("export", __doc__)
    add_selection(parser)
    parser.add_argument(
        "--out", metavar="PATH", help="a file or a new folder; text tables are printed without it"
    )
    parser.add_argument(
        "--format",
        choices=[*_TABLES, "crate", *_FOLDERS],
        help=f"default: by the suffix of --out ({', '.join(_BY_SUFFIX)}), or csv without it",
    )
    parser.add_argument(
        "--pooled", action="store_true", help="a table row for each setting, with its seeds pooled"
    )
    add_comparison(parser)
    parser.add_argument(
        "--inputs",
        action="store_true",
        help="for a crate: add the outside files that the stages read",
    )
    parser.add_argument("--license", help="for a crate: the terms on which it may be used")
    args = parser.parse_intermixed_args(arguments)
    out = Path(args.out).expanduser().absolute() if args.out else None
    kind = args.format or (_BY_SUFFIX.get(out.suffix.lower()) if out else "csv")
    if not kind:
        raise UserError(f"give --format, or an --out that ends in one of {', '.join(_BY_SUFFIX)}")
    if not (runs := selected_runs(args)):
        raise UserError("there are no such runs in the store; see hydrarig ls")
    if not out:
        if kind not in ("csv", "markdown", "latex"):
            raise UserError(f"--format {kind} needs --out")
        sys.stdout.buffer.write(_table(runs, kind, args))
        return 0
    if kind in _FOLDERS and out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{args.out} already exists: export to a new or empty folder")
    if kind not in _FOLDERS and out.is_dir():
        raise UserError(f"--out must name a file, but {args.out} is a folder")
    with _whole_or_absent(out) as draft:
        if kind in _TABLES:
            draft.write_bytes(_table(runs, kind, args))
        elif kind == "crate":
            for line in write_crate(runs, draft, inputs=args.inputs, licence=args.license):
                print(f"left out {line}", file=sys.stderr)
        else:
            _FOLDERS[kind](runs, draft)
    print(f"wrote {args.out}")
    return 0


@contextmanager
def _whole_or_absent(out: Path) -> Iterator[Path]:
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=out.parent) as scratch:
        yield (draft := Path(scratch) / "draft")
        if out.is_dir():  # it may be the working directory, so fill it rather than replace it
            for part in draft.iterdir():
                part.rename(out / part.name)
        else:
            draft.replace(out)


def _table(runs: list[Run], kind: str, args: argparse.Namespace) -> bytes:
    """Formats for programs hold every metric; those for readers hold the leading few."""
    sweep, in_full = Sweep(runs, args.task), kind in ("csv", "parquet")
    leading = sweep.metrics if in_full else sweep.metrics[:_PRINTED_METRICS]
    if args.pooled:
        if not (comparisons := [sweep.compare(name) for name in args.metric or leading]):
            raise UserError("no run has reported a number, so there is nothing to pool")
        return _TABLES[kind](tables.pooled(sweep, comparisons, in_full=in_full))
    chosen = [re.sub(":(min|max)$", "", name) for name in args.metric or []]
    for name in chosen:
        require_known(runs, name)
    every = list(dict.fromkeys(name for run in runs for name in run.metrics))
    metrics = chosen or (every if in_full else leading)
    return _TABLES[kind](tables.by_run(sweep, metrics, commands=in_full))


def _sole(runs: list[Run], stage: str) -> Run:
    """A run that has the stage, if all that have it share one result."""
    found = {run.refs[stage]: run for run in runs if stage in run.refs}
    if not found:
        raise UserError(f"none of these runs has a {stage} stage")
    if len(found) > 1:
        ids = ", ".join(run.id for run in list(found.values())[:4])
        raise UserError(
            f"these runs have {len(found)} results of {stage}; name one run, such as {ids}"
        )
    return found.popitem()[1]


def _exportable(run: Run, stage: str, part: str, out: Path) -> Path:
    """A stage's folder as it was published, of which `part` will be read."""
    folder = run.store.result(run.refs[stage])
    _, found = run.store.require(run.refs[stage], str(folder))
    for name, description in found.outputs.items():
        path = folder / name
        is_link = description.startswith(LINK) and path.is_relative_to(folder / part)
        if is_link and not run.store.holds(run.refs[stage], name):
            raise UserError(f"{path} is a link out of the store, which no export follows")
    if not any((folder / name).is_relative_to(folder / part) for name in found.added):
        return folder
    copy_result(folder, out.with_name(stage), found.added)  # beside the draft, and gone with it
    return out.with_name(stage)


def _policy(runs: list[Run], out: Path) -> None:
    run = _sole(runs, "policy")
    if "codec" not in run.refs and run.config["stages"].get("codec"):
        raise UserError(f"run {run.id} has no codec stage; export the run that trained its policy")
    parts = {"policy": "policy", "codec": "codec", "carrier": ""}
    stages = {name: _exportable(run, name, parts[name], out) for name in parts if name in run.refs}
    from hydrarig.policy import bundle  # imports torch

    bundle.export(out, stages, run.config)


def _lerobot(runs: list[Run], out: Path) -> None:
    pack = _exportable(_sole(runs, "data"), "data", "pack", out) / "pack"
    from hydrarig.packs.export import export_lerobot

    try:
        export_lerobot(pack, out)
    except ValueError as error:
        raise UserError(str(error)) from error


def _tensorboard(runs: list[Run], out: Path) -> None:
    from hydrarig.engine.metrics.events import EventFile  # needs an extra

    sweep = Sweep(runs)
    out.mkdir()
    for stage in sweep.stages:
        for variant in sweep.variants(stage, []):
            name = re.sub(r"[^\w=.+-]+", ",", f"{variant.task} {variant.name}".strip())[:150]
            for ref in filter(sweep.records.__contains__, variant.refs):
                folder = out / stage / f"{name},{sweep.records[ref]['key'][:8]}".lstrip(",")
                EventFile(sweep.store.result(ref) / METRICS, folder).write()


_FOLDERS: dict[str, Callable[[list[Run], Path], None]] = {
    "policy": _policy,
    "lerobot": _lerobot,
    "tensorboard": _tensorboard,
}
