"""Which files git ignores. People keep their keys in such files."""

import os
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from hydrarig.engine.errors import UserError


def git_ignored(paths: Iterable[str]) -> set[str]:
    """Those of `paths` that are ignored, or are links to an ignored file."""
    root_of = cache(_root_of)
    asked: dict[Path, dict[Path, list[str]]] = defaultdict(lambda: defaultdict(list))
    for path in paths:
        for place in {Path(path).parent.resolve() / Path(path).name, Path(path).resolve()}:
            if root := root_of(place.parent):
                asked[root][place.relative_to(root)].append(path)
    return {p for root, names in asked.items() for name in _ask(root, names) for p in names[name]}


def _root_of(folder: Path) -> Path | None:
    """A project that was copied without its repository still has its .gitignore."""
    above = [folder, *folder.parents]
    markers = [*(f / ".git" for f in above), *(f / ".gitignore" for f in reversed(above))]
    return next((marker.parent for marker in markers if os.path.lexists(marker)), None)


def _ask(root: Path, names: Iterable[Path]) -> list[Path]:
    environment = {name: v for name, v in os.environ.items() if not name.startswith("GIT_")}
    question = b"\0".join(b"./" + bytes(name) for name in names)
    with tempfile.TemporaryDirectory() as empty:
        repository = root / ".git"
        if not (repository / "HEAD").exists():  # also a worktree's, whose .git names another place
            repository = repository if _leads_on(repository) else _blank(Path(empty))
        command = ["git", "-c", "core.fsmonitor=", f"--git-dir={repository}", "--work-tree=."]
        try:
            done = subprocess.run(
                [*command, "check-ignore", "--stdin", "-z"],
                input=question,
                cwd=root,
                env=environment,
                capture_output=True,
                check=False,
            )
        except OSError as error:
            raise UserError(f"git is needed to tell what it ignores in {root}: {error}") from error
    if done.returncode not in (0, 1):
        reason = done.stderr.decode(errors="replace").strip().partition("\n")[0]
        raise UserError(f"git cannot tell what it ignores in {root}: {reason}")
    return [Path(os.fsdecode(name)) for name in done.stdout.split(b"\0") if name]


def _leads_on(pointer: Path) -> bool:
    return pointer.is_file() and (pointer.parent / pointer.read_text()[8:].strip()).is_dir()


def _blank(folder: Path) -> Path:
    """The least that git takes for a repository."""
    (folder / "objects").mkdir()
    (folder / "refs").mkdir()
    (folder / "HEAD").write_text("ref: refs/heads/main\n")
    return folder
