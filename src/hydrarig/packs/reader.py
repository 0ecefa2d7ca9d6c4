"""Reading an episode pack lazily. Each file's digest is checked when it is first used."""

import copy
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar, overload

from hydrarig.frames import Frames
from hydrarig.packs import shards
from hydrarig.packs.episode import Episode
from hydrarig.packs.layout import Index, manifest_fault, purpose_problems
from hydrarig.packs.problems import PackError, check_access, check_purpose, refuse
from hydrarig.packs.seal import MANIFEST, SELF_DIGEST, check_file, check_inventory, read_manifest
from hydrarig.packs.shards import Array, Tensor

Parsed = TypeVar("Parsed")


class EpisodePack:
    """A sealed pack, opened for one purpose. Only `evaluation` can read the test split."""

    def __init__(
        self, folder: Path | str, purpose: str = "training", expected_digest: str | None = None
    ) -> None:
        check_purpose(purpose)
        self.folder, self.purpose = Path(folder), purpose
        manifest, problems = read_manifest(self.folder, expected_digest)
        refuse(problems)
        assert manifest is not None
        if fault := manifest_fault(manifest):
            raise PackError(f"{MANIFEST}: {fault}")
        refuse(purpose_problems(manifest, purpose))
        refuse(check_inventory(self.folder, manifest["files"])[1])
        self.digest: str = manifest[SELF_DIGEST]
        self.fps: float = manifest["fps"]
        self.meta: dict[str, Any] = manifest["meta"]
        self.provenance: dict[str, Any] = manifest["provenance"]
        # The shape of one row of each stored array: {"actions": (7,), "frames.rgb": (48, 48, 3)}.
        self.shapes = {name: tuple(kind["shape"]) for name, kind in manifest["arrays"].items()}
        self.manifest = manifest
        self._opened: dict[str, Any] = {}

    def count(self, split: str) -> int:
        """How many episodes a split has. Any purpose may ask."""
        return sum(self.manifest["shards"][split])

    def episodes(self, split: str) -> Sequence[Episode]:
        """A split's episodes in the order written. Frames and videos load only when touched."""
        check_access(split, self.purpose)
        firsts = [0, *accumulate(self.manifest["shards"][split])]

        def load(position: int) -> Episode:
            number = bisect_right(firsts, position) - 1
            return self._episode(split, number, position - firsts[number])

        return _Episodes(load, range(firsts[-1]))

    def _open(self, name: str, parse: Callable[[Path], Parsed]) -> Parsed:
        if name not in self._opened:
            if name not in self.manifest["files"]:
                raise PackError(f"{name}: is needed but not in the manifest")
            refuse(check_file(self.folder, name, self.manifest["files"]))
            try:
                self._opened[name] = parse(self.folder / name)
            except PackError as error:
                raise PackError(f"{name}: {error}") from error
        return self._opened[name]

    def _episode(self, split: str, number: int, row: int) -> Episode:
        shard, arrays = shards.shard_name(split, number), self.manifest["arrays"]
        count = self.manifest["shards"][split][number]
        index = self._open(f"{shard}.json", lambda path: Index.read(path, count, arrays))
        spans: dict[str, dict[str, list[int]]] = {}
        for name, starts in index.starts.items():
            start, stop = span = starts[row : row + 2].tolist()
            if start < stop:
                spans.setdefault(shards.part_of(name), {})[name] = span

        def read(part: str) -> dict[str, Array]:
            tensors: dict[str, Tensor] = self._open(
                f"{shard}.{part}.safetensors", lambda path: index.tensors(path, part, arrays)
            )
            return {
                name.removeprefix(f"{part}."): tensors[name].read(*span)
                for name, span in spans[part].items()
            }

        steps = read("steps") if "steps" in spans else {}
        return Episode(
            split=split,
            actions=steps.get("actions"),
            states=steps.get("states"),
            rewards=steps.get("rewards"),
            frames=(lambda: Frames(**read("frames"))) if "frames" in spans else None,
            videos=partial(read, "videos") if "videos" in spans else None,
            **{name: copy.deepcopy(column[row]) for name, column in index.columns.items()},
        )


class _Episodes(Sequence[Episode]):
    def __init__(self, load: Callable[[int], Episode], positions: range) -> None:
        self._load, self._positions = load, positions

    def __len__(self) -> int:
        return len(self._positions)

    @overload
    def __getitem__(self, which: int) -> Episode: ...
    @overload
    def __getitem__(self, which: slice) -> Sequence[Episode]: ...
    def __getitem__(self, which: int | slice) -> Episode | Sequence[Episode]:
        if isinstance(which, slice):
            return _Episodes(self._load, self._positions[which])
        return self._load(self._positions[which])
