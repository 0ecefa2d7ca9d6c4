"""Which ingredients of a key differ between two results of a stage."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from hydrarig.engine.disk import Json, canonical
from hydrarig.engine.store.runs import flatten_settings


class Change(NamedTuple):
    kind: str  # target, setting, file, input, module or library
    name: str
    before: Any
    after: Any

    def __str__(self) -> str:
        if self.kind in ("target", "setting", "library"):
            before, after = (v if self.kind == "library" else canonical(v) for v in self[2:])
            return f"{self.kind} {self.name}: {before} -> {after}"
        verb = "is new" if self.before is None else "is gone" if self.after is None else "changed"
        return f"{self.kind} {self.name} {verb}"


def _ingredients(record: Json) -> Iterator[tuple[tuple[str, str], Any]]:
    yield ("target", "_target_"), record["target"]
    yield from ((("setting", name), value) for name, value in flatten_settings(record["params"]))
    yield from ((("file", name), file["digest"]) for name, file in record["files"].items())
    for kind, field in (("input", "needs"), ("module", "modules"), ("library", "libraries")):
        yield from (((kind, name), value) for name, value in record[field].items())
    for dependency, value in record["unforeseen"].items():
        kind, _, name = dependency.partition(":")
        yield ("library" if kind == "library" else "module", f"{name} (loaded at run time)"), value


def features(record: Json) -> frozenset[tuple[tuple[str, str], str]]:
    """The ingredients as a set, for finding the nearest of many records quickly."""
    return frozenset((name, repr(value)) for name, value in _ingredients(record))


def changes(before: Json, after: Json) -> list[Change]:
    """Both are provenance records, or have the same fields."""
    old, new = dict(_ingredients(before)), dict(_ingredients(after))
    pairs = ((name, old.get(name), new.get(name)) for name in old | new)
    return [Change(*name, a, b) for name, a, b in pairs if a != b or type(a) is not type(b)]
