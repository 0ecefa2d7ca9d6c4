"""Hydra's own answers to --cfg, --info and the like, from the files and overrides of a launch."""

import argparse
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.utils import get_args_parser
from hydra.core.override_parser.types import Override

from hydrarig.launch.compose import Composer, as_user_error
from hydrarig.launch.concealment import concealing, wrapped
from hydrarig.launch.repository import Repository, loader_for


def answer(flags: argparse.Namespace, composer: Composer, overrides: Sequence[Override]) -> None:
    loader, name = loader_for(flags), composer.name
    hydra, lines = Hydra("hydrarig", loader), [str(one.input_line) for one in overrides]
    groups = {one.key_or_group for one in overrides if composer.is_group(one)}
    values = {one.key_or_group for one in overrides} - groups

    def read(original: Any, _: Any, config_name: Any, overrides: list[str]) -> Any:
        parsed, _ = original(loader, None, overrides)
        # A new one each time, because Hydra's merging takes the files apart.
        repository: Any = Repository(loader, name, parsed)
        exists = repository.group_exists
        repository.group_exists = lambda group: group not in values and exists(group)
        return parsed, repository

    def sanitize(original: Any, *args: Any, **named: Any) -> Any:
        # Only once the config is composed: search paths and defaults lists need real values.
        stack.enter_context(concealing())
        return original(*args, **named)

    with (
        as_user_error(),
        ExitStack() as stack,
        wrapped(ConfigLoaderImpl, "_parse_overrides_and_create_caching_repo", read),
        wrapped(Hydra, "get_sanitized_cfg", sanitize),
    ):
        flags.overrides = lines
        if flags.help:
            hydra.app_help(name, get_args_parser(), flags)
        elif flags.hydra_help:
            hydra.hydra_help(name, get_args_parser(), flags)
        elif flags.cfg:
            hydra.show_cfg(name, lines, flags.cfg, flags.package, flags.resolve)
        else:
            hydra.show_info(flags.info, name, lines)
