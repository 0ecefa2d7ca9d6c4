"""What a result's folder holds, and how that compares with its record. No link is followed.

A record's `outputs` gives each file's digest, and a word for whatever else a folder can hold.
"""

import os
import shutil
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hydrarig.engine.disk import Json, entries
from hydrarig.engine.keys.digests import LITTER, digests_of

PROVENANCE = "provenance.json"
LOG = "log"
METRICS = "metrics.jsonl"
PICTURES = "pictures"
ELAPSED = "elapsed.txt"
PLOTS = "plots.d"  # in results of release 0.1.0
INCIDENTAL = (PROVENANCE, LOG, ELAPSED, PLOTS)
"""What the engine adds to a result. These differ from one execution to the next."""
LINK, FOLDER = "link:", "folder"
_NODES = {"pipe": stat.S_IFIFO, "socket": stat.S_IFSOCK}
_WORDS = {stat.S_IFDIR: FOLDER} | {kind: word for word, kind in _NODES.items()}

Stats = dict[str, os.stat_result]


class Comparison(NamedTuple):
    outputs: dict[str, str]  # what the folder should hold
    damage: list[str]
    added: list[str]  # a folder stands for all that is in it


def is_digest(description: str) -> bool:
    return len(description) == 64 and not description.startswith(LINK)


def is_litter(name: str) -> bool:
    return name.rpartition("/")[2] in LITTER


def folders_of(names: Iterable[str]) -> set[str]:
    """Every folder that one of `names` lies in, however deep."""
    folders = set()
    for name in names:
        while (name := name.rpartition("/")[0]) and name not in folders:
            folders.add(name)
    return folders


def outputs_in(folder: Path) -> dict[str, str]:
    return describe(folder)["outputs"]


def describe(folder: Path) -> Json:
    """The fields of a record that say what its folder holds."""
    everything = _scan(folder)
    stats = {name: status for name, status in everything.items() if not is_litter(name)}
    filled = folders_of(stats)
    umask = os.umask(0o077)
    os.umask(umask)
    # Modes stay out of `outputs`, or digests would depend on who ran the stage.
    modes = {}
    for name, status in stats.items():
        usual = (0o777 if stat.S_ISDIR(status.st_mode) else 0o666) & ~umask
        if not stat.S_ISLNK(status.st_mode) and status.st_mode & 0o777 != usual:
            modes[name] = f"{status.st_mode & 0o777:o}"
    return {
        "outputs": _described(folder, {n: s for n, s in stats.items() if n not in filled}),
        "modes": modes,
        "unchecked": sorted(everything.keys() - stats.keys()),
    }


def compare(
    folder: Path, record: Json, cache: Path | None = None, *, remember: bool = True
) -> Comparison:
    outputs, stats, added = _survey(folder, record)
    found = _described(folder, stats, cache, remember=remember)
    return Comparison(outputs, differing_files(outputs, found), added)


def additions(folder: Path, record: Json) -> list[str]:
    """As `compare(...).added`, without reading any file."""
    return _survey(folder, record)[2]


def kept_of(record: Json) -> dict[str, str]:
    """A record's `outputs`, less those that an archive left out."""
    return without(record["outputs"], record["left_out"]["files"] if "left_out" in record else [])


def without(outputs: dict[str, str], names: list[str]) -> dict[str, str]:
    """What remains once these files and folders are taken out."""
    if not (gone := set(names)):
        return outputs
    kept = {name: d for name, d in outputs.items() if gone.isdisjoint({name, *folders_of([name])})}
    return dict.fromkeys(sorted(folders_of(gone) - folders_of(kept)), FOLDER) | kept


def restated(folder: Path, outputs: dict[str, str], stats: Stats | None = None) -> dict[str, str]:
    """The `outputs` of a record without `modes`, as they would be recorded today.

    Such a record names only files, and among them those behind links.
    """
    stats = _scan(folder) if stats is None else stats
    stats = {name: status for name, status in stats.items() if not is_litter(name)}
    filled = folders_of(outputs)
    links = {name for name, status in stats.items() if stat.S_ISLNK(status.st_mode)}
    others = {
        name: status
        for name, status in stats.items()
        if name in links or not (stat.S_ISREG(status.st_mode) or name in filled)
    }
    if not others:
        return outputs
    root, kept = folder.resolve(), {}
    for name, digest in outputs.items():
        if is_digest(digest) and links & {name, *folders_of([name])}:
            real = Path(os.path.realpath(folder / name))
            if not real.is_relative_to(root) or outputs.get(str(real.relative_to(root))) == digest:
                continue
        kept[name] = digest
    filled = folders_of([*kept, *others])
    return _described(folder, {n: s for n, s in others.items() if n not in filled}) | kept


