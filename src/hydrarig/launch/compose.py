"""Hydra's composition, at a cost that suits 10,000 points.

Hydra decides which files a config is made of, once for each choice of groups. Each file is read
once, so later edits do not reach a launch. Merging and overriding then work on plain trees, and
unusual cases go back to OmegaConf.
"""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.defaults_list import create_defaults_list
from hydra._internal.utils import get_args_parser
from hydra.core.default_element import ResultDefault
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf, flag_override
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from hydrarig.engine.disk import Json
from hydrarig.engine.errors import UserError, allowed
from hydrarig.launch.repository import CONFIG_NAME, QUOTE_IT, Repository, loader_for
from hydrarig.launch.resolve import MISSING, is_interpolation, register_resolvers
from hydrarig.launch.structured import plain, validated

VERSION_BASE = "1.3"


class Composed(NamedTuple):
    tree: Json  # unresolved, without `hydra`; subtrees are shared, so never change one
    choices: dict[str, str | None]


@dataclass(frozen=True)
class _Base:
    """What one choice of groups gives."""

    tree: Json
    choices: dict[str, str | None]
    hydra_nodes: list[Any]
    typed: DictConfig | None  # the same tree, if a part of it has a schema


def parse_flags(arguments: Sequence[str]) -> argparse.Namespace:
    """Hydra's own flags, anywhere among the overrides."""
    return get_args_parser().parse_intermixed_args(arguments)


