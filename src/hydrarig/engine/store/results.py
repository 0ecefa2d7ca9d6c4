"""Where results live, and how they get there."""

import os
import re
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hydrarig.engine.disk import (
    Json,
    children,
    digest_of,
    entries,
    read_sealed,
    remove_tree,
    seal,
    sync,
    sync_tree,
    token,
    write_atomically,
)
from hydrarig.engine.environment import reveal
from hydrarig.engine.errors import UserError
from hydrarig.engine.keys.code import Code
from hydrarig.engine.keys.digests import content_digest
from hydrarig.engine.store.attempt import Attempt
from hydrarig.engine.store.contents import (
    PROVENANCE,
    Comparison,
    additions,
    compare,
)
from hydrarig.engine.store.ignored import git_ignored

if TYPE_CHECKING:
    from hydrarig.engine.store.lease import Lease


LEFT_OUT = ".left-out.json"
"""Lies beside an imported input of which the archive left something out."""
_LEASE_SECONDS = 30  # without a heartbeat, after which it lapses
# A store may be a folder that also holds its user's files, and these tell ours from theirs.
_KEYED = re.compile(r"[0-9a-f]{16}|[0-9a-f]{64}(\.lease|\.json|-[0-9a-f]{12})?")
_DRAFT = re.compile(r"\.[0-9a-f]{16}.*\.[0-9a-f]{12}")


class Damaged(UserError):
    """A published result no longer matches its provenance."""


def split_ref(ref: str) -> tuple[str, str]:
    """A ref, `<stage>/<key>`, names one result."""
    name, _, key = ref.partition("/")
    return name, key


def content_of(provenance: Json) -> str:
    """One digest for all that a stage produced, as its dependants record it."""
    return digest_of(provenance["outputs"])


def idle_because(provenance: Json | None) -> str | None:
    """Why a stage that others can do without had nothing to do, if it said so."""
    return provenance["notes"].get("nothing_to_do") if provenance else None


def require_made_from(record: Json, parent: Callable[[str], Json | None]) -> None:
    """`parent` gives the record of a ref, if there is one. A parent that was lost and computed
    again may have come out differently."""
    for name, key in record["needs"].items():
        if (found := parent(f"{name}/{key}")) and content_of(found) != record["inputs"][name]:
            raise Damaged(f"it was made from another result of {name}")


def _ignored(code: Code, earlier: list[str]) -> list[str]:
    # hydrarig's own modules are public, though they often lie in an ignored environment.
    paths = {
        name: source.path
        for name, source in code.sources.items()
        if source.path and name.partition(".")[0] != "hydrarig"
    }
    ignored = git_ignored(paths.values())
    return [n for n, p in paths.items() if p in ignored or (n in earlier and not Path(p).exists())]


