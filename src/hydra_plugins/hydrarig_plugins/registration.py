"""The sweepers and launchers of the `hydrarig` command.

Hydra instantiates only plugin classes that are defined under `hydra_plugins`, and every Hydra app
imports all that lies there. So each class is made when it is first asked for.
"""

from functools import cache
from importlib import import_module

_MODULES = {
    "GridSweeper": "grid",
    "OptunaSweeper": "search.sweeper",
    "LocalLauncher": "local",
    "SlurmLauncher": "slurm.launcher",
}


@cache
def __getattr__(name: str) -> type:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    base = getattr(import_module(f"hydrarig.launch.{_MODULES[name]}"), name)
    return type(name, (base,), {"__module__": __name__})
