"""A composed config as JSON and back, with its interpolations, schemas and flags."""

import sys
from contextlib import suppress
from enum import Enum
from functools import cache
from pathlib import Path, PurePath
from types import UnionType
from typing import Any, Union, get_args, get_origin

import omegaconf
from omegaconf import AnyNode, Container, DictConfig, ListConfig, Node

from hydrarig.engine.errors import UserError
from hydrarig.engine.params.build import locate

_TYPES = ("ref_type", "object_type", "key_type", "element_type")


def freeze(node: Node) -> Any:
    """A plain untyped value stands for itself. Any other node is its class, content and traits."""
    content, metadata = node._value(), node._metadata
    if type(node) is AnyNode and type(content) in (str, int, float, bool, type(None)):
        return content
    traits = {
        name: _name_of(kind) for name in _TYPES if (kind := getattr(metadata, name, Any)) is not Any
    }
    if isinstance(content, dict):
        content = {"items": [[_scalar(key), freeze(item)] for key, item in content.items()]}
    elif isinstance(content, list):
        content = list(map(freeze, content))
    elif isinstance(content, Node):  # of a union
        content = {"node": freeze(content)}
    else:
        content = _scalar(content)
    return [type(node).__name__, content, metadata.optional, dict(metadata.flags or {}), traits]


def thaw(frozen: Any, key: Any = None, parent: Any = None) -> Any:
    """The classes of its schemas must be importable."""
    if not isinstance(frozen, list):
        frozen = ["AnyNode", frozen, True, {}, {}]
    name, content, optional, flags, traits = frozen
    types = {trait: _named(kind) for trait, kind in traits.items()}
    node = _blank(name, types.get("ref_type", Any))
    vars(node._metadata).update(types, key=key, optional=optional, flags=dict(flags))
    if isinstance(content, list):
        content = [thaw(item, number, node) for number, item in enumerate(content)]
    elif isinstance(content, dict) and "items" in content:
        items = ((_from_scalar(label), item) for label, item in content["items"])
        content = {label: thaw(item, label, node) for label, item in items}
    elif isinstance(content, dict) and "node" in content:
        content = thaw(content["node"], key, node)
    else:
        content = _from_scalar(content)
    holds_nodes = isinstance(node, Container | omegaconf.UnionNode)
    vars(node).update({"_content" if holds_nodes else "_val": content, "_parent": parent})
    return node


def _blank(name: str, hint: Any) -> Any:
    if name in ("DictConfig", "ListConfig"):
        return DictConfig({}) if name == "DictConfig" else ListConfig([])
    if name == "UnionNode":
        return omegaconf.UnionNode("???", hint)
    if name == "EnumNode" and hint is not Any:
        return omegaconf.EnumNode(hint)
    return AnyNode() if name == "EnumNode" else getattr(omegaconf.nodes, name)()


def _scalar(value: Any) -> Any:
    if isinstance(value, Enum):
        return {"enum": _name_of(type(value)), "name": value.name}
    if isinstance(value, PurePath):
        return {"path": str(value)}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if not isinstance(value, str | int | float | None):
        raise UserError(f"a job's config cannot hold a {type(value).__name__}; use a _target_")
    return value


def _from_scalar(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if "enum" in value:
        return value["name"] if (kind := _named(value["enum"])) is Any else kind[value["name"]]
    return Path(value["path"]) if "path" in value else bytes.fromhex(value["bytes"])


def _name_of(kind: Any) -> Any:
    if origin := get_origin(kind):
        outer = "Union" if origin in (Union, UnionType) else _name_of(origin)
        return [outer, *map(_name_of, get_args(kind))]
    if kind is None or kind is ... or kind is type(None):
        return repr(kind)
    return f"{kind.__module__}.{kind.__qualname__}"


def _named(name: Any) -> Any:
    if isinstance(name, str):
        return _class(name)
    outer, *inner = name
    generic: Any = Union if outer == "Union" else _class(outer)
    return generic[tuple(map(_named, inner))] if inner else generic


@cache
def _class(name: str) -> Any:
    for special in (None, ..., type(None)):
        if name == repr(special):
            return special
    with suppress(ImportError, AttributeError):
        return locate(name)
    # One that a function defines has no name to import it by, but the app has made it again.
    pending: list[type] = [object]
    for kind in pending:
        if f"{kind.__module__}.{kind.__qualname__}" == name:
            return kind
        pending += type.__subclasses__(kind)
    print(f"the schema {name} is not defined here, so its node has no type", file=sys.stderr)
    return Any
