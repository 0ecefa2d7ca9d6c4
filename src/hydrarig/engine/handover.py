"""The files that a stage is given, and those that it hands back."""

import os
import stat
from pathlib import Path

from hydrarig.engine.digests import content_digest
from hydrarig.engine.disk import entries
from hydrarig.engine.errors import UserError
from hydrarig.engine.plan import Node
from hydrarig.engine.store import (
    ELAPSED,
    LOG,
    METRICS,
    PLOTS,
    PROVENANCE,
    Store,
    content_of,
)


def changed_files(store: Store, node: Node) -> list[str]:
    return [
        file["path"]
        for file in node.files.values()
        if not Path(file["path"]).exists()
        or content_digest(Path(file["path"]), store.cache) != file["digest"]
    ]


def checked_inputs(store: Store, node: Node) -> tuple[dict[str, Path], dict[str, str]]:
    """The path and the content digest of each input."""
    if changed := changed_files(store, node):
        raise UserError(f"{changed[0]} has changed since launch; run the command again")
    paths = {name: Path(file["path"]) for name, file in node.files.items()}
    digests = {name: file["digest"] for name, file in node.files.items()}
    for name, ref in zip(node.needs, node.parents):
        record, _ = store.require(ref, f"its input {name}")
        paths[name], digests[name] = store.result(ref), content_of(record)
    return paths, digests


def prepare_outputs(out: Path) -> None:
    out.chmod(out.stat().st_mode | stat.S_IRWXU)  # the engine has its own files to add
    for name in (PROVENANCE, LOG, PLOTS, METRICS, ELAPSED):
        if (out / name).is_symlink() or (name not in (METRICS, ELAPSED) and (out / name).exists()):
            raise UserError(f"the name {name} in ctx.out is the engine's; choose another")
    for name, status in list(entries(out)):
        # The folder is about to move, and links within it must still hold afterwards.
        link = out / name
        if stat.S_ISLNK(status.st_mode) and (target := link.readlink()).is_relative_to(out):
            _point(link, os.path.relpath(target, link.parent))


def _point(link: Path, target: str) -> None:
    mode = link.parent.stat().st_mode
    link.parent.chmod(mode | stat.S_IWUSR)
    link.unlink()
    link.symlink_to(target)
    link.parent.chmod(mode)
