"""The script that a launch was started from, and how a worker runs it again."""

import sys
import traceback
from dataclasses import dataclass
from importlib.util import decode_source, module_from_spec
from pathlib import Path
from typing import Any

from hydrarig.engine.disk import Json
from hydrarig.engine.execution.frozen import FrozenCode
from hydrarig.engine.keys.reach import Source

MAIN = "__main__"
# Running one of these again would not lead back to the app.
_HOSTS = ("_pytest", "unittest", "IPython", "marimo", "pdb", "debugpy", "cProfile", "coverage")


@dataclass(frozen=True)
class Script:
    module: str  # `__main__`, or its dotted name under `python -m`
    source: Source
    arguments: list[str]  # as they were typed

    @classmethod
    def running(cls) -> "Script | None":
        """None if no file leads to this launch, as in a notebook or a test."""
        main = sys.modules[MAIN]
        callers = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None)]
        path = Path(getattr(main, "__file__", ""))
        is_hosted = any(name.partition(".")[0] in _HOSTS for name in callers)
        if is_hosted or not ({MAIN, "hydra.main"} <= {*callers} and path.is_file()):
            return None
        module = main.__spec__.name if main.__spec__ else MAIN
        source = Source(str(path.absolute()), decode_source(path.read_bytes()), None)
        return cls(module, source, _typed_arguments())

    @property
    def roots(self) -> list[str]:
        return [f"{self.module}:{MAIN}"]

    @property
    def command(self) -> list[str]:
        """Up to its arguments."""
        return ["python", *sys.orig_argv[1 : len(sys.orig_argv) - len(self.arguments)]]

    @property
    def own_arguments(self) -> list[str]:
        """Those that the script has taken for itself, and kept from Hydra."""
        return [word for word in self.arguments if word not in sys.argv[1:]]

    def record(self) -> Json:
        argv = [sys.argv[0], *self.arguments]
        return {"module": self.module, "argv": argv, "roots": self.roots, "path": list(sys.path)}


def _typed_arguments() -> list[str]:
    """`sys.argv[1:]` as it was before the script could change it."""
    words = iter(sys.orig_argv[1:])
    for word in words:
        if word.startswith("--") or word[:2] in ("-W", "-X"):
            if word in ("-W", "-X", "--check-hash-based-pycs"):
                next(words)
        elif not word.startswith("-") or "m" in word[:-1]:
            break
    return list(words)


def run_again(record: Json) -> None:
    """In a worker: run the frozen script as `__main__`."""
    assert FrozenCode.active
    spec: Any = FrozenCode.active.find_spec(record["module"], None)
    if spec.parent:
        __import__(spec.parent)
    module = module_from_spec(spec)
    module.__name__ = MAIN
    if spec.name == MAIN:
        module.__spec__ = None  # which tells multiprocessing to load it by its path
    sys.argv = record["argv"]
    sys.modules["__zygote__"], sys.modules[MAIN] = sys.modules[MAIN], module
    exec(spec.loader.get_code(MAIN), vars(module))


def name_of(task: Any) -> str:
    return str(getattr(task, "__qualname__", type(task).__qualname__))
