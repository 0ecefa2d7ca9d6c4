"""Which ingredients of a key differ between two results of a stage."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from hydrarig.engine.disk import Json, canonical
from hydrarig.engine.keys.code import ABSENT
from hydrarig.engine.store.runs import flatten_settings

_OBSERVED = {"code": "module", "docstrings": "docstring", "data": "file", "presence": "file"}
_OBSERVED |= {"files": "folder", "listing": "folder"}
_HOW = {"data": "read", "files": "read", "listing": "listed", "presence": "looked for"}


class Change(NamedTuple):
    kind: str  # target, setting, file, folder, variable, input, module or library
    name: str
    before: Any
    after: Any

    def __str__(self) -> str:
        if self.kind in ("target", "setting", "library"):
            before, after = (v if self.kind == "library" else canonical(v) for v in self[2:])
            return f"{self.kind} {self.name}: {before} -> {after}"
        was, is_now = (value not in (None, ABSENT) for value in self[2:])
        verb = "changed" if was == is_now else "is new" if is_now else "is gone"
        return f"{self.kind} {self.name} {verb}"


def _ingredients(record: Json) -> Iterator[tuple[tuple[str, str], Any]]:
    yield ("target", "_target_"), record["target"]
    yield from ((("setting", name), value) for name, value in flatten_settings(record["params"]))
    for name, file in record["files"].items():
        yield ("file", name), [file["digest"], *file.get("empty", ())]
    for kind, field in (("input", "needs"), ("module", "modules"), ("library", "libraries")):
        yield from (((kind, name), value) for name, value in record[field].items())
    for dependency, value in record["unforeseen"].items():
        kind, _, name = dependency.partition(":")
        shown = name.strip(":*").replace(":", ".") if kind in ("code", "docstrings") else name
        yield (_OBSERVED.get(kind, kind), f"{shown} ({_HOW.get(kind, 'used')} at run time)"), value


def features(record: Json) -> frozenset[tuple[tuple[str, str], str]]:
    """The ingredients as a set, for finding the nearest of many records quickly."""
    return frozenset((name, repr(value)) for name, value in _ingredients(record))


def changes(before: Json, after: Json) -> list[Change]:
    """Both are provenance records, or have the same fields."""
    old, new = dict(_ingredients(before)), dict(_ingredients(after))
    pairs = ((name, old.get(name), new.get(name)) for name in old | new)
    return [Change(*name, a, b) for name, a, b in pairs if a != b or type(a) is not type(b)]
