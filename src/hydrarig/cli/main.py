"""The `hydrarig` command: a verb, or Hydra's overrides and flags."""

import gc
import os
import signal
import sys
from importlib import import_module
from pathlib import Path

from hydrarig.engine.errors import UserError, missing_extra
from hydrarig.engine.keys.code import make_importable
from hydrarig.engine.masking import mask

VERBS = (
    "ls",
    "show",
    "logs",
    "diff",
    "why",
    "verify",
    "reproduce",
    "report",
    "export",
    "import",
    "status",
    "cancel",
    "gc",
)
"""Each is the module of that name here, with `main(arguments) -> exit status`."""


def main() -> None:
    # Starting up makes many objects and little garbage; the default would spend a tenth on it.
    gc.set_threshold(2_000_000)
    arguments = sys.argv[1:]
    make_importable(Path.cwd())
    module = arguments.pop(0) if arguments and arguments[0] in VERBS else "run"
    try:
        status = import_module(f"hydrarig.cli.{module}").main(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except BrokenPipeError:  # as with `hydrarig ls | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 128 + signal.SIGPIPE
    except (UserError, OSError, ModuleNotFoundError) as error:
        command = missing_extra(error)
        if os.environ.get("HYDRA_FULL_ERROR") == "1" or (
            isinstance(error, ImportError) and not command
        ):
            raise
        print(f"hydrarig: {command or mask(str(error))}", file=sys.stderr)
        status = 2
    gc.freeze()  # spares the collection at exit
    sys.exit(status)
