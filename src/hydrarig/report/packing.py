"""Chooses what goes into an archive, and names what stays out because it may be private."""

import hashlib
import os
import re
import stat
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from hydrarig.engine.disk import Json, digest_of, entries, seal
from hydrarig.engine.errors import UserError
from hydrarig.engine.keys.digests import file_digest, inventory
from hydrarig.engine.store.contents import (
    INCIDENTAL,
    LINK,
    PROVENANCE,
    folders_of,
    is_digest,
    is_litter,
    without,
)
from hydrarig.engine.store.ignored import git_ignored
from hydrarig.engine.store.results import LEFT_OUT, Store
from hydrarig.report.text import near

_PRIVATE = re.compile(
    r"\.env([._-].*)?|.*\.env|\.envrc|\.flaskenv|[._]netrc|\.(pypirc|npmrc|pgpass|s3cfg|boto)"
    r"|\.(git|hg|svn|git-credentials|ssh|aws|azure|gnupg|kube|docker)"
    r"|id_(rsa|dsa|ecdsa|ed25519)|.*\.pem|kaggle\.json",
    re.IGNORECASE,
)
# Data is nearly always ignored by git too, and is what `--inputs` is for.
_SOURCE_SUFFIXES = (".py", ".pyc", ".ipynb", ".sh")
_SECRETS, _IGNORED = "which may hold secrets", "which git ignores"


