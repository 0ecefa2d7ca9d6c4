"""Errors as users read them: a line or two that name the cause."""

import shlex
import sys
from collections.abc import Iterable
from difflib import get_close_matches

from hydrarig.engine.masking import mask

EXTRA_OF_MODULE = {
    "dm_control": "dmc",
    "gymnasium_robotics": "robotics",
    "gym_pusht": "pusht",
    "torchdata": "loaders",
    "av": "data",
    "h5py": "data",
    "submitit": "launchers",
    "optuna": "optuna",
    "mlflow": "mlflow",
    "wandb": "wandb",
    "tensorboard": "tensorboard",
    "huggingface_hub": "sft",
    "peft": "sft",
    "transformers": "sft",
}
_LONGEST_MESSAGE = 600


class UserError(Exception):
    """A mistake in the command, the config or the store, shown without a traceback."""

    def __str__(self) -> str:
        return mask(super().__str__())


class SettingError(UserError):
    """A wrong value at a place in the config."""

    def __init__(self, path: tuple[str, ...], problem: str) -> None:
        super().__init__(f"{'.'.join(path)} {problem}")
        self.path, self.problem = path, problem


class InterpolationError(SettingError):
    """A value that refers to what is not there, or to itself."""


class Stopped(BaseException):
    """A stop signal ended the stage. Not an Exception, so that stage code cannot swallow it."""


class Restart(BaseException):
    """A resumed stage has found that it cannot give the bytes of an undisturbed one."""


def allowed(name: str, options: Iterable[str]) -> str:
    """List the options, pointing out the one that `name` may be a slip for."""
    names = sorted(options)
    close = get_close_matches(name, names, n=1)
    hint = f"Did you mean {close[0]}? " if close else ""
    return f"{hint}Allowed: {', '.join(names) or 'nothing'}."


def missing_extra(error: BaseException) -> str | None:
    """The install command, if `error` is the absence of an optional dependency."""
    if isinstance(error, ModuleNotFoundError) and error.name:
        module = error.name.partition(".")[0]
        if extra := EXTRA_OF_MODULE.get(module):
            # This interpreter's pip finds hydrarig installed, and adds only what the extra lists.
            command = f"{shlex.quote(sys.executable)} -m pip install 'hydrarig[{extra}]'"
            return f"{module} is not installed. Run: {command}"
    return None


def summarise(error: BaseException) -> str:
    text = missing_extra(error) or mask(str(error))
    if not (text and (missing_extra(error) or isinstance(error, UserError | ValueError))):
        text = f"{type(error).__name__}: {text}".removesuffix(": ")
    return text if len(text) <= _LONGEST_MESSAGE else text[:_LONGEST_MESSAGE] + "..."
