"""The shape of a manifest row, and the frames and conversation that it names."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any

from PIL import Image

from hydrarig.packs.images import open_image
from hydrarig.packs.problems import SPLITS, PackError
from hydrarig.packs.seal import is_digest
from hydrarig.packs.strict_json import parse_json

SCHEMA = "tancho-observation-program-sft-pack-1.0"
SPLIT_COUNTS = dict(zip(SPLITS, ("training_samples", "validation_samples", "test_samples")))
VALUE_COUNTS = {"role": "role_counts", "mission_profile": "profile_counts"}

Row = Mapping[str, Any]


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and value != ""


_TEXT = (_is_text, "a non-empty string")
_FIELDS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "sample_id": _TEXT,
    "split": (lambda v: v in SPLITS, f"one of {', '.join(SPLITS)}"),
    "role": _TEXT,
    "mission_profile": _TEXT,
    "source_media_sha256": (is_digest, "a lowercase SHA-256 digest"),
    "prompt": (lambda v: isinstance(v, str), "a string"),
    "target": (_is_text, "a string containing JSON"),
    "conversation": (_is_text, "a path"),
    "frames": (
        lambda v: isinstance(v, list) and v != [] and all(map(_is_text, v)),
        "a list of at least one path",
    ),
    "frames_sha256": (
        lambda v: isinstance(v, dict) and all(map(is_digest, v.values())),
        "an object of evidence ids and SHA-256 digests",
    ),
    "leakage_group_id": _TEXT,
    "leakage_dimensions": (
        lambda v: isinstance(v, dict) and all(isinstance(part, str) for part in v.values()),
        "an object of strings",
    ),
    "provenance": (lambda v: isinstance(v, dict), "an object"),
}


def shape_faults(row: Any) -> list[str]:
    """Why a row cannot be read at all. Unknown fields are allowed."""
    if not isinstance(row, dict):
        return ["must be an object"]
    faults = [
        f"{name} must be {expected}" if name in row else f"lacks {name}"
        for name, (fits, expected) in _FIELDS.items()
        if not fits(row.get(name))
    ]
    if _is_text(row.get("target")):
        try:
            parse_json(row["target"])
        except PackError as error:
            faults.append(f"target {error}")
    return faults


def pairing_faults(row: Row, files: Mapping[str, Any]) -> Iterator[str]:
    """Frames and evidence ids pair by position, an order that the manifest's digest ignores."""
    paths, digests = row["frames"], row["frames_sha256"]
    if len(paths) != len(digests):
        yield f"has {len(paths)} frames but {len(digests)} entries in frames_sha256"
        return
    for path, (evidence, digest) in zip(paths, digests.items()):
        stem = PurePosixPath(path).stem
        # Equal frames have equal digests, so only their names can show that ids were swapped.
        if files.get(path, digest) != digest or (stem != evidence and stem in digests):
            yield (
                f"frames_sha256 pairs {evidence!r} with {path}, which is not that frame; "
                "they pair by position, so a manifest's keys must not be sorted"
            )


def decode_frame(data: bytes) -> Image.Image:
    image = open_image(data)
    if image.format != "PNG" or image.mode != "RGB":
        raise PackError(f"must be an RGB PNG, not {image.mode} {image.format}")
    if getattr(image, "n_frames", 1) != 1:
        raise PackError("must be a single image, not an animation")
    return image.copy()


def turns(row: Row) -> list[dict[str, Any]]:
    """The one conversation that a row can have."""
    video = {"type": "video", "video": "video_0"}
    return [
        {"role": "user", "content": [video, {"type": "text", "text": row["prompt"]}]},
        {"role": "assistant", "content": [{"type": "text", "text": row["target"]}]},
    ]


def conversation_faults(row: Row, conversation: Any) -> list[str]:
    found = conversation.get("conversations") if isinstance(conversation, dict) else None
    if not isinstance(found, list) or len(found) != 2:
        return ["`conversations` must hold exactly a user turn and an assistant turn"]
    faults = (
        "the first turn must be the user's, with video_0 and then the row's prompt",
        "the second turn must be the assistant's, with only the row's target",
    )
    return [fault for fault, turn, wanted in zip(faults, found, turns(row)) if turn != wanted]