class Member(NamedTuple):
    content: Path | bytes
    digest: str

    @classmethod
    def sealed(cls, record: Json) -> "Member":
        data = seal(record).encode()
        return cls(data, hashlib.sha256(data).hexdigest())

    @property
    def size(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else self.content.stat().st_size


class Packing:
    """The members of an archive, by folder and name, and a line for each thing left out."""

    def __init__(self, store: Store) -> None:
        self.folders: dict[str, dict[str, Member]] = {}
        self.left_out: list[str] = []
        self._store = store
        self._sources: dict[str, tuple[str, list[str]]] = {}
        self._ignored_digests: set[str] = set()

    def add_folder(self, place: str) -> None:
        self._add(place, _files(self._store.root / place))

    def add_result(self, ref: str) -> Json:
        """Returns its record in the archive, which tells an import all that is not a file."""
        if not (folder := self._store.result(ref)).exists():
            raise UserError(f"{folder} is missing; only complete runs can be archived")
        record, (outputs, _, _) = self._store.require(ref, str(folder))
        source, modules = self._source(record["source"])
        earlier = record.get("left_out", {"files": [], "modules": []})
        litter = record.get("unchecked") or (
            [] if "modes" in record else [name for name, _ in entries(folder) if is_litter(name)]
        )
        private = dict.fromkeys(filter(None, map(_private_part, [*outputs, *litter])), _SECRETS)
        private |= {n: _IGNORED for n, d in outputs.items() if d in self._ignored_digests}
        private |= dict.fromkeys(earlier["files"], "which the imported run lacked")
        self.left_out += [f"{near(folder / name)}, {why}" for name, why in private.items()]
        kept = without(outputs, list(private))
        self.left_out += [
            f"what lies behind the link {near(folder / name)}"
            for name, description in kept.items()
            if description.startswith(LINK) and not self._store.holds(ref, name)
        ]
        record = record | {"source": source}
        if private or modules:
            record["left_out"] = {"files": sorted(private), "modules": earlier["modules"] + modules}
        if "modes" not in record:  # it names no links or folders
            record["layout"] = {name: d for name, d in kept.items() if not is_digest(d)}
        members = {name: Member(folder / name, d) for name, d in kept.items() if is_digest(d)}
        members |= _files(folder, INCIDENTAL) | {PROVENANCE: Member.sealed(record)}
        self._add(f"stages/{ref}", members)
        return record

    def add_input(self, digest: str, written: str) -> None:
        path, _, lacking = self._store.find_input(digest, written)
        if not path:
            raise UserError(f"{written} is no longer what the runs read; export without --inputs")
        digests, private = inventory(path, self._store.cache), _private_in(path)
        sources = {str(path / name): name for name in digests}
        is_ours = path == self._store.imported_input(digest)  # and a store is ignored as a whole
        ignored = git_ignored(p for p in sources if p.endswith(_SOURCE_SUFFIXES) and not is_ours)
        private |= {sources[place]: f"{near(Path(place))}, {_IGNORED}" for place in sorted(ignored)}
        self.left_out += [*private.values(), *(f"{name} of {written}" for name in lacking)]
        kept = {n: d for n, d in without(digests, list(private)).items() if is_digest(d)}
        kept = {} if "" in private else kept
        members = {f"{path.name}/{n}".removesuffix("/"): Member(path / n, kept[n]) for n in kept}
        if lacking or private:
            names = [*lacking, *(name or path.name for name in private)]
            rest = kept.get("") or digest_of(kept)
            members[LEFT_OUT] = Member.sealed({"names": names, "rest": rest})
        self._add(f"inputs/{digest}", members)

    def _source(self, digest: str) -> tuple[str, list[str]]:
        """Add a snapshot less its private modules. Returns its new digest, and their names."""
        if digest not in self._sources:
            code = self._store.thaw(digest)
            private = dict.fromkeys(self._store.ignored_modules(digest), _IGNORED)
            for name, source in code.sources.items():
                if source.path and _PRIVATE.fullmatch(Path(source.path).name):
                    private[name] = _SECRETS
                if name in private:
                    self.left_out.append(f"{near(Path(source.path or name))}, {private[name]}")
                if name in private and source.text:  # a stage may have copied its own code
                    self._ignored_digests.add(hashlib.sha256(source.text.encode()).hexdigest())
            code = replace(
                code,
                sources={n: source for n, source in code.sources.items() if n not in private},
                modules={n: syntax for n, syntax in code.modules.items() if n not in private},
            )
            self._add("sources", {f"{code.snapshot_digest}.json": Member.sealed(code.snapshot)})
            self._sources[digest] = code.snapshot_digest, sorted(private)
        return self._sources[digest]

    def _add(self, place: str, members: dict[str, Member]) -> None:
        named = {f"{place}/{name}": member for name, member in members.items()}
        self.folders.setdefault(place, {}).update(named)


def _files(folder: Path, only: tuple[str, ...] | None = None) -> dict[str, Member]:
    """The files that the engine keeps in a folder."""
    return {
        name: Member(folder / name, file_digest(folder / name))
        for name, status in entries(folder, lambda name: not only or name in only)
        if stat.S_ISREG(status.st_mode) and (not only or name.partition("/")[0] in only)
        if not (is_litter(name) or _private_part(name))
    }


def _private_part(name: str) -> str | None:
    """The outermost file or folder on the way to `name` that is private by its name."""
    parts = sorted({name, *folders_of([name])})
    return next((part for part in parts if _PRIVATE.fullmatch(part.rpartition("/")[2])), None)


def _private_in(root: Path) -> dict[str, str]:
    """What stays out of an outside input, with the line that says so; "" is all of it."""
    real = root.resolve()
    # Of the folders above, only hidden ones count: a file from ~/.ssh, but not from cartpole.env/.
    parts = [root.name, real.name, *(part for part in real.parts if part.startswith("."))]
    if any(map(_PRIVATE.fullmatch, parts)):
        return {"": f"{near(root)}, {_SECRETS}"}
    private: dict[str, str] = {}
    for name, status in entries(root, lambda name: name not in private) if root.is_dir() else ():
        if _private_part(name):
            private[name] = f"{near(root / name)}, {_SECRETS}"
        elif stat.S_ISLNK(status.st_mode):
            # A link to one of the input's own files gives nothing away.
            target = Path(os.path.realpath(root / name))
            inside = target.is_relative_to(real) and target.is_file()
            if not inside or _private_part(str(target.relative_to(real))):
                private[name] = f"what lies behind the link {near(root / name)}"
    return private
