"""One distinct stage of a plan."""

import copy
import json
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import reduce
from operator import getitem
from typing import Any

from hydrarig.engine.disk import Json
from hydrarig.engine.environment import real_path, reveal
from hydrarig.engine.params.typecheck import targets_in

_OF_ONE_LAUNCH = ("pinned", "accept", "is_new")


@dataclass(frozen=True, kw_only=True)
class Node:
    """One distinct stage. It holds all that a worker needs, as plain JSON values.

    Values from the environment are stand-ins here, so a node can be stored and shown.
    """

    name: str
    key: str
    target: str
    params: Json
    needs: dict[str, str]  # keys, by stage name
    files: dict[str, Json]  # by name: `path`, `digest`, and a `version` or when it was `digested`
    source: str  # names the frozen code in the store
    aliases: dict[str, str] = field(default_factory=dict)  # needed stages, by another input name
    resources: Json = field(default_factory=dict)
    typed_keys: list[list[Any]] = field(default_factory=list)  # in `params`, which has them as text
    untracked: list[str] = field(default_factory=list)
    # A Hydra app's job gets this beside its `params`: what Hydra makes up, which is in no key.
    unkeyed: Json = field(default_factory=dict)
    recipe: str = ""  # a digest of all that is in the key, but for the keys of `needs`
    via: list[str] = field(default_factory=list)  # earlier keys whose undeclared inputs changed
    force: str | None = None  # only a result with this mark will do
    accept: bool = False  # a result that differs only in code will do
    is_new: bool = False  # the store had no result when it was planned
    pinned: bool = False  # taken from the store by `use`, never computed

    @property
    def ref(self) -> str:
        return f"{self.name}/{self.key}"

    @property
    def label(self) -> str:
        return f"{self.name} {self.key[:8]}"

    @property
    def targets(self) -> list[str]:
        """The stage's function, and its components."""
        return [self.target, *self.unkeyed.get("roots", ()), *targets_in(self.params)]

    @property
    def parents(self) -> list[str]:
        return [] if self.pinned else [f"{name}/{key}" for name, key in self.needs.items()]

    def revealed(self) -> "Node":
        """With the environment's values, for computing only. Raises UserError."""
        files = {
            name: file | {"path": str(real_path(file["path"]))} for name, file in self.files.items()
        }
        # An app may set variables as it starts, so its job checks for itself.
        params = _with_typed_keys(reveal(self.params, lenient=bool(self.unkeyed)), self.typed_keys)
        if self.unkeyed:  # as text, so that nothing in it is taken for a seed or an input
            params = params | {"unkeyed": json.dumps(self.unkeyed)}
        return replace(self, target=reveal(self.target), params=params, files=files)

    def record(self) -> Json:
        """What a result's provenance keeps of it."""
        left_out = _OF_ONE_LAUNCH if self.unkeyed else (*_OF_ONE_LAUNCH, "unkeyed")
        return {name: value for name, value in vars(self).items() if name not in left_out}

    def is_met_by(self, record: Json | None) -> bool:
        return bool(record) and self.force in (None, record and record.get("force"))

    @classmethod
    def from_record(cls, record: Json, **changes: Any) -> "Node":
        """From a provenance record, or from `vars(node)`."""
        return cls(**{f.name: record[f.name] for f in fields(cls) if f.name in record} | changes)


def typed_keys_in(value: Any, place: tuple[Any, ...] = ()) -> Iterator[list[Any]]:
    """The place of each key that JSON would turn into text, ending with the key. Deepest first."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            is_typed = isinstance(value, dict) and not isinstance(key, str)
            yield from typed_keys_in(item, (*place, json.dumps(key) if is_typed else key))
            if is_typed:
                yield [*place, key]


def _with_typed_keys(params: Json, typed_keys: list[list[Any]]) -> Json:
    params = copy.deepcopy(params) if typed_keys else params
    for *place, key in typed_keys:
        mapping = reduce(getitem, place, params)
        items = [(key if name == json.dumps(key) else name, v) for name, v in mapping.items()]
        mapping.clear()
        mapping.update(items)
    return params
