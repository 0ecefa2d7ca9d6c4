"""`hydrarig [overrides]`: run an experiment or a sweep, or answer one of Hydra's flags."""

import argparse
import os
import sys
from importlib import metadata
from string import Template
from typing import Any

import hydra
from hydra.core.override_parser.types import Override
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from hydrarig.engine.errors import UserError
from hydrarig.engine.params.build import locate
from hydrarig.launch.callbacks import called_back
from hydrarig.launch.compose import VERSION_BASE, Composer, parse_flags
from hydrarig.launch.hydra_settings import is_own, refuse_ignored
from hydrarig.launch.overrides import parse_overrides, unswept
from hydrarig.launch.repository import CONF, CONFIG_NAME
from hydrarig.launch.session import Session
from hydrarig.launch.structured import plain

_HELP = "hydra/help/hydrarig.yaml"


def main(arguments: list[str]) -> int:
    if arguments == ["--version"]:  # Hydra would answer with its own
        print(f"hydrarig {metadata.version('hydrarig')}, on Hydra {hydra.__version__}")
        return 0
    flags = parse_flags(arguments)
    _refuse_idle_flags(flags)
    if flags.shell_completion:
        return _complete(flags)
    if flags.help or flags.hydra_help or flags.cfg or flags.info:
        return _describe(flags)
    session, config = open_session(flags)
    task: Any = session
    with called_back(session, config) as callbacks:
        context = HydraContext(config_loader=session.composer.loader, callbacks=callbacks)
        # Not by Hydra, which would resolve the sweeper's settings without the config around them.
        sweeper = locate(config.hydra.sweeper._target_)()
        sweeper.setup(hydra_context=context, task_function=task, config=config)
        try:
            sweeper.sweep([])
        finally:
            session.console.close()
    return session.exit_status


def open_session(flags: argparse.Namespace) -> tuple[Session, DictConfig]:
    """A session for the command line, and Hydra's settings for it."""
    overrides = parse_overrides(flags.overrides)
    session = Session(flags, overrides)
    config = session.composer.hydra_settings(unswept(overrides))
    settings = config.hydra
    if settings.sweeper._target_.endswith(".BasicSweeper"):  # a grid too, but blind to stages
        flags.overrides = [line for line in flags.overrides if line != "hydra/sweeper=basic"]
        flags.overrides.append("hydra/sweeper=grid")
        return open_session(flags)
    if not is_own(settings.sweeper):
        raise UserError("hydra/sweeper must be grid, basic or optuna: others cannot plan stages")
    refuse_ignored(session.composer, config)
    many = flags.multirun or (settings.mode == RunMode.MULTIRUN and not flags.run)
    if not many:
        _refuse_sweeps(overrides, "add -m, or write a list as [a,b]")
        if flags.run or settings.mode == RunMode.RUN:
            settings.sweeper.params = None
    many = many or plain(settings.sweeper)["params"]  # a sweep in a file needs no -m
    settings.mode = RunMode.MULTIRUN if many else RunMode.RUN
    settings.overrides.task = [o.input_line for o in overrides if not o.is_hydra_override()]
    return session, config


def _refuse_sweeps(overrides: list[Override], remedy: str) -> None:
    for override in overrides:
        if override.is_sweep_override():
            raise UserError(f"{override.input_line} is a sweep: {remedy}")


def _refuse_idle_flags(flags: argparse.Namespace) -> None:
    if flags.experimental_rerun:
        raise UserError("--experimental-rerun loads a pickle; use `hydrarig reproduce ID`")
    if flags.run and flags.multirun:
        raise UserError("give either --run or --multirun")
    if (flags.package or (flags.resolve and not flags.help)) and not flags.cfg:
        raise UserError("--package and --resolve go with --cfg")


def _complete(flags: argparse.Namespace) -> int:
    from hydrarig.cli import hints

    # Hydra's own answers know neither the verbs, nor options in folders, nor --config-dir.
    if "".join(flags.overrides).startswith("query="):
        print(*hints.completions(os.environ.get("COMP_LINE") or "hydrarig"), sep="\n")
    else:
        sys.argv[0] = "hydrarig"
        hydra.main(str(CONF), CONFIG_NAME, VERSION_BASE)(lambda config: None)()
    return 0


def _describe(flags: argparse.Namespace) -> int:
    from hydrarig.cli import hints
    from hydrarig.launch import printing

    OmegaConf.register_new_resolver("config_groups", lambda: hints.describe_groups(flags))
    if flags.help and not (flags.overrides or flags.config_dir or flags.config_path):
        # Hydra would compose the whole config three times.
        settings = OmegaConf.create({"hydra": {"help": OmegaConf.load(CONF / _HELP)}})
        print(Template(settings.hydra.help.template).substitute())
        return 0
    given = parse_overrides(flags.overrides)
    _refuse_sweeps(given, "add dry_run=true to see its points, or write a list as [a,b]")
    composer, overrides = Composer(flags, given), unswept(given)
    composer.compose(overrides, skip_missing=True)  # refuses what a launch would, in its words
    printing.answer(flags, composer, overrides)
    return 0
