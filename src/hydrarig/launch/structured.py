"""Configs with a schema from Hydra's ConfigStore, as the plain trees that a launch works on."""

from collections.abc import Iterator
from enum import Enum
from functools import reduce
from operator import getitem
from pathlib import PurePath
from typing import Any

from omegaconf import AnyNode, Container, DictConfig, EnumNode, OmegaConf, PathNode, ValueNode
from omegaconf.errors import ValidationError

from hydrarig.engine.disk import Json
from hydrarig.engine.environment import is_concealed, reveal
from hydrarig.engine.errors import SettingError
from hydrarig.engine.plan.planner import Unresolved
from hydrarig.launch.concealment import CONVERT
from hydrarig.launch.resolve import Place, resolve


def plain(value: Any, place: Place = ()) -> Any:
    """Unresolved. An Enum becomes its name, and a Path text; a stage's annotation undoes that."""
    if isinstance(value, Container):
        value = OmegaConf.to_container(value, enum_to_str=True)
    if isinstance(value, dict):
        return {name: plain(item, (*place, name)) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, (*place, number)) for number, item in enumerate(value)]
    if isinstance(value, bytes):
        raise SettingError(tuple(map(str, place)), "is bytes, which a record cannot hold; use text")
    if isinstance(value, Enum):
        return value.name
    return str(value) if isinstance(value, PurePath) else value


def validated(config: DictConfig) -> Json:
    """OmegaConf checks and converts an interpolation in a typed field only when it is read."""
    tree = plain(config)
    resolved = None
    for place, node in _typed_interpolations(config, ()):
        resolved = resolved or resolve(tree)
        if isinstance(value := reduce(getitem, place, resolved), Unresolved):
            continue
        if is_concealed(real := reveal(value, lenient=True)):  # its variable is not set
            continue
        try:
            converted = plain(node.validate_and_convert(real), place)
        except ValidationError:
            kind = getattr(kind := node._metadata.ref_type, "__name__", kind)
            problem = f"must be of type {kind}, which {node._value()} is not"
            raise SettingError(tuple(map(str, place)), problem) from None
        if type(converted) is type(real) and converted == real:
            continue
        if is_concealed(value):  # it must stay a stand-in
            if isinstance(node, EnumNode | PathNode):
                continue
            converted = f"${{{CONVERT}:{type(node).__name__},{node._value()}}}"
        reduce(getitem, place[:-1], tree)[place[-1]] = converted
        resolved = None
    return tree


def _typed_interpolations(node: Any, place: Place) -> Iterator[tuple[Place, ValueNode]]:
    if node._is_interpolation():
        if isinstance(node, ValueNode) and not isinstance(node, AnyNode):
            yield place, node
    elif isinstance(node, Container) and not (node._is_missing() or node._is_none()):
        content: Any = node._value()
        for name, child in content.items() if isinstance(content, dict) else enumerate(content):
            yield from _typed_interpolations(child, (*place, plain(name)))
