"""A trained carrier on disk: its weights, and a card with all else that running it needs."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from hydrarig.carrier.base import Carrier

VERSION = 1
CARD, WEIGHTS = "carrier.json", "carrier.safetensors"
NO_FRAMES = "no_frames.txt"  # left instead of them when there was nothing to train on


@dataclass(frozen=True, kw_only=True)
class Card:
    model: dict[str, Any]
    steps: int  # over all phases so far
    bounds: list[list[float]] | None
    warmup: int
    trajectory: list[str]  # the stream's modes when deployed
    warm_start: str | None  # SHA-256 of the weights that training started from


def save_weights(carrier: Carrier, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(carrier.state_dict(), path, metadata={"version": str(VERSION)})


def save(carrier: Carrier, card: Card, folder: Path) -> None:
    save_weights(carrier, folder / WEIGHTS)
    text = json.dumps({"version": VERSION, **asdict(card)}, indent=2)
    (folder / CARD).write_text(text + "\n")


def restore(carrier: Carrier, folder: Path) -> Card:
    """Load a saved carrier's weights into one with the same config."""
    try:
        fields = json.loads((folder / CARD).read_bytes())
        if (version := fields.pop("version")) != VERSION:
            raise ValueError(f"it has version {version}, and this release reads {VERSION}")
        card, weights = Card(**fields), load_file(folder / WEIGHTS)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, SafetensorError) as error:
        raise ValueError(f"{folder} is not the result of a carrier stage: {error}") from error
    for key, value in json.loads(json.dumps(carrier.config())).items():
        if (trained := card.model.get(key)) != value:
            raise ValueError(
                f"{folder} was trained with {key}={trained}, but this model has {value}"
            )
    carrier.load_state_dict(weights)
    return card


def digest(folder: Path) -> str:
    return hashlib.sha256((folder / WEIGHTS).read_bytes()).hexdigest()
