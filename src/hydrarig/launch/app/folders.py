"""A job's output folder while it runs, and Hydra's job folder, which links to it."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from omegaconf import DictConfig

from hydrarig.engine.disk import entries, remove_tree, token
from hydrarig.engine.store.contents import INCIDENTAL, METRICS, copy_result


def of_job(config: DictConfig) -> Path:
    """Where Hydra's own launcher would put its files. HydraConfig must be set."""
    return Path(str(config.hydra.sweep.dir), str(config.hydra.sweep.subdir)).absolute()


def link(folder: Path, target: Path) -> bool:
    """False if `folder` holds files already, which are never replaced."""
    if folder.is_symlink() and folder.readlink() == target:
        return True
    folder.parent.mkdir(parents=True, exist_ok=True)
    if not folder.is_symlink() and folder.exists():
        try:
            folder.rmdir()
        except OSError:
            return False
    draft = folder.with_name(f".{folder.name}.{token()}")
    draft.symlink_to(target)
    draft.replace(folder)
    return True


def relink(folder: Path, old: Path, new: Path) -> None:
    """Unless it leads elsewhere: another sweep has taken it, or this is a reproduction."""
    with suppress(OSError):
        if folder.readlink() == old:
            link(folder, new)


def hand_over(work: Path, out: Path) -> None:
    """Make `work` the result. It stays whole, in case the job is killed before it is published."""
    copy_result(work, draft := out / f".{token()}", (), link=True)
    for name, _ in list(entries(draft)):
        if (path := draft / name).is_symlink() and path.readlink().is_relative_to(work):
            target = out / path.readlink().relative_to(work)
            path.unlink()
            path.symlink_to(target)
    for path in list(draft.iterdir()):
        name = path.name
        if name in INCIDENTAL or (name == METRICS and (path.is_symlink() or path.is_dir())):
            while os.path.lexists(draft / name) or os.path.lexists(out / name):
                name += ".app"
            print(f"the name {path.name} is hydrarig's, so yours is {name}", file=sys.stderr)
        path.replace(out / name)
    remove_tree(draft)
