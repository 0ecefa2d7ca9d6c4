"""What can be deleted from a store without harm to a kept or running run."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hydrarig.engine.disk import children
from hydrarig.engine.errors import UserError
from hydrarig.engine.store.results import Store, split_ref
from hydrarig.engine.store.runs import RECORD, Run

# A launch writes its source and its drafts a little before the records that lead to them.
_UNCLAIMED_SECONDS = 3600
_JOB_RECORD_SECONDS = 7 * 86400


class Garbage(NamedTuple):
    path: Path
    reason: str


def leased(store: Store) -> set[str]:
    """The refs that some launch is computing now."""
    held = set()
    for ref in (r.removesuffix(".lease") for r in store.refs("work") if r.endswith(".lease")):
        try:
            with store.lease(ref):  # succeeds if the holder is known to be dead
                pass
        except TimeoutError:
            held.add(ref)
    return held


def find_garbage(store: Store, runs: Sequence[Run], dropping: set[str]) -> Iterator[Garbage]:
    """`runs` are all of the store's; `dropping` holds the names of those that may go."""
    for id in set(children(store.runs)) - {run.name for run in runs}:
        if (store.runs / id / RECORD).exists():
            raise UserError(
                f"cannot tell what run {id} needs, since its record is new or damaged. "
                f"Try again, run its command again, or delete {store.runs / id}"
            )
    held = leased(store)
    needed = set(held)
    sources: set[str] = set()
    inputs: set[str] = set()
    for run in runs:
        # While anything runs, an unfinished run may be waiting in that launch's queue.
        waiting = run.status in ("submitted", "running") or (
            bool(held) and run.status != "complete"
        )
        if run.name in dropping and not waiting:
            yield Garbage(run.folder, "dropped run")
        else:
            needed.update(run.refs.values())
            sources.update(run.record["sources"])
    for ref in list(needed):
        if record := store.readable(ref):
            # Their records are how planning finds this key.
            needed.update(f"{split_ref(ref)[0]}/{key}" for key in record["via"])
            sources.add(record["source"])
            inputs.update(file["digest"] for file in record["files"].values())
    for ref in store.refs():
        if ref not in needed:
            yield Garbage(store.result(ref), "no kept run uses it")
    for ref, path in store.views():
        if ref not in needed:
            yield Garbage(path, "no kept run uses it")
    for ref in store.refs("work"):
        wanted = ref in held or (ref in needed and not store.result(ref).exists())
        if store.work(ref).is_dir() and not wanted:
            yield Garbage(store.work(ref), "abandoned attempt")
    for digest in set(store.keyed("inputs")) - inputs:
        yield Garbage(store.root / "inputs" / digest, "no kept run uses it")
    watched = {store.tensorboard(ref) for ref in needed}
    for ref in store.refs("tensorboard"):
        if store.tensorboard(ref) not in watched:
            yield Garbage(store.tensorboard(ref), "no kept run uses it")
    for ref in store.refs("damaged"):
        yield Garbage(store.root / "damaged" / ref, "set aside as damaged or replaced")
    for entry in store.root.glob("equivalents/*/*/*"):
        if f"{entry.parts[-3]}/{entry.name}" not in needed:
            yield Garbage(entry, "no kept run uses it")
    for closed in sorted(store.root.glob("slurm/*/closed")):
        if time.time() - closed.stat().st_mtime > _JOB_RECORD_SECONDS:
            yield Garbage(closed.parent, "record of old Slurm jobs")
    named = (store.root / "sources" / name for name in store.keyed("sources"))
    for path in [*(path for path in named if path.stem not in sources), *store.drafts()]:
        if time.time() - path.lstat().st_mtime > _UNCLAIMED_SECONDS:
            yield Garbage(path, "left over")
