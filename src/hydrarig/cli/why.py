"""Say which setting, file, module or library makes a command compute each stage.

Give it the command's own arguments: hydrarig why codec=bpe, or for a Hydra app of your own,
hydrarig why train.py lr=0.1
"""

import os
import sys
from pathlib import Path
from typing import NoReturn

from hydrarig.cli.arguments import verb_parser
from hydrarig.cli.run import open_session
from hydrarig.engine.errors import UserError
from hydrarig.launch.compose import parse_flags
from hydrarig.launch.grid import plan_grid
from hydrarig.launch.overrides import quote
from hydrarig.launch.reasons import print_reasons


def main(arguments: list[str]) -> int:
    parser = verb_parser("why", __doc__)
    parser.allow_abbrev = False
    parser.set_defaults(store=None)
    args, command = parser.parse_known_args(arguments)
    store = [f"store={quote(args.store)}"] if args.store else []
    if command and "=" not in command[0]:
        if command[0].endswith(".py"):
            _ask_app([sys.executable, *command], store)
        if Path(command[0]).name.startswith("python"):
            _ask_app(command, store)
    session, config = open_session(parse_flags([*command, *store, "dry_run=true"]))
    print_reasons(session, plan_grid(session, config))
    return 0


def _ask_app(command: list[str], settings: list[str]) -> NoReturn:
    """Only the app itself can compose its configs."""
    start = 3 if command[1:2] == ["-m"] else 2
    if len(command) < start:
        raise UserError("name the app's script, as in: hydrarig why train.py lr=0.1")
    chosen = [word for word in command if word.startswith("hydra/launcher=hydrarig")]
    added = [f"hydra.launcher.{line}" for line in (*settings, "why=true")]
    added += ["hydra/launcher=hydrarig"] * (not chosen)
    words = [word for word in command[start:] if word not in ("-m", "--multirun")]
    # Hydra takes its overrides only side by side, and the last of two counts.
    is_override = ["=" in word and not word.startswith("-") for word in words]
    end = len(words) - is_override[::-1].index(True) if any(is_override) else len(words)
    os.execvp(command[0], [*command[:start], *words[:end], *added, *words[end:], "--multirun"])
