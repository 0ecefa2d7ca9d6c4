"""What a task function returns: as metrics, and as the value that a sweeper gets."""

import sys
from collections.abc import Mapping
from typing import Any

from omegaconf import ListConfig

from hydrarig.engine.disk import Json


def storable(value: Any) -> Any:
    """As JSON. A mapping or a tuple is marked, so that `restored` can tell it from a list."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {"items": [[storable(name), storable(item)] for name, item in value.items()]}
    if isinstance(value, list | tuple | ListConfig):
        items = list(map(storable, value))
        return {"tuple": items} if isinstance(value, tuple) else items
    if isinstance(value, str | int | float | None):
        return value
    print(f"a returned {type(value).__name__} cannot be stored, and becomes None", file=sys.stderr)
    return None


def restored(stored: Any) -> Any:
    if isinstance(stored, dict) and "tuple" in stored:
        return tuple(map(restored, stored["tuple"]))
    if isinstance(stored, dict):
        return {restored(name): restored(item) for name, item in stored["items"]}
    return list(map(restored, stored)) if isinstance(stored, list) else stored


def metrics_in(value: Any) -> Json:
    if isinstance(value, list | tuple):  # several objectives
        value = {"value": dict(enumerate(value))}
    if not isinstance(value, dict):
        return {} if value is None else {"value": value}
    return {
        str(name): metrics_in(item) if isinstance(item, dict) else item
        for name, item in value.items()
        if not isinstance(item, list | tuple)
    }
