"""Files that C code may read unheard: those that parameters, literals or commands name."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydrarig.engine.keys.code import Code
from hydrarig.engine.keys.digests import LITTER

# In a package, these are code, prose, or read through Python if at all.
_NOT_DATA = frozenset(
    """
    .py .pyc .pyi .pyx .ipynb .typed .md .rst .txt .tex .pdf .svg .html .yaml .yml .toml .cfg .ini
    .json .jsonl .log .out .err .sh .lock .bak .orig .swp .tmp .nbi .nbc .c .cpp .h .cu .gif .mp4
    """.split()  # noqa: SIM905
)
_TEXTURES, _SCENES = (".png", ".jpg"), (".xml", ".urdf", ".mjcf", ".sdf")
_INCLUDED = re.compile(r"""(?:file|filename|meshdir|texturedir|assetdir)\s*=\s*["']([^"']+)""")
_EXPANDED = re.compile(r"\$\{?([A-Z][A-Z0-9_]+)")
_MOST_PACKAGE_FILES, _LONGEST_SCRIPT = 2000, 1 << 20


def named_files(params: Any, code: Code, store: Path) -> set[str]:
    texts = {os.path.expanduser(text) for text in _texts(params)}
    literals = code.reach.get("literals", {})
    own = {
        module: source
        for module in code.reach.get("guards", {})
        if module.partition(".")[0] != "hydrarig" and (source := code.sources.get(module))
    }
    texts.update(text for module in own for text in literals.get(module, ()))
    folders = {text for text in texts if text.strip("./") and os.path.isdir(text)}
    found = texts | {f"{folder}/{text}" for folder in folders for text in texts}
    for module, source in own.items():
        if source.path:
            found.update(f"{Path(source.path).parent}/{text}" for text in literals.get(module, ()))
        for folder in map(Path, source.folders or ()):
            if not store.is_relative_to(folder):
                found.update(_package_data(folder))
    # If source is run, Python says so.
    return _with_includes(path for path in found if not path.endswith(".py"))


def command_variables(words: list[str], files: Iterable[str]) -> set[str]:
    """Those that a shell would expand."""
    lines = [*words, *(line for path in files for line in _script_lines(Path(path)))]
    return {name for line in lines for name in _EXPANDED.findall(line)}


def command_files(folder: str, words: list[str]) -> set[str]:
    """The program, the files among its arguments, and those that a shell script names in turn."""
    found: set[str] = set()
    while words:
        word = words.pop()
        parts = [word, word.partition("=")[2]]
        with suppress(ValueError):
            parts += shlex.shlex(word, posix=True, punctuation_chars=True) if " " in word else []
        for part in filter(None, parts):
            path = os.path.join(folder, part)
            path = path if _is_file(path) or "\0" in part else shutil.which(part) or ""
            if path and path not in found and _is_file(path):
                found.add(path)
                words += _script_lines(Path(path))
    return found


def _script_lines(path: Path) -> list[str]:
    with suppress(OSError), path.open("rb") as file:
        first = file.readline(200)
        if path.suffix == ".sh" or re.match(rb"#!.*sh\b", first):
            lines = (first + file.read(_LONGEST_SCRIPT)).decode(errors="replace").splitlines()
            return [f"{line} " for line in lines]
    return []


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _package_data(folder: Path) -> list[str]:
    found: list[str] = []
    for top, folders, names in os.walk(folder):
        # Another package counts only if it is imported too.
        folders[:] = [
            name
            for name in folders
            if name[0] != "." and name not in LITTER and not Path(top, name, "__init__.py").exists()
        ]
        found += [
            f"{top}/{name}"
            for name in names
            if name[0] != "." and (suffix := Path(name).suffix.lower()) not in _NOT_DATA
            if suffix and suffix not in _TEXTURES and name[-1] != "~" and ".cpython-" not in name
        ]
        if len(found) > _MOST_PACKAGE_FILES:
            break
    return found


def _with_includes(paths: Iterable[str]) -> set[str]:
    """Those that are files, with the meshes and parts that a simulator's scene refers to."""
    found: set[str] = set()
    pending = list(paths)
    while pending:
        path = os.path.abspath(pending.pop())
        if path not in found and _is_file(path):
            found.add(path)
            if path.endswith(_SCENES):
                with suppress(OSError):
                    names = _INCLUDED.findall(Path(path).read_text(errors="replace"))
                    here = Path(path).parent
                    folders = [here, *filter(Path.is_dir, map(here.joinpath, names))]
                    pending += [str(folder / name) for folder in folders for name in names]
    return found


def _is_file(path: str) -> bool:
    return os.path.isfile(path)
