"""The stage `main`: one job of a Hydra app, in a worker.

It runs the app's script up to the point where Hydra would compose a config, so that whatever the
script registers is there, and then gives Hydra's own `run_job` the config that was planned.
"""

import atexit
import json
import logging
import os
import random
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from hydra._internal import utils
from hydra._internal.callbacks import Callbacks
from hydra._internal.hydra import Hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobReturn, JobStatus, run_job, setup_globals
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf, read_write
from omegaconf.resolvers import oc

from hydrarig.engine.disk import Json, remove_tree
from hydrarig.engine.environment import call_resolvers_with, reveal
from hydrarig.engine.errors import UserError
from hydrarig.engine.store.results import Store
from hydrarig.launch.app import folders, frozen_config, returns, script
from hydrarig.launch.concealment import call_resolver, wrapped

if TYPE_CHECKING:
    from hydrarig.engine.execution.context import Context

STAGE = "main"
inherited: list[tuple[TaskFunction, HydraContext]] = []
"""From a launch that has no script, and so forks its workers."""


class _Over(BaseException):
    """Leaves the script, whose remaining lines are for the launch to run."""

    def __init__(self, outcome: Any, *, failed: bool) -> None:
        self.outcome, self.failed = outcome, failed


def run(ctx: "Context", config: Json, job: Json, unkeyed: str) -> Json:
    """`config` and `job` make the key. What runs is the frozen config, in `unkeyed`."""
    given = json.loads(unkeyed)
    if not given["resume"]:
        remove_tree(ctx.work)
        ctx.work.mkdir()
    elif any(ctx.work.iterdir()):
        ctx.resumed_at.append(0)
    _unseed()
    result = Store(ctx.work.parents[4]).result(f"{STAGE}/{ctx.key}")

    def perform(task: TaskFunction, context: HydraContext) -> tuple[Any, Path]:
        call_resolvers_with(call_resolver)
        reveal([config, job])  # refuses a variable that is unset or has changed
        whole = _config(given, ctx.work)
        folders.relink(folder := folders.of_job(whole), result, ctx.work)
        if folder.is_symlink() and folder.readlink() != ctx.work:
            # As in a reproduction: what the job wrote there would change another's result.
            with read_write(sweep := whole.hydra.sweep):
                sweep.dir, sweep.subdir = str(ctx.work.parent), ctx.work.name
        if "module" in given:
            context.callbacks = Callbacks(whole)
        return _run_job(ctx, task, context, whole), folder

    if "module" in given:
        value, folder = _within_script(given, job["function"], perform)
    elif inherited:
        value, folder = perform(*inherited[-1])
    else:
        raise UserError("its task function was not started from a script, so it cannot run again")
    ctx.note(returned=(stored := returns.storable(value)))
    atexit._run_exitfuncs()  # trackers write their last files then
    logging.shutdown()
    folders.hand_over(ctx.work, ctx.out)
    folders.relink(folder, ctx.work, result)
    return returns.metrics_in(returns.restored(stored))


def _unseed() -> None:
    random.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].seed()


def _within_script(
    given: Json, function: str, perform: Callable[[TaskFunction, HydraContext], Any]
) -> Any:
    def enter(_: Any, *, hydra: Hydra, task_function: TaskFunction, **__: Any) -> None:
        if script.name_of(task_function) == function:  # a script may have several
            leave(task_function, HydraContext(hydra.config_loader, Callbacks()))

    def leave(task: TaskFunction, context: HydraContext) -> NoReturn:
        try:
            value = perform(task, context)
        except BaseException as error:
            raise _Over(error, failed=True) from None
        raise _Over(value, failed=False)

    owner: Any = utils
    try:
        with wrapped(Hydra, "get_mode", lambda *_, **__: None), wrapped(owner, "_run_app", enter):
            script.run_again(given)
    except _Over as caught:
        over = caught
    else:
        raise UserError(f"run again for this job, {given['argv'][0]} did not come to {function}")
    if over.failed:
        raise over.outcome
    return over.outcome


def _config(given: Json, output: Path) -> DictConfig:
    setup_globals()
    if not OmegaConf.has_resolver("secret"):
        OmegaConf.register_new_resolver("secret", oc.env)
    config: DictConfig = frozen_config.thaw(given["config"])
    for resolver, arguments, value in given["cache"]:
        OmegaConf.get_cache(config)[resolver][tuple(arguments)] = value
    config.hydra.runtime.cwd = os.getcwd()  # noqa: PTH109
    config.hydra.runtime.output_dir = str(output).replace("${", "\\${")
    HydraConfig.instance().set_config(config)
    return config


def _run_job(ctx: "Context", task: TaskFunction, context: HydraContext, config: DictConfig) -> Any:
    logs: list[Path] = []

    def noting_logs(*arguments: Any, **named: Any) -> None:
        files = (h for h in logging.root.handlers if isinstance(h, logging.FileHandler))
        logs.extend(Path(handler.baseFilename) for handler in files)
        started(*arguments, **named)

    callbacks: Any = context.callbacks
    started, callbacks.on_job_start = callbacks.on_job_start, noting_logs
    ended = JobReturn(status=JobStatus.COMPLETED)
    try:
        ended = run_job(task, config, "hydra.runtime.output_dir", None, context)
    except SystemExit as leaving:
        if leaving.code:
            raise
    if ended.status == JobStatus.FAILED:
        raise ended._return_value
    own = [f"{config.hydra.output_subdir}/hydra.yaml"]
    for log in logs:
        with suppress(ValueError):
            own.append(str(log.relative_to(ctx.work)))
    ctx.note(hydras_files=own)
    return ended.return_value