@dataclass(frozen=True)
class Store:
    root: Path

    @classmethod
    def at(cls, path: Path | str) -> "Store":
        root = Path(path).expanduser().absolute()
        if not next(place for place in (root, *root.parents) if place.exists()).is_dir():
            raise UserError(f"store must be a folder, got {path}")
        return cls(root)

    @classmethod
    def existing(cls, path: Path | str) -> "Store":
        store = cls.at(path)
        if not store.root.is_dir():
            raise UserError(f"there is no store at {path}; name yours with --store")
        return store

    @property
    def is_shared(self) -> bool:
        """Whether it is a group's: made with `chmod g+ws`."""
        bits = stat.S_ISGID | stat.S_IWGRP
        return self.root.exists() and self.root.stat().st_mode & bits == bits

    def admit_group(self) -> None:
        """In a shared store, let the group change what this process and its jobs create."""
        if self.is_shared:
            os.umask(os.umask(0o077) & ~stat.S_IRWXG)

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    @property
    def runs(self) -> Path:
        return self.root / "runs"

    def result(self, ref: str) -> Path:
        return self.root / "stages" / ref

    def work(self, ref: str) -> Path:
        """The log, checkpoints and drafts of a stage that has not finished."""
        return self.root / "work" / ref

    def lease(self, ref: str) -> "Lease":
        """Only avoids duplicate work: correctness rests on the publishing rename."""
        from hydrarig.engine.store.lease import Lease  # slow, and a finished sweep needs none

        return Lease(f"{self.work(ref)}.lease", timeout=0)

    def is_running(self, ref: str) -> bool:
        """Whether a launch holds its lease, and the stage's process is not known to be dead."""
        try:
            if time.time() - os.stat(f"{self.root}/work/{ref}.lease").st_mtime > _LEASE_SECONDS:  # noqa: PTH116
                return False
        except OSError:
            return False
        return bool((attempt := Attempt.latest(self.work(ref))) and not attempt.is_over())

    def view(self, ref: str, reader: str) -> Path:
        """Where one stage gets its own copy of a result: beside it, so that relative links hold."""
        name, key = split_ref(ref)
        return self.result(name) / f".{key}-for-{digest_of(reader)[:16]}"

    def views(self) -> Iterator[tuple[str, Path]]:
        for path in self.root.glob("stages/*/.*-for-*"):
            if _KEYED.fullmatch(key := path.name[1:].partition("-")[0]):
                yield f"{path.parent.name}/{key}", path

    def tensorboard(self, ref: str) -> Path:
        name, key = split_ref(ref)
        return self.root / "tensorboard" / name / key[:16]

    def snapshot(self, digest: str) -> Path:
        return self.root / "sources" / f"{digest}.json"

    def imported_input(self, digest: str) -> Path | None:
        """An outside file or folder that came with an imported run."""
        found = (self.root / "inputs" / digest).glob("*")
        return next((path for path in found if path.name != LEFT_OUT), None)

    def left_out_of(self, digest: str) -> tuple[list[str], str]:
        """What an imported input lacks, and the digest of the rest."""
        try:
            record = read_sealed(self.root / "inputs" / digest / LEFT_OUT)
        except FileNotFoundError:
            return [], digest
        except ValueError as error:
            raise Damaged(f"the input {digest} is damaged: {error}") from error
        return record["names"], record["rest"]

    def find_input(self, digest: str, written: str) -> tuple[Path | None, str, list[str]]:
        """The fullest copy of an outside input, its digest, and the names that it lacks."""
        lacking, rest = self.left_out_of(digest)
        imported = self.imported_input(digest)
        original = Path(reveal(written, lenient=True)).expanduser()
        for path, expected in ((imported, digest), (original, digest), (imported, rest)):
            if path and path.exists() and content_digest(path, self.cache) == expected:
                return path, expected, [] if expected == digest else lacking
        return None, digest, lacking

    def refs(self, area: str = "stages") -> Iterator[str]:
        for name in children(self.root / area):
            yield from (f"{name}/{key}" for key in self.keyed(f"{area}/{name}"))

    def keyed(self, area: str) -> list[str]:
        """The names in one of the store's folders that are keys or digests."""
        return list(filter(_KEYED.fullmatch, children(self.root / area)))

    def drafts(self) -> Iterator[Path]:
        """What is being written or deleted, or was when its process was killed."""
        for pattern in ("stages/*/.*", "work/*/.*", "runs/.*", "sources/.*"):
            yield from (path for path in self.root.glob(pattern) if _DRAFT.fullmatch(path.name))

    def find(self, prefix: str, stage: str | None = None) -> list[str]:
        """Refs of the results whose key starts with `prefix`."""
        names = [stage] if stage else children(self.root / "stages")
        keys = ((name, key) for name in names for key in children(self.result(name)))
        return [f"{name}/{key}" for name, key in keys if key.startswith(prefix)]

    def provenance(self, ref: str) -> Json | None:
        """The record of a published result, or None if there is none. Raises Damaged."""
        folder = self.result(ref)
        if not folder.exists():
            return None
        try:
            record = read_sealed(folder / PROVENANCE)
        except FileNotFoundError:
            if folder.exists():
                raise Damaged(f"{PROVENANCE} is missing") from None
            return None
        except ValueError as error:
            raise Damaged(str(error)) from error
        if record["key"] != split_ref(ref)[1]:
            raise Damaged(f"{PROVENANCE} belongs to another result")
        return record

    def readable(self, ref: str) -> Json | None:
        """As `provenance`, with a damaged record counting as none."""
        with suppress(Damaged):
            return self.provenance(ref)
        return None

    def verified(self, ref: str, *, trust_cache: bool = True, remember: bool = True) -> Json | None:
        """As `provenance`, having checked every file of the result."""
        examined = self.examined(ref, trust_cache=trust_cache, remember=remember)
        return examined[0] if examined else None

    def examined(
        self, ref: str, *, trust_cache: bool = True, remember: bool = True
    ) -> tuple[Json, Comparison] | None:
        """As `verified`, with what the check found."""
        if (record := self.provenance(ref)) is None:
            return None
        try:
            cache = self.cache if trust_cache else None
            found = compare(self.result(ref), record, cache, remember=remember)
        except FileNotFoundError:  # another launch has just set it aside
            return None
        if found.damage and not self.result(ref).exists():
            return None
        if found.damage:
            raise Damaged(", ".join(found.damage))
        return record, found

    def require(self, ref: str, called: str) -> tuple[Json, Comparison]:
        """As `examined`, for a result that must be there."""
        try:
            examined = self.examined(ref)
        except Damaged as damage:
            raise Damaged(f"{called} is damaged: {damage}") from None
        if examined is None:
            raise UserError(f"{called} is not in the store")
        return examined

    def holds(self, ref: str, name: str) -> bool:
        """Whether an entry of a result is still in a result once its links are followed."""
        real = Path(os.path.realpath(self.result(ref) / name))
        return any(real.is_relative_to(self.result(place).resolve()) for place in (ref, ""))

    def set_aside(self, ref: str) -> Path:
        """Move a damaged or replaced result to where it stays until `gc`."""
        aside = self.root / "damaged" / f"{ref}-{token()}"
        aside.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            self.result(ref).rename(aside)
        return aside

    def move_aside(self, ref: str, folder: Path, added: list[str]) -> str:
        """Take additions out of a result, to where nothing deletes them. Says where."""
        name, key = split_ref(ref)
        aside = self.root / "added" / name / f"{key[:16]}-{token()}"
        for addition in added:
            (aside / addition).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                (folder / addition).rename(aside / addition)
        names = ", ".join(added[:5]) + ", ..." * (len(added) > 5)
        return f"moved what was added to {name} {key[:8]} ({names}) to {aside}"

    def rescue(self, folder: Path) -> str | None:
        """As `move_aside`, if `folder` is a result that has additions, damaged or not."""
        if folder.parent.parent.name in ("stages", "damaged") and not folder.is_symlink():
            with suppress(FileNotFoundError, NotADirectoryError, ValueError):
                record = read_sealed(folder / PROVENANCE)
                if added := additions(folder, record):
                    return self.move_aside(f"{folder.parent.name}/{record['key']}", folder, added)
        return None

    def publish(self, ref: str, draft: Path) -> bool:
        """Move a finished folder into place. False if another publisher was first."""
        target = self.result(ref)
        target.parent.mkdir(parents=True, exist_ok=True)
        if self.is_shared:  # some libraries write through private temporary files
            for name, status in entries(draft):
                wanted = stat.S_IRGRP | (status.st_mode & stat.S_IXUSR) >> 3
                if not stat.S_ISLNK(status.st_mode) and ~status.st_mode & wanted:
                    with suppress(PermissionError):
                        (draft / name).chmod(status.st_mode | wanted)
        sync_tree(draft)
        try:
            os.rename(draft, target)  # noqa: PTH104
        except OSError:
            # Network file systems can report an error for a rename that took place.
            if not (target / PROVENANCE).exists():
                raise
            if draft.exists():
                return False
        sync(target.parent)
        return True

    def discard(self, path: Path) -> None:
        """Delete a file or folder so that a kill leaves it whole or gone."""
        trash = path.with_name(f".{path.name}.{token()}")
        with suppress(FileNotFoundError):
            path.rename(trash)
        remove_tree(trash)

    def freeze(self, code: Code) -> None:
        path = self.snapshot(code.snapshot_digest)
        try:
            read_sealed(path)
        except (FileNotFoundError, ValueError):
            ignored: list[str] = []
            with suppress(UserError):  # an export asks again, and then refuses
                ignored = _ignored(code, [])
            write_atomically(path, seal({**code.snapshot, "ignored": ignored}), durable=True)

    def ignored_modules(self, digest: str) -> list[str]:
        """A snapshot's modules that git ignores, or ignored at the time if they are gone."""
        return _ignored(self.thaw(digest), read_sealed(self.snapshot(digest)).get("ignored", []))

    def thaw(self, digest: str) -> Code:
        try:
            return Code.from_snapshot(read_sealed(self.snapshot(digest)))
        except (FileNotFoundError, ValueError) as error:
            raise Damaged(f"the frozen source {self.snapshot(digest)} is lost: {error}") from error