def differing_files(expected: dict[str, str], found: dict[str, str]) -> list[str]:
    """The first few differences between two inventories, in words."""
    problems = [f"{name} is missing" for name in expected if name not in found]
    problems += [f"{name} was added" for name in found if name not in expected]
    problems += [
        f"{name} has changed" for name in found if expected.get(name, found[name]) != found[name]
    ]
    return problems[:5] + [f"{len(problems) - 5} more"] * (len(problems) > 5)


def furnish(folder: Path, outputs: dict[str, str], modes: dict[str, str]) -> None:
    """To a folder that holds only files, add the rest of a result."""
    # Every folder before any link, so that nothing can be made through a link.
    for name in sorted(_folders_in(outputs)):
        (folder / name).mkdir(exist_ok=True)
    for name, description in outputs.items():
        if description.startswith(LINK):
            (folder / name).symlink_to(description.removeprefix(LINK))
        elif description in _NODES:
            os.mknod(folder / name, _NODES[description] | 0o666)
    for name, status in reversed(list(entries(folder))):
        if name in modes and not stat.S_ISLNK(status.st_mode):
            (folder / name).chmod(int(modes[name], 8) & 0o777)


def copy_result(source: Path, target: Path, added: Iterable[str], *, link: bool = False) -> None:
    """Copy a result as it was published. With `link`, files are shared where that is allowed."""
    skipped, folders = set(added), []
    target.mkdir(parents=True)
    for name, status in entries(source, lambda name: name not in skipped):
        if name in skipped:
            continue
        if stat.S_ISDIR(status.st_mode):
            (target / name).mkdir()
            folders.append(name)
        elif stat.S_IFMT(status.st_mode) in _NODES.values():
            os.mknod(target / name, status.st_mode)
        else:
            if link and stat.S_ISREG(status.st_mode):
                with suppress(OSError):
                    (target / name).hardlink_to(source / name)
                    continue
            shutil.copy2(source / name, target / name, follow_symlinks=False)
    for name in reversed(folders):  # last, since one may be read-only
        shutil.copymode(source / name, target / name)


def _survey(folder: Path, record: Json) -> tuple[dict[str, str], Stats, list[str]]:
    """What the folder should hold, what it holds of that, and what else."""
    outputs = kept_of(record)
    if "modes" in record:
        stats, unchecked = _scan(folder, folders := _folders_in(outputs)), record["unchecked"]
    else:
        outputs = restated(folder, outputs, stats := _scan(folder))
        folders, unchecked = _folders_in(outputs), filter(is_litter, stats)
    added = sorted(stats.keys() - outputs.keys() - folders - set(unchecked))
    return outputs, {name: status for name, status in stats.items() if name in outputs}, added


def _folders_in(outputs: dict[str, str]) -> set[str]:
    return folders_of(outputs) | {name for name, word in outputs.items() if word == FOLDER}


def _scan(folder: Path, within: set[str] | None = None) -> Stats:
    def enter(name: str) -> bool:
        return name != PLOTS and not is_litter(name) if within is None else name in within

    return {name: status for name, status in entries(folder, enter) if name not in INCIDENTAL}


def _described(
    folder: Path, stats: Stats, cache: Path | None = None, *, remember: bool = True
) -> dict[str, str]:
    files = {name: status for name, status in stats.items() if stat.S_ISREG(status.st_mode)}
    found = digests_of(folder, files, cache, remember=remember)
    for name in stats.keys() - files.keys():
        if stat.S_ISLNK(mode := stats[name].st_mode):
            found[name] = LINK + os.readlink(folder / name)  # noqa: PTH115 (keeps the exact text)
        else:
            found[name] = _WORDS.get(stat.S_IFMT(mode), "device")
    return dict(sorted(found.items()))
