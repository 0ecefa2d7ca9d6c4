"""A Hydra experiment launcher for embodied learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hydrarig.api import run
    from hydrarig.engine.execution.context import Context
    from hydrarig.engine.store.runs import Run, open_run, open_runs

__all__ = ["Context", "Run", "open_run", "open_runs", "run"]


def __getattr__(name: str) -> Any:
    # Lazy, so that the codec and the carriers import without the engine.
    if name not in __all__:
        raise AttributeError(f"module 'hydrarig' has no attribute {name!r}")
    module = {"Context": "engine.execution.context", "run": "api"}.get(name, "engine.store.runs")
    return getattr(import_module(f"hydrarig.{module}"), name)
