"""Keeps values from the environment out of free text, such as messages and logs."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, quote_plus

# Shorter values, such as 1 or cuda, occur in any text by chance. A mask would only point them out.
_SHORTEST_SECRET, _SHORTEST_TEXT, _SHORTEST_NUMBER = 4, 6, 8
_NUMBER = re.compile(r"[\d.e+-]+")

masks: dict[str, str] = {}
"""What stands for each spelling of each value that this process has read."""


def hide(name: str, value: Any, *, secret: bool) -> None:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            hide(name, item, secret=secret)
        return
    whole = str(value)
    for text in {whole, whole.strip().rstrip("/"), *map(str.strip, whole.splitlines())}:
        shortest = _SHORTEST_NUMBER if _NUMBER.fullmatch(text) else _SHORTEST_TEXT
        if len(text) >= (_SHORTEST_SECRET if secret else shortest):
            raw = text.encode(errors="surrogateescape")
            escaped = repr(text)[1:-1], repr(raw)[2:-1], json.dumps(text)[1:-1]
            for spelling in (text, *escaped, quote(raw), quote(raw, ""), quote_plus(raw)):
                masks.setdefault(spelling, f"${{{name}}}")


def mask(value: Any, using: Mapping[str, str] = masks) -> Any:
    """Text, or the text inside a JSON value, with `${NAME}` in place of each variable's value."""
    if not using:
        return value
    if isinstance(value, dict):
        return {mask(name, using): mask(item, using) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [mask(item, using) for item in value]
    if not isinstance(value, str):
        return value
    # A mask matches too, so that masking twice does no harm.
    spellings = sorted({*using, *using.values()}, key=len, reverse=True)
    return re.sub("|".join(map(re.escape, spellings)), lambda m: using.get(m[0], m[0]), value)
