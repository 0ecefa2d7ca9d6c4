"""Writing an episode pack, one episode at a time, in bounded memory."""

import hashlib
import json
import shutil
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from hydrarig.packs import shards
from hydrarig.packs.episode import Episode
from hydrarig.packs.problems import SPLITS, PackError
from hydrarig.packs.seal import MANIFEST, seal
from hydrarig.packs.shards import COLUMNS, Array, dtype_name

SHARD_BYTES = 16 << 20
SHARD_EPISODES = 8192


def _plain(item: Any) -> Any:
    if isinstance(item, np.ndarray | np.generic):
        return item.tolist()
    raise TypeError(f"a {type(item).__name__} cannot be stored as JSON")


_to_json = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), allow_nan=False, default=_plain
).encode


@dataclass
class _Pending:
    """The episodes of a shard that is not yet full."""

    rows: list[tuple[str, ...]] = field(default_factory=list)  # JSON text, in COLUMNS' order
    lengths: list[dict[str, int]] = field(default_factory=list)
    pieces: dict[str, list[Array]] = field(default_factory=dict)
    size: int = 0


class PackWriter:
    """Adds episodes to an empty folder, then seals it. The same episodes give the same bytes.

    `provenance` says where the labels came from; `training_allowed: false` in it is enforced.
    """

    def __init__(
        self,
        folder: Path | str,
        *,
        fps: float,
        meta: Mapping[str, Any] | None = None,
        provenance: Mapping[str, Any] | None = None,
    ) -> None:
        if not 0 < fps < float("inf"):
            raise PackError(f"fps must be a positive number, got {fps}")
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        if any(self.folder.iterdir()):
            raise PackError(f"{self.folder} is not empty")
        self.fps = float(fps)
        self.meta = dict(meta or {})  # may be added to until sealing
        self.provenance = dict(provenance or {})
        self._pending: dict[str, _Pending] = {split: _Pending() for split in SPLITS}
        self._shards: dict[str, list[int]] = {split: [] for split in SPLITS}
        self._arrays: dict[str, dict[str, Any]] = {}
        self._digests: dict[str, str] = {}
        self._splits: dict[str, str] = {}  # episode id -> split
        self._owners: dict[str, str] = {}  # what must stay in one split -> the first id to use it

    def add(self, episode: Episode, *, follow_duplicate: bool = False) -> str:
        """Store `episode` and return its split.

        A copy of an episode in another split is refused, or with `follow_duplicate` joins it.
        """
        name, split, group = str(episode.id), episode.split, str(episode.group)
        if split not in SPLITS:
            raise PackError(f"episode {name}: split must be one of {SPLITS}, got {split!r}")
        if name in self._splits:
            raise PackError(f"episode {name} appears twice")
        arrays = episode.arrays()
        layout = {
            n: {"dtype": dtype_name(a.dtype), "shape": list(a.shape[1:])} for n, a in arrays.items()
        }
        for array, kind in layout.items():
            if kind != (usual := self._arrays.get(array, kind)):
                raise PackError(f"episode {name}: each row of {array} is {kind}, not {usual}")
        dimensions = {str(key): str(value) for key, value in episode.dimensions.items()}
        content = f"content {shards.content_digest(arrays.items()).hex()[:32]}"
        twin = self._owners.get(content)
        if follow_duplicate and twin is not None and self._splits[twin] != split:
            split, group = self._splits[twin], f"copies of {twin}"
        claims = [
            f"group {group!r}",
            *(f"dimension {pair}" for pair in dimensions.items()),
            content,
        ]
        for claim in claims:
            if claim in self._owners and self._splits[owner := self._owners[claim]] != split:
                shared = "all of its content" if claim is content else claim
                raise PackError(
                    f"episode {name} of {split} shares {shared} "
                    f"with episode {owner} of {self._splits[owner]}"
                )
        row = tuple(map(_to_json, (name, group, dimensions, episode.info)))

        self._splits[name] = split
        self._arrays |= layout
        for claim in claims:
            self._owners.setdefault(claim, name)
        pending = self._pending[split]
        pending.rows.append(row)
        pending.lengths.append({array: len(value) for array, value in arrays.items()})
        pending.size += sum(map(len, row))
        for array, value in arrays.items():
            pending.pieces.setdefault(array, []).append(value)
            pending.size += value.nbytes
        if pending.size >= SHARD_BYTES or len(pending.rows) >= SHARD_EPISODES:
            self._flush(split)
        return split

    def _flush(self, split: str) -> None:
        pending, self._pending[split] = self._pending[split], _Pending()
        shard = shards.shard_name(split, len(self._shards[split]))
        (self.folder / split).mkdir(exist_ok=True)
        files: dict[str, dict[str, list[Array]]] = defaultdict(dict)
        for array, pieces in pending.pieces.items():
            files[shards.tensor_file(shard, array)][array] = pieces
        for name, tensors in files.items():
            self._digests[name] = shards.write_tensors(self.folder / name, tensors)
            (self.folder / name).chmod(0o444)  # so that checkpoints link it, rather than copy it
        lengths = {n: [row.get(n, 0) for row in pending.lengths] for n in pending.pieces}
        columns = dict(zip(COLUMNS, zip(*pending.rows)))
        implied = shards.implied_columns(columns["id"], "{}")
        lines = [
            f'"{name}":[{",".join(cells)}]'
            for name, cells in columns.items()
            if list(cells) != implied.get(name)
        ]
        index = ("{" + ",\n".join([*lines, f'"lengths":{_to_json(lengths)}']) + "}\n").encode()
        (self.folder / f"{shard}.json").write_bytes(index)
        self._digests[f"{shard}.json"] = hashlib.sha256(index).hexdigest()
        self._shards[split].append(len(pending.rows))

    def seal(self) -> str:
        """Write what is pending and the manifest. Returns the pack's digest."""
        if not self._splits:
            raise PackError("there are no episodes to store")
        for split in SPLITS:
            if self._pending[split].rows:
                self._flush(split)
        fields = {
            "schema_version": shards.SCHEMA,
            "fps": self.fps,
            "meta": self.meta,
            "provenance": self.provenance,
            "arrays": self._arrays,
            "shards": self._shards,
        }
        digest = seal(self.folder, json.loads(_to_json(fields)), self._digests)
        for name in self._digests:
            shutil.copymode(self.folder / MANIFEST, self.folder / name)
        return digest

    def state_dict(self) -> dict[str, Any]:
        """All but the finished shards, which stay in the folder and never change."""
        held = {s: [p.rows, p.lengths, p.size] for s, p in self._pending.items()}
        books = [self._shards, self._arrays, self._digests, self._splits, self._owners]
        return {
            "books": _to_json([self.meta, held, *books]).encode(),
            "pieces": [
                [split, array, np.concatenate(pieces)]
                for split, pending in self._pending.items()
                for array, pieces in pending.pieces.items()
            ],
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.meta, held, *books = json.loads(state["books"])
        self._shards, self._arrays, self._digests, self._splits, self._owners = books
        for split, (rows, lengths, size) in held.items():
            self._pending[split] = _Pending([tuple(row) for row in rows], lengths, {}, size)
        for split, array, joined in state["pieces"]:
            self._pending[split].pieces[array] = [np.array(joined, order="C")]