class Composer:
    def __init__(self, flags: argparse.Namespace, overrides: Sequence[Override] = ()) -> None:
        """`overrides` matter here only for `hydra.searchpath`."""
        version.setbase(VERSION_BASE)
        setup_globals()
        register_resolvers()
        self.name = flags.config_name or CONFIG_NAME
        self.loader = loader_for(flags)
        own_files = flags.config_dir or flags.config_path
        self._own_file_hint = "" if own_files else "\nFor a file of your own, add --config-dir."
        with as_user_error():
            self._repository: Any = Repository(self.loader, self.name, overrides)
        for method in ("group_exists", "config_exists", "get_group_options", "is_built_in"):
            setattr(self._repository, method, cache(getattr(self._repository, method)))
        if not self._repository.config_exists(self.name):
            raise UserError(f"--config-name {self.name} names no config.{self._own_file_hint}")
        self._files: dict[tuple[str | None, str | None], tuple[Json, Any]] = {}
        self._bases: dict[tuple[str | None, ...], _Base] = {}

    def is_group(self, override: Override) -> bool:
        group = override.key_or_group
        if not self._repository.group_exists(group) or isinstance(value := override.value(), dict):
            return False
        if not self.is_foreign(group):
            return True
        options = value if isinstance(value, list) else [value]
        exist = all(self._repository.config_exists(f"{group}/{option}") for option in options)
        return bool(options) and exist and group not in self._unchosen.tree

    def is_foreign(self, group: str) -> bool:
        """True of a built-in group that a project's own config does not use. The project may well
        have a plain key of that name, such as `data`."""
        return (
            self._repository.own_primary
            and self._repository.is_built_in(group, ObjectType.GROUP)
            and group not in self._chosen_groups
        )

    @cached_property
    def _unchosen(self) -> _Base:
        with as_user_error():
            return self._base([], skip_missing=True)

    @cached_property
    def _chosen_groups(self) -> set[str]:
        with as_user_error():
            listing = self._defaults_list([], skip_missing=True)
        return {key.partition("@")[0] for key in listing.overrides.known_choices}

    def options(self, group: str) -> list[str]:
        """A group's options, with those in folders below it as `folder/option`."""
        listing = self._repository.get_group_options
        below = listing(group, ObjectType.GROUP)
        nested = [
            f"{name}/{option}"
            for name in below
            for option in self.options(f"{group}/{name}".lstrip("/"))
        ]
        return sorted(listing(group, ObjectType.CONFIG) + nested)

    def compose(self, overrides: Sequence[Override], *, skip_missing: bool = False) -> Composed:
        """The config of one point. None of the overrides may be a sweep.

        `skip_missing` passes over groups that have no default, and that a sweep has yet to choose.
        """
        with as_user_error():
            base = self._base(overrides, skip_missing)
            values = [o for o in overrides if not (self.is_group(o) or o.is_hydra_override())]
            if base.typed is not None:
                ConfigLoaderImpl._apply_overrides_to_config(values, config := deepcopy(base.typed))
                return Composed(validated(config), base.choices)
            tree = base.tree
            for override in values:
                try:
                    tree = _overridden(tree, override)
                except _NoSuchKey as error:
                    raise UserError(f"{error}\n{self._remedy(override)}") from None
        return Composed(tree, base.choices)

    def hydra_settings(self, overrides: Sequence[Override]) -> DictConfig:
        """The `hydra` node, as a config's only key."""
        with as_user_error():
            config = OmegaConf.create()
            for node in self._base(overrides, skip_missing=True).hydra_nodes:
                config.merge_with({"hydra": node})
            OmegaConf.set_struct(config, True)
            own = [override for override in overrides if override.is_hydra_override()]
            values = [override for override in own if not self.is_group(override)]
            self.loader._apply_overrides_to_config(values, config)
        config.hydra.overrides.hydra = [override.input_line for override in own]
        config.hydra.job.config_name, config.hydra.runtime.cwd = self.name, str(Path.cwd())
        if "name" not in config.hydra.job:
            config.hydra.job.name = "hydrarig"
        return config

    def hydra_sources(self, overrides: Sequence[Override]) -> tuple[Any, ...]:
        """Where this is equal, so are `hydra_settings`, which cost a thousand times more."""
        with as_user_error():
            nodes = self._base(overrides, skip_missing=True).hydra_nodes
        return *map(id, nodes), *(o.input_line for o in overrides if o.is_hydra_override())

    def hydras_default(self, group: str) -> Json:
        return plain(self._repository.load_config(f"hydra/{group}/default").config)

    def _base(self, overrides: Sequence[Override], skip_missing: bool = False) -> _Base:
        groups = [override for override in overrides if self.is_group(override)]
        identity = tuple(override.input_line for override in groups)
        if identity not in self._bases:
            for override in groups:
                self._require_option(override)
            try:
                listing = self._defaults_list(groups, skip_missing=False)
            except HydraException:
                if not skip_missing:
                    raise
                return self._assemble(self._defaults_list(groups, skip_missing=True))
            self._bases[identity] = self._assemble(listing)
        return self._bases[identity]

    def _defaults_list(self, groups: list[Override], skip_missing: bool) -> Any:
        return create_defaults_list(self._repository, self.name, groups, True, skip_missing)

    def _assemble(self, listing: Any) -> _Base:
        files = [self._file(default) for default in listing.defaults]
        tree: Json = {}
        for addition, _ in files:
            tree = _merged(tree, addition)
        for default, (addition, _) in zip(listing.defaults, files):
            if default.config_path.startswith("experiment/"):
                self._require_effect(default, addition, tree)
        known = listing.overrides.known_choices.items()
        choices = {k: v for k, v in known if not k.startswith(("hydra/", "stages"))}
        nodes = [node for _, node in files if node is not None]
        return _Base(tree, choices, nodes, self._typed(listing.defaults))

    def _require_effect(self, default: ResultDefault, addition: Json, tree: Json) -> None:
        """Or the command would start another experiment than the one that it names."""
        path, file = default.config_path, self._repository.load_config(default.config_path)
        if not (len(file.config) or file.defaults_list or self._repository.own_primary):
            raise UserError(
                f"{path} sets nothing. If it is to be the default experiment, "
                "give it the lines `# @package _global_` and `target: evaluate`"
            )
        preset = addition.get("experiment", {}) if default.package == "experiment" else {}
        if stranded := preset.keys() & (tree.keys() | {"hydra"}):
            raise UserError(
                f"{path} sets {min(stranded)} to no effect: "
                "start it with the line `# @package _global_`"
            )

    def _typed(self, defaults: list[ResultDefault]) -> DictConfig | None:
        """Only OmegaConf knows a schema's rules, so then Hydra does the merging."""
        repository, paths = self._repository, [str(default.config_path) for default in defaults]
        schemas = repository.get_schema_source()
        if not any(schemas.is_config(path) for path in paths if not path.startswith("hydra/")):
            return None
        config = self.loader._compose_config_from_defaults_list(defaults, copying(repository))
        with flag_override(config, ["struct", "readonly"], False):
            del config["hydra"]
        OmegaConf.set_struct(config, True)
        return config

    def _require_option(self, override: Override) -> None:
        group, value = override.key_or_group, override.value()
        for option in [] if override.is_delete() else value if isinstance(value, list) else [value]:
            if not self._repository.config_exists(f"{group}/{option}"):
                options = allowed(str(option), self.options(group))
                hint = f"\n{QUOTE_IT}" if isinstance(option, bool) else self._own_file_hint
                raise UserError(f"{group} has no option {option}. {options}{hint}")

    def _remedy(self, override: Override) -> str:
        """For a key that the config lacks: it may belong to another option of its group."""
        key = override.key_or_group
        group, _, rest = key.partition(".")
        having = []
        for option in self.options(group) if rest and self._repository.group_exists(group) else []:
            choice = OverridesParser.create().parse_overrides([f"{group}={option}"])
            with suppress(HydraException, YAMLError, UserError):
                _overridden(self._base(choice).tree, override)
                having.append(option)
        if having:
            return f"It is a setting where {group} is one of: {', '.join(having)}."
        return f"To add it, write +{key}=..."

    def _file(self, default: ResultDefault) -> tuple[Json, Any]:
        """One file in its package: the plain tree, and apart from it any `hydra` node."""
        identity = default.config_path, default.package
        if identity not in self._files:
            config: Any = self.loader._load_single_config(default, self._repository).config
            if not isinstance(config, DictConfig):
                raise UserError(f"the config file {default.config_path} must hold a mapping")
            nodes = dict(config.items_ex(resolve=False))
            nodes.pop("defaults", None)
            hydra = nodes.pop("hydra", None)
            self._files[identity] = plain(nodes), hydra
        return self._files[identity]


