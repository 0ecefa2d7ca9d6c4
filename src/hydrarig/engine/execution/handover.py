"""The files that a stage is given, and those that it hands back.

A stage must not see what was added to a result that it needs. That is moved aside, unless a
running stage may be using it: the newcomer then gets a view, a copy without the additions.
"""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

from hydrarig.engine.disk import entries, remove_tree
from hydrarig.engine.errors import UserError
from hydrarig.engine.execution.observe.observer import Observer
from hydrarig.engine.keys.digests import content_digest
from hydrarig.engine.plan.node import Node
from hydrarig.engine.store.contents import (
    ELAPSED,
    INCIDENTAL,
    METRICS,
    additions,
    compare,
    copy_result,
)
from hydrarig.engine.store.results import Damaged, Store, content_of, split_ref

# With one of these loaded, a stage may have read files that Python did not hear of.
_NATIVE_READERS = frozenset(
    """
    av cv2 decord duckdb h5py lmdb mujoco netCDF4 onnxruntime polars pyarrow pybullet safetensors
    soundfile tensorflow tensorstore torchaudio torchvision
    """.split()  # noqa: SIM905
)


class Inputs:
    """A running stage's inputs, checked."""

    def __init__(self, store: Store, node: Node) -> None:
        self._store, self._node = store, node
        self._require_same_files(None)
        self.paths = {name: Path(file["path"]) for name, file in node.files.items()}
        self.digests = {name: file["digest"] for name, file in node.files.items()}
        self.notices: list[str] = []
        for name, ref in zip(node.needs, node.parents):
            # Before looking, so that of two stages at least one knows of the other.
            self._mark(ref).touch()
            record, found = store.require(ref, f"its input {name}")
            self.paths[name], self.digests[name] = store.result(ref), content_of(record)
            view = store.view(ref, node.ref)
            if view.is_dir() and not view.is_symlink():  # of an interrupted attempt
                self._dissolve(ref, view, additions(view, record))
            if found.added and not self._clear(ref, found.added):
                remove_tree(view)
                copy_result(store.result(ref), view, found.added, link=True)
                self.paths[name] = view
                self._mark(ref).unlink()

    @property
    def declared(self) -> dict[str, int]:
        """The path of each of `files`, with the time of its digest."""
        return {
            os.path.normpath(file["path"]): sys.maxsize
            if "version" in file
            else file.get("digested", 0)
            for file in self._node.files.values()
        }

    def changed_files(self, observer: Observer | None) -> list[str]:
        """A folder is walked again only if the stage may have read something new in it."""
        is_blind = observer and (observer.has_commands or sys.modules.keys() & _NATIVE_READERS)
        changed = []
        for file in self._node.files.values():
            path = Path(file["path"])
            is_doubted = is_blind or (observer and os.path.normpath(path) in observer.doubted)
            is_due = "version" not in file and (is_doubted or not path.is_dir())
            if not path.exists() or (
                is_due and content_digest(path, self._store.cache) != file["digest"]
            ):
                changed.append(file["path"])
        return changed

    def hand_back(self, observer: Observer) -> None:
        """Check them again, now that the stage has returned."""
        self._require_same_files(observer)
        for name, ref in zip(self._node.needs, self._node.parents):
            try:
                record, found = self._store.require(ref, f"its input {name}")
                if (view := self.paths[name]) != self._store.result(ref):
                    if (found := compare(view, record)).damage:
                        raise Damaged(f"its input {name} is damaged: {', '.join(found.damage)}")
                    self._dissolve(ref, view, found.added)
                elif found.added:
                    self._clear(ref, found.added)
            except Damaged as damage:
                raise Damaged(f"{damage}. Inputs are read-only") from None
            self._mark(ref).unlink(missing_ok=True)

    def _require_same_files(self, observer: Observer | None) -> None:
        if changed := self.changed_files(observer):
            raise UserError(f"{changed[0]} has changed since launch; run the command again")

    def _mark(self, ref: str) -> Path:
        """Says that this stage reads a result in place. It counts while the stage is leased."""
        return self._store.work(self._node.ref) / f".reads-{split_ref(ref)[1]}"

    def _clear(self, ref: str, added: list[str]) -> bool:
        """Move additions out of a result, if no other stage is reading it and it is ours to do."""
        own = self._mark(ref)
        for mark in self._store.root.glob(f"work/*/*/{own.name}"):
            if mark != own and Path(f"{mark.parent}.lease").exists():
                return False
        try:
            self._move(ref, self._store.result(ref), added)
        except OSError:
            return False
        return True

    def _dissolve(self, ref: str, view: Path, added: list[str]) -> None:
        if added:
            self._move(ref, view, added)
        remove_tree(view)
        with suppress(OSError):  # keeps true any path that the stage wrote down
            view.symlink_to(split_ref(ref)[1])

    def _move(self, ref: str, folder: Path, added: list[str]) -> None:
        self.notices.append(self._store.move_aside(ref, folder, added))
        print(self.notices[-1], file=sys.stderr)


def prepare_outputs(out: Path, store: Store, node: Node) -> None:
    out.chmod(out.stat().st_mode | stat.S_IRWXU)  # the engine has its own files to add
    for name in (*INCIDENTAL, METRICS):
        if (out / name).is_symlink() or (name not in (METRICS, ELAPSED) and (out / name).exists()):
            raise UserError(f"the name {name} in ctx.out is the engine's; choose another")
    if not (links := [name for name, status in entries(out) if stat.S_ISLNK(status.st_mode)]):
        return
    # The folder is about to move, and one day the store may. Links must still hold afterwards.
    final = store.result(node.ref)
    places = {out: final, store.root / "stages": store.root / "stages"}
    places = {store.view(ref, node.ref): store.result(ref) for ref in node.parents} | places
    places |= {place.parent.resolve() / place.name: then for place, then in places.items()}
    for name in links:
        written = (link := out / name).readlink()
        target = Path(os.path.normpath(link.parent / written))
        if not written.is_absolute() and target.is_relative_to(out):
            continue
        if place := next(filter(target.is_relative_to, places), None):
            moved = places[place] / target.relative_to(place)
            _point(link, os.path.relpath(moved, (final / name).parent))
        elif (
            not written.is_absolute()
            and os.path.lexists(target)
            and not target.is_relative_to(store.root)
        ):
            _point(link, str(target))


def _point(link: Path, target: str) -> None:
    mode = link.parent.stat().st_mode
    link.parent.chmod(mode | stat.S_IWUSR)
    link.unlink()
    link.symlink_to(target)
    link.parent.chmod(mode)
