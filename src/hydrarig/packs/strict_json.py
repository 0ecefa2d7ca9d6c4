"""Parsing JSON that other people wrote, within limits."""

import json
from collections import Counter
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from hydrarig.packs.problems import PackError

MAX_JSON_BYTES = 256 << 20
MAX_JSON_DEPTH = 64
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def parse_json(data: bytes | str, *, strict: bool = True) -> Any:
    """Parse JSON, refusing runaway nesting and, if `strict`, repeated keys and infinities."""
    try:
        raw = data.encode() if isinstance(data, str) else data
        if raw.count(b"[") + raw.count(b"{") > MAX_JSON_DEPTH and _nesting(raw) > MAX_JSON_DEPTH:
            raise PackError(f"is nested more than {MAX_JSON_DEPTH} levels deep")
        if not strict:
            return json.loads(raw.decode())
        return json.loads(
            raw.decode(), object_pairs_hook=_unique, parse_constant=_not_finite, parse_float=_finite
        )
    except PackError:
        raise
    except ValueError as error:
        raise PackError(f"is not valid JSON: {error}") from error


def read_json(path: Path, *, strict: bool = True) -> Any:
    """`parse_json` of a file. Messages continue a sentence that starts with the file's name."""
    if path.is_symlink() or not path.is_file():
        raise PackError("is missing, or is not an ordinary file")
    if path.stat().st_size > MAX_JSON_BYTES:
        raise PackError(f"is larger than the limit of {MAX_JSON_BYTES >> 20} MiB")
    return parse_json(path.read_bytes(), strict=strict)


def _nesting(raw: bytes) -> int:
    unescaped = raw.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in raw else raw
    marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), np.uint8)
    quotes = marks == ord('"')
    brackets = marks[~(np.logical_xor.accumulate(quotes) | quotes)]
    steps = (brackets & 2).view(np.int8) - 1  # that bit is set in [ and {, clear in ] and }
    return int(steps.cumsum(dtype=np.int32).max(initial=0))


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise PackError(f"repeats the key {key!r}")
    return mapping


def _not_finite(text: str) -> NoReturn:
    raise PackError(f"holds {text}, which is not a finite number")


def _finite(text: str) -> float:
    number = float(text)
    return number if number - number == 0 else _not_finite(text)