def copying(repository: Any) -> Any:
    """For Hydra's merging, which takes apart the files that it is given."""
    return SimpleNamespace(
        load_config=lambda config_path: deepcopy(repository.load_config(config_path)),
        get_schema_source=repository.get_schema_source,
    )


@contextmanager
def as_user_error() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, YAMLError, ValueError) as error:
        text = str(error).partition("\nConfig search path")[0].partition("\nSearch path")[0]
        if isinstance(error.__cause__, OmegaConfBaseException):
            text += ": " + str(error.__cause__).splitlines()[0]
        raise UserError(" ".join(text.split())) from error


class _NoSuchKey(UserError):
    pass


class _Unusual(Exception):
    """A case that is left to OmegaConf."""


def _merged(tree: Json, addition: Json) -> Json:
    def merge(old: Any, new: Any) -> Any:
        if new == MISSING:
            return old
        if isinstance(new, dict | list) and type(old) is not type(new):
            if isinstance(old, dict | list) or is_interpolation(old):
                raise _Unusual
        elif isinstance(new, dict):
            return old | {k: merge(old[k], v) if k in old else v for k, v in new.items()}
        return new

    try:
        return merge(tree, addition)
    except _Unusual:
        return plain(OmegaConf.merge(tree, addition))


def _overridden(tree: Json, override: Override) -> Json:
    key, value = override.key_or_group, override.value()
    adds = override.is_add() or override.is_force_add()

    def patch(node: Any, path: list[str], depth: int) -> Any:
        if depth == len(path):
            taken = override.is_add() and node is not None
            if taken or (
                isinstance(value, list) and (type(node) is dict or is_interpolation(node))
            ):
                raise _Unusual
            return value
        if not isinstance(node, dict) or not path[depth].isidentifier():
            raise _Unusual
        if path[depth] not in node and not adds:
            options = allowed(path[depth], map(str, node))
            raise _NoSuchKey(f"{key} is not a setting. {options}")
        child = node.get(path[depth], None if depth + 1 == len(path) else {})
        return node | {path[depth]: patch(child, path, depth + 1)}

    try:
        if override.is_delete() or override.package is not None or isinstance(value, dict):
            raise _Unusual
        return patch(tree, key.split("."), 0)
    except _Unusual:
        config = OmegaConf.create(tree)
        OmegaConf.set_struct(config, True)
        ConfigLoaderImpl._apply_overrides_to_config([override], config)
        return plain(config)
