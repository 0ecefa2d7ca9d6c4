"""A stage that passes on some of its input's files, and none of its metrics.

What needs the excerpt is reused when only the rest of that input has changed.
"""

import shutil
from collections.abc import Iterable
from pathlib import Path

from hydrarig import Context


def run(ctx: Context, names: list[str]) -> None:
    for folder in ctx.inputs.values():
        copy(folder, names, ctx.out)


def copy(folder: Path, names: Iterable[str], out: Path) -> None:
    """Those of the files and folders that exist, without the store's read-only modes."""
    for name in names:
        if (source := folder / name).is_dir():
            (out / name).mkdir()
            copy(source, (path.name for path in source.iterdir()), out / name)
        elif source.exists():
            shutil.copyfile(source, out / name)
