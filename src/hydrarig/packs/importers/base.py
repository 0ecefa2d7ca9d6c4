"""What every importer shares: its settings, the choice of splits, and filling the pack."""

import dataclasses
import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import cycle
from pathlib import Path
from typing import Any

from hydrarig import ranges
from hydrarig.packs.episode import Episode
from hydrarig.packs.problems import SPLITS, PackError
from hydrarig.packs.strict_json import MAX_JSON_BYTES
from hydrarig.packs.writer import PackWriter

ASSUMED_FPS = 20.0
HELD_OUT_NAMES = {
    **dict.fromkeys(("val", "valid", "validation", "eval"), "validation"),
    "test": "test",
}

Names = str | tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Recording:
    """An opened dataset: what is known up front, and a way to load one episode."""

    groups: Sequence[str]  # one for each episode
    load: Callable[[int], Episode]  # the split is filled in later
    fps: float | None = None
    declared: Sequence[str] | None = None  # each episode's split, where the source states one
    meta: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Importer(ABC):
    """The settings of one format, and how to open it."""

    hold_out_every: int | None = 5
    train_episodes: int | None = None
    fps: float | None = None

    def __post_init__(self) -> None:
        ranges.at_least(self, 2, "hold_out_every")
        ranges.at_least(self, 1, "train_episodes")
        ranges.positive(self, "fps")

    @abstractmethod
    def open(self, path: Path) -> AbstractContextManager[Recording]: ...


def assign_splits(
    groups: Sequence[str], every: int | None, declared: Sequence[str] | None = None
) -> list[str]:
    """Hold out each `every`-th group, for validation and test in turn.

    What the source itself holds out stays held out, in place of that rule. Either way, a split
    left empty takes a group from the end of train, if train keeps one. Without `every`, the
    source's splits stand as they are.
    """
    if every is None:
        return list(declared or ["train"] * len(groups))
    splits = dict(zip(groups, declared or ["train"] * len(groups)))
    named = set(splits.values())
    if named == {"train"}:
        held = list(splits)[every - 1 :: every]
        splits.update(zip(held, cycle(("validation", "test"))))
    elif "test" not in named:
        held = [group for group, split in splits.items() if split == "validation"]
        splits.update(dict.fromkeys(held[1::2], "test"))
    elif "validation" not in named:
        train = [group for group, split in splits.items() if split == "train"]
        splits.update(dict.fromkeys(train[2 * every - 1 :: 2 * every], "validation"))
    train = [group for group, split in splits.items() if split == "train"]
    for split in ("validation", "test"):
        if split not in splits.values() and len(train) > 1:
            splits[train.pop()] = split
    return [splits[group] for group in groups]


class Import:
    """Moves a recording into a pack, an episode a step. All that changes is in `writer`."""

    def __init__(self, importer: Importer, recording: Recording, folder: Path) -> None:
        if not recording.groups:
            raise PackError("data.path holds no episodes")
        fps = importer.fps or recording.fps
        if fps is None:
            print(f"The data states no rate: assuming {ASSUMED_FPS:g} Hz. Set data.fps if wrong.")
        self._load = recording.load
        splits = assign_splits(recording.groups, importer.hold_out_every, recording.declared)
        train = [number for number, split in enumerate(splits) if split == "train"]
        if (wanted := importer.train_episodes or len(train)) > len(train):
            raise PackError(f"data.train_episodes is {wanted}, but train has only {len(train)}")
        dropped = set(train[wanted:])
        self._planned = [pair for pair in enumerate(splits) if pair[0] not in dropped]
        self.writer = PackWriter(
            folder,
            fps=fps or ASSUMED_FPS,
            meta={**recording.meta, "fps_assumed": fps is None, "steps": 0},
            provenance={"source_kind": "imported", "format": type(importer).__name__.lower()},
        )

    def __len__(self) -> int:
        return len(self._planned)

    def step(self, number: int) -> None:
        source, planned = self._planned[number]
        episode, meta = self._load(source), self.writer.meta
        split = self.writer.add(dataclasses.replace(episode, split=planned), follow_duplicate=True)
        if split != planned:
            print(f"Episode {episode.id} is a copy of one in {split}, and joins it there.")
        if episode.actions is not None:
            meta["steps"] += len(episode.actions)
        else:
            meta["steps"] += len(set(episode.info["source_frames"]))

    def finish(self) -> int:
        """Seal the pack. Returns the steps imported, or for a scene its distinct frames."""
        self.writer.seal()
        return self.writer.meta["steps"]


def import_pack(importer: Importer, path: Path | str, folder: Path | str) -> int:
    """Import `path` into a sealed pack in one call. Returns the number of steps."""
    with importer.open(Path(path)) as recording:
        job = Import(importer, recording, Path(folder))
        for number in range(len(job)):
            job.step(number)
        return job.finish()


def unsplit(name: str, group: str | None = None, /, **content: Any) -> Episode:
    """An episode that `Import` has yet to place. By default it is a group of its own."""
    return Episode(name, SPLITS[0], name if group is None else group, **content)


def listing(names: Iterable[object], most: int = 12) -> str:
    shown = [str(name) for name in names]
    return ", ".join(shown[:most]) + (", ..." if shown[most:] else "") if shown else "none"


def select(key: str, wanted: Names, available: Sequence[str]) -> list[str]:
    """The names that the setting `key` asks for, in its order. `*` matches any text."""
    chosen: list[str] = []
    for pattern in (wanted,) if isinstance(wanted, str) else wanted:
        folded = pattern.casefold().replace("[", "[[]")
        found = [name for name in available if fnmatchcase(name.casefold(), folded)]
        if not found:
            raise PackError(f"data.{key}: nothing is named {pattern!r}; found {listing(available)}")
        chosen += [pattern] if pattern in found else found
    return list(dict.fromkeys(chosen))


def natural(name: object) -> list[Any]:
    """A sort key that puts demo_2 before demo_10."""
    return [int(p) if i % 2 else p for i, p in enumerate(re.split(r"(\d+)", str(name)))]


def need_folder(path: Path, holding: str) -> None:
    # A single file would leave the files that it refers to out of the stage's key.
    if not path.is_dir():
        raise PackError(f"data.path must be the folder that holds {holding}, not the file {path}")


def inside(root: Path, name: str) -> Path:
    """A file that a dataset names. One outside `root` would be missing from the stage's key."""
    root = root.resolve()
    path = Path(os.path.normpath(root / name.replace("\\", "/")))
    if not path.is_relative_to(root):
        raise PackError(f"{name} lies outside data.path: move or link it inside")
    return path


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_JSON_BYTES:
            raise PackError(f"{path} is larger than the limit of {MAX_JSON_BYTES >> 20} MiB")
        return path.read_text("utf-8-sig")
    except FileNotFoundError:
        raise PackError(f"{path} is missing") from None
    except UnicodeError:
        raise PackError(f"{path} is not UTF-8 text: save it as UTF-8") from None


def parse_object(text: str, where: object) -> dict[str, Any]:
    """A JSON object as other tools write it, NaN and Infinity included."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise PackError(f"{where} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise PackError(f"{where} must hold a JSON object")
    return value


def read_object(path: Path) -> dict[str, Any]:
    return parse_object(read_text(path), path)
