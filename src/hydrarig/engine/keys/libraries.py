"""Which installed distributions provide a top-level module, and at what version."""

import hashlib
import re
from functools import cache
from pathlib import Path

from hydrarig.engine.disk import children

_HEADER = re.compile(rb"^(Name|Version): *(\S+)", re.MULTILINE)
_REQUIRED = re.compile(rb"^Requires-Dist: *([\w.-]+)", re.MULTILINE)


def providers(module: str, folder: Path) -> dict[str, str]:
    """Versions by distribution, for `module` as found in `folder`; empty for users' own code."""
    return dict(map(_identify, _owners(module, folder)))


def _owners(module: str, folder: Path) -> list[Path]:
    names = _owner_names(module, folder)
    return [folder / entry for entry in metadata_folders(folder) if _stem(entry) in names]


@cache
def _owner_names(module: str, folder: Path) -> set[str]:
    """Slow where it is not the module's own name, but an upgrade leaves it true."""
    entries = metadata_folders(folder)
    if module.lower() in map(_stem, entries):
        return {module.lower()}
    starts = [f"\n{module}{end}".encode() for end in "/.\n"]
    return {_stem(e) for e in entries if any(start in _contents(folder / e) for start in starts)}


def _stem(entry: str) -> str:
    return entry.partition("-")[0].lower()


@cache
def requirements(module: str, folder: Path) -> set[str]:
    """The names of the distributions that those of `module` may need, optional ones too."""
    texts = (_read(path / "METADATA", path / "PKG-INFO") for path in _owners(module, folder))
    return {_normal(name) for text in texts for name in _REQUIRED.findall(text)}


def _normal(name: bytes) -> str:
    return name.decode().lower().replace("_", "-")


@cache
def metadata_folders(folder: Path) -> list[str]:
    # Outside the site folders, an egg-info is left over from building a user's own project.
    installed = folder.name in ("site-packages", "dist-packages")
    endings = (".dist-info", ".egg-info") if installed else (".dist-info",)
    return [name for name in children(folder) if name.endswith(endings)]


def _read(*candidates: Path) -> bytes:
    return next((path.read_bytes() for path in candidates if path.is_file()), b"")


@cache
def _contents(metadata: Path) -> bytes:
    return b"\n" + _read(metadata / "RECORD", metadata / "top_level.txt") + b"\n"


def _identify(metadata: Path) -> tuple[str, str]:
    text = _read(metadata / "METADATA", metadata / "PKG-INFO", metadata)
    header = dict(reversed(_HEADER.findall(text[:4096])))
    name = _normal(header.get(b"Name", metadata.stem.encode()))
    version = header.get(b"Version", b"unknown").decode()
    if (metadata / "direct_url.json").exists():
        # Installed from a folder or a repository, where code changes under one version number.
        rows = re.findall(rb"^[^.\s][^,\s]*\.(?:py|so),\S+", _contents(metadata), re.MULTILINE)
        version += "@" + hashlib.sha256(b"\n".join(sorted(rows))).hexdigest()[:12]
    return name, version
