"""Reading a verified program pack, a sample at a time."""

import copy
import hashlib
from pathlib import Path
from typing import Any

from hydrarig.packs.problems import PackError, check_access, refuse
from hydrarig.packs.program.checks import check_program
from hydrarig.packs.program.rows import SCHEMA, decode_frame, turns
from hydrarig.packs.seal import SELF_DIGEST, read_manifest

FPS = 0.5


class ProgramDataset:
    """One split, in manifest order. The whole pack is verified first, and each file on access.

    `rows` and `fields` (the rest of the manifest) keep whatever unknown keys the pack has.
    """

    def __init__(
        self,
        root: Path | str,
        split: str,
        purpose: str = "training",
        *,
        expected_digest: str | None = None,
        strict: bool = False,
    ) -> None:
        check_access(split, purpose)
        self.root = Path(root).resolve()
        self.purpose = purpose
        manifest, problems = read_manifest(self.root, expected_digest)
        if manifest is None:
            raise PackError(f"{root} is not a program pack: {problems[0]}")
        if (version := manifest.get("schema_version")) != SCHEMA:
            raise PackError(f"{root} is not a program pack: its schema_version is {version!r}")
        refuse(problems)
        problems, self.counts = check_program(self.root, manifest, purpose, strict=strict)
        refuse(problems)
        self.digest: str = manifest.pop(SELF_DIGEST)
        self._files: dict[str, str] = manifest.pop("files")
        self._samples: list[dict[str, Any]] = manifest.pop("samples")
        self.fields = manifest
        self.rows = self._rows_of(split)

    def with_split(self, split: str) -> "ProgramDataset":
        """Another split of the same pack, without verifying it again."""
        other = copy.copy(self)
        other.rows = self._rows_of(split)
        return other

    def _rows_of(self, split: str) -> list[dict[str, Any]]:
        check_access(split, self.purpose)
        return [row for row in self._samples if row["split"] == split]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        row = self.rows[index]
        self._read(row["conversation"])  # unchanged, so it still holds `turns(row)`
        images = [decode_frame(self._read(name)) for name in row["frames"]]
        texts = turns(row)
        texts[0]["content"][0] |= {"video": images, "fps": FPS}
        frames = [
            {
                "id": evidence,
                "sha256": digest,
                "rgb_sha256": hashlib.sha256(image.tobytes()).hexdigest(),
                "size": list(image.size),
            }
            for (evidence, digest), image in zip(row["frames_sha256"].items(), images)
        ]
        return {
            "texts": texts,
            "media": {},
            "__key__": row["sample_id"],
            "tancho_role": row["role"],
            "tancho_profile": row["mission_profile"],
            "canonical_frames": {
                "fps": FPS,
                "resize_before_processor": False,
                "video_decode": False,
                "frames": frames,
            },
        }

    def _read(self, name: str) -> bytes:
        try:
            data = (self.root / name).read_bytes()
        except OSError as error:
            raise PackError(f"{name}: cannot be read: {error.strerror}") from error
        if hashlib.sha256(data).hexdigest() != self._files[name]:
            raise PackError(f"{name}: has changed since the pack was verified")
        return data
