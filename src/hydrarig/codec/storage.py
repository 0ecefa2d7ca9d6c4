"""A saved codec is `codec.json` and `codec.safetensors`, under one checksum."""

import hashlib
import json
from os import PathLike
from pathlib import Path
from typing import Any

import safetensors.numpy
from numpy.typing import NDArray

VERSION = 1
Folder = str | PathLike[str]


def _checksum(header: dict[str, Any], payload: bytes) -> str:
    return hashlib.sha256(json.dumps(header, sort_keys=True).encode() + payload).hexdigest()


def write(folder: Folder, header: dict[str, Any], arrays: dict[str, NDArray]) -> None:
    path = Path(folder)
    path.mkdir(parents=True, exist_ok=True)
    payload = safetensors.numpy.save(arrays)
    header = {"version": VERSION, **header}
    text = json.dumps({**header, "sha256": _checksum(header, payload)}, indent=1)
    (path / "codec.safetensors").write_bytes(payload)
    (path / "codec.json").write_text(text + "\n", encoding="utf-8")


def read(folder: Folder) -> tuple[dict[str, Any], dict[str, NDArray]]:
    path = Path(folder)
    for name in ("codec.json", "codec.safetensors"):
        if not (path / name).is_file():
            raise FileNotFoundError(f"{path} is not a saved codec: {name} is missing")
    try:
        header = json.loads((path / "codec.json").read_bytes())
        version, expected = header["version"], header.pop("sha256")
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path / 'codec.json'} is damaged: {error!r}") from error
    if version != VERSION:
        raise ValueError(f"{path} has codec format version {version}; this release reads {VERSION}")
    payload = (path / "codec.safetensors").read_bytes()
    # The kernels trust these tables, so nothing unverified may reach them.
    if _checksum(header, payload) != expected:
        raise ValueError(f"{path} is damaged: codec.safetensors and codec.json fail their checksum")
    return header, safetensors.numpy.load(payload)
