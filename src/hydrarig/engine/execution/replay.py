"""Gives a reproduced stage the Python files that it once loaded by path, as they were then."""

import atexit
import builtins
import io
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from hydrarig.engine.disk import remove_tree
from hydrarig.engine.errors import UserError
from hydrarig.engine.keys.code import read_source
from hydrarig.engine.keys.reach import Source


def replay_files(sources: dict[str, Source]) -> list[str]:
    """Reads of these files go to copies from now on. Returns the copies' paths."""
    texts = {
        os.path.abspath(place): source.text  # noqa: PTH100 (links stay as they were written)
        for name, source in sources.items()
        if name.startswith("file:") and source.path and source.text is not None
        for place in (source.path, name.removeprefix("file:"))
        if not _still_reads(Path(place), source.text)
    }
    if not texts:
        return []
    folder = Path(tempfile.mkdtemp(prefix="hydrarig-"))
    atexit.register(remove_tree, folder)
    copies = {path: str(folder / f"{number}.py") for number, path in enumerate(texts)}
    for path, copy in copies.items():
        Path(copy).write_text(texts[path], encoding="utf-8")

    def redirected(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*arguments: Any, **options: Any) -> Any:
            if arguments and isinstance(path := arguments[0], str | os.PathLike):
                copy = copies.get(os.path.abspath(path))  # noqa: PTH100
                arguments = (copy or path, *arguments[1:])
            return function(*arguments, **options)

        return call

    for module, name in ((builtins, "open"), (io, "open"), (io, "open_code"), (os, "stat")):
        setattr(module, name, redirected(getattr(module, name)))
    get_code = SourceFileLoader.get_code

    def code_of(loader: SourceFileLoader, name: str) -> Any:
        text = texts.get(os.path.abspath(loader.path))  # noqa: PTH100
        return get_code(loader, name) if text is None else loader.source_to_code(text, loader.path)

    SourceFileLoader.get_code = code_of  # type: ignore[method-assign, assignment]
    return list(copies.values())


def _still_reads(path: Path, text: str) -> bool:
    with suppress(UserError):
        return read_source(path).text == text
    return False
