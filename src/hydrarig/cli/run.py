"""`hydrarig [overrides]`: run an experiment or a sweep, or answer one of Hydra's flags."""

import argparse
import os
import sys
from importlib import metadata
from string import Template
from typing import Any

import hydra
from hydra.core.plugins import Plugins
from omegaconf import DictConfig, OmegaConf

from hydrarig.engine.errors import UserError
from hydrarig.launch.compose import (
    CONF,
    CONFIG_NAME,
    VERSION_BASE,
    concealing_what_hydra_prints,
    parse_flags,
)
from hydrarig.launch.overrides import parse_overrides
from hydrarig.launch.resolve import register_resolvers
from hydrarig.launch.session import Session

_HELP = "hydra/help/hydrarig.yaml"


def main(arguments: list[str]) -> int:
    if arguments == ["--version"]:  # Hydra would answer with its own
        print(f"hydrarig {metadata.version('hydrarig')}, on Hydra {hydra.__version__}")
        return 0
    flags = parse_flags(arguments)
    if flags.experimental_rerun:
        raise UserError("--experimental-rerun loads a pickle; use `hydrarig reproduce ID`")
    if flags.help or flags.hydra_help or flags.cfg or flags.info or flags.shell_completion:
        return _leave_to_hydra(flags)
    session, config = open_session(flags)
    if not config.hydra.sweeper._target_.startswith("hydra_plugins.hydrarig_plugins."):
        raise UserError("hydra/sweeper must be grid, basic or optuna: others cannot plan stages")
    context = session.composer.hydra_context(config)
    task: Any = session
    sweeper = Plugins.instance().instantiate_sweeper(
        hydra_context=context, task_function=task, config=config
    )
    context.callbacks.on_multirun_start(config=config, config_name=config.hydra.job.config_name)
    try:
        sweeper.sweep([str(o.input_line) for o in session.overrides if not o.is_hydra_override()])
    finally:
        session.console.close()
    context.callbacks.on_multirun_end(config=config, config_name=config.hydra.job.config_name)
    return session.exit_status


def open_session(flags: argparse.Namespace) -> tuple[Session, DictConfig]:
    """A session for the command line, and Hydra's settings for it."""
    overrides = parse_overrides(flags.overrides)
    swept = [override for override in overrides if override.is_sweep_override()]
    if swept and not flags.multirun:
        raise UserError(f"{swept[0].input_line} is a sweep: add -m, or write a list as [a,b]")
    session = Session(flags, overrides)
    config = session.composer.hydra_settings([o for o in overrides if o not in swept])
    if config.hydra.sweeper._target_.endswith(".BasicSweeper"):  # a grid too, but blind to stages
        flags.overrides = [line for line in flags.overrides if line != "hydra/sweeper=basic"]
        flags.overrides.append("hydra/sweeper=grid")
        return open_session(flags)
    return session, config


def _leave_to_hydra(flags: argparse.Namespace) -> int:
    from hydrarig.cli import hints

    # Hydra's own answers know neither the verbs, nor options in folders, nor --config-dir.
    if flags.shell_completion and "".join(flags.overrides).startswith("query="):
        print(*hints.completions(os.environ.get("COMP_LINE") or "hydrarig"), sep="\n")
        return 0
    OmegaConf.register_new_resolver("config_groups", lambda: hints.describe_groups(flags))
    if flags.help and not flags.overrides:  # Hydra would compose the whole config three times
        settings = OmegaConf.create({"hydra": {"help": OmegaConf.load(CONF / _HELP)}})
        print(Template(settings.hydra.help.template).substitute())
        return 0
    register_resolvers()
    sys.argv[0] = "hydrarig"
    with concealing_what_hydra_prints():
        hydra.main(str(CONF), CONFIG_NAME, VERSION_BASE)(lambda config: None)()
    return 0
