"""Plain-text tables: quick at 10,000 rows, and paths in them are never wrapped or cut."""

import json
import os
from collections.abc import Iterable, Sequence
from typing import Any

from hydrarig.engine.masking import mask


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.5g}"
    if isinstance(value, str) and value.isprintable():
        return value
    return str(value) if type(value) is int else json.dumps(value)


def table(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> str:
    body = [[cell(value) for value in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*body)]
    body.insert(1, ["-" * min(width, 60) for width in widths])
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in body)


def near(path: str | os.PathLike[str]) -> str:
    """Relative, if the path lies below the working directory. A variable's value is masked."""
    here = mask(os.getcwd()).rstrip("/") + "/"  # noqa: PTH109
    return mask(os.fspath(path)).removeprefix(here)
