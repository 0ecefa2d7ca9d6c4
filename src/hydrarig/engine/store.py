"""Where results live, and how they get there."""

import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hydrarig.engine.code import Code
from hydrarig.engine.digests import inventory
from hydrarig.engine.disk import (
    Json,
    children,
    digest_of,
    read_sealed,
    remove_tree,
    seal,
    sync,
    sync_tree,
    token,
    write_atomically,
)
from hydrarig.engine.errors import UserError

PROVENANCE = "provenance.json"
LOG = "log"
METRICS = "metrics.jsonl"
ELAPSED = "elapsed.txt"
PLOTS = "plots.d"
INCIDENTAL = (PROVENANCE, LOG, ELAPSED, PLOTS)
"""What the engine adds to a result. These differ from one execution to the next."""
# A store may be a folder that also holds its user's files, and these tell ours from theirs.
_KEYED = re.compile(r"[0-9a-f]{16}|[0-9a-f]{64}(\.lease|\.json|-[0-9a-f]{12})?")
_DRAFT = re.compile(r"\.[0-9a-f]{16}.*\.[0-9a-f]{12}")


class Damaged(UserError):
    """A published result no longer matches its provenance."""


def split_ref(ref: str) -> tuple[str, str]:
    """A ref, `<stage>/<key>`, names one result."""
    name, _, key = ref.partition("/")
    return name, key


def outputs_in(folder: Path, cache: Path | None = None, *, remember: bool = True) -> dict[str, str]:
    digests = inventory(folder, cache, remember=remember)
    return {name: d for name, d in digests.items() if name.partition("/")[0] not in INCIDENTAL}


def differing_files(expected: dict[str, str], found: dict[str, str]) -> list[str]:
    """The first few differences between two inventories, in words."""
    problems = [f"{name} is missing" for name in expected if name not in found]
    problems += [f"{name} was added" for name in found if name not in expected]
    problems += [
        f"{name} has changed" for name in found if expected.get(name, found[name]) != found[name]
    ]
    return problems[:5] + [f"{len(problems) - 5} more"] * (len(problems) > 5)


def content_of(provenance: Json) -> str:
    """One digest for all that a stage produced, as its dependants record it."""
    return digest_of(provenance["outputs"])


def require_made_from(record: Json, parent: Callable[[str], Json | None]) -> None:
    """`parent` gives the record of a ref, if there is one. A parent that was lost and computed
    again may have come out differently."""
    for name, key in record["needs"].items():
        if (found := parent(f"{name}/{key}")) and content_of(found) != record["inputs"][name]:
            raise Damaged(f"it was made from another result of {name}")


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

    def tensorboard(self, ref: str) -> Path:
        name, key = split_ref(ref)
        return self.root / "tensorboard" / name / key[:16]

    def snapshot(self, digest: str) -> Path:
        return self.root / "sources" / f"{digest}.json"

    def imported_input(self, digest: str) -> Path | None:
        """An outside file or folder that came with an imported run."""
        return next((self.root / "inputs" / digest).glob("*"), None)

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
        if (record := self.provenance(ref)) is None:
            return None
        try:
            cache = self.cache if trust_cache else None
            found = outputs_in(self.result(ref), cache, remember=remember)
        except FileNotFoundError:  # another launch has just set it aside
            return None
        if problems := differing_files(record["outputs"], found):
            raise Damaged(", ".join(problems))
        return record

    def set_aside(self, ref: str) -> Path:
        aside = self.root / "damaged" / f"{ref}-{token()}"
        aside.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            self.result(ref).rename(aside)
        return aside

    def publish(self, ref: str, draft: Path) -> bool:
        """Move a finished folder into place. False if another publisher was first."""
        target = self.result(ref)
        target.parent.mkdir(parents=True, exist_ok=True)
        if self.is_shared:  # some libraries write through private temporary files
            for path in (p for p in draft.rglob("*") if p.is_file() and not p.is_symlink()):
                with suppress(PermissionError):
                    path.chmod(path.stat().st_mode | stat.S_IRGRP)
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
        if trash.is_file():
            trash.unlink()
        remove_tree(trash)

    def freeze(self, code: Code) -> None:
        path = self.snapshot(code.snapshot_digest)
        try:
            read_sealed(path)
        except (FileNotFoundError, ValueError):
            write_atomically(path, seal(code.snapshot), durable=True)

    def thaw(self, digest: str) -> Code:
        try:
            return Code.from_snapshot(read_sealed(self.snapshot(digest)))
        except (FileNotFoundError, ValueError) as error:
            raise Damaged(f"the frozen source {self.snapshot(digest)} is lost: {error}") from error
