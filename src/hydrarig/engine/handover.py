"""The files that a stage is given, and those that it hands back."""

import os
from pathlib import Path

from hydrarig.engine.digests import content_digest
from hydrarig.engine.errors import UserError
from hydrarig.engine.plan import Node
from hydrarig.engine.store import LOG, PLOTS, PROVENANCE, Damaged, Store, content_of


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
        try:
            record = store.verified(ref)
        except Damaged as damage:
            raise Damaged(f"its input {name} is damaged: {damage}. Inputs are read-only") from None
        if record is None:
            raise UserError(f"its input {name} is not in the store")
        paths[name], digests[name] = store.result(ref), content_of(record)
    return paths, digests


def prepare_outputs(out: Path) -> None:
    for name in (PROVENANCE, LOG, PLOTS):
        if (out / name).exists():
            raise UserError(f"the name {name} in ctx.out is the engine's; choose another")
    for link in filter(Path.is_symlink, list(out.rglob("*"))):
        # The folder is about to move, and links within it must still hold afterwards.
        if (target := link.readlink()).is_relative_to(out):
            link.unlink()
            link.symlink_to(os.path.relpath(target, link.parent))
