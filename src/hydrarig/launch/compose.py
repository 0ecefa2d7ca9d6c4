"""Hydra's composition, at a cost that suits 10,000 points.

Hydra decides which files a config is made of, once for each choice of groups. Each file is read
once, so later edits do not reach a launch. Merging and overriding then work on plain trees, and
unusual cases go back to OmegaConf. Every use of Hydra's private API is in this module.
"""

import argparse
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from hydra import version
from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import CachingConfigRepository
from hydra._internal.defaults_list import create_defaults_list
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.default_element import ResultDefault
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from hydrarig.engine.disk import Json
from hydrarig.engine.errors import UserError, allowed
from hydrarig.launch.concealment import concealing, wrapped
from hydrarig.launch.resolve import MISSING, is_interpolation, register_resolvers

VERSION_BASE = "1.3"
CONFIG_NAME = "config"
_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds conf/ inside the package; a checkout keeps it at the top.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"
_PACKAGE_LINE = re.compile(r"(?:[ \t]*(?:#.*|---)?\n)*?[ \t]*#\s*@package +(\S+)[ \t]*\n")


class Composed(NamedTuple):
    tree: Json  # unresolved, without `hydra`; subtrees are shared, so never change one
    choices: dict[str, str | None]


def parse_flags(arguments: Sequence[str]) -> argparse.Namespace:
    """Hydra's own flags, anywhere among the overrides."""
    return get_args_parser().parse_intermixed_args(arguments)


@contextmanager
def concealing_what_hydra_prints() -> Iterator[None]:
    """Only once the config is composed: search paths and defaults lists need real values."""

    def sanitize(original: Any, *args: Any, **named: Any) -> Any:
        stack.enter_context(concealing())
        return original(*args, **named)

    with ExitStack() as stack, wrapped(Hydra, "get_sanitized_cfg", sanitize):
        yield


class _Repository(CachingConfigRepository):
    """Hydra misses `# @package` after a comment, `---` or a byte-order mark, and says nothing."""

    def load_config(self, config_path: str) -> ConfigResult | None:
        known = len(self.cache)
        result = super().load_config(config_path)
        if not result or len(self.cache) == known or result.header["package"]:
            return result
        if result.path.startswith("file://"):
            name = f"{config_path.removesuffix('.yaml')}.yaml"
            text = Path(result.path.removeprefix("file://"), name).read_text("utf-8-sig")
            if match := _PACKAGE_LINE.match(text):
                result.header["package"] = match[1]
        return result


class Composer:
    def __init__(self, flags: argparse.Namespace, overrides: Sequence[Override] = ()) -> None:
        """`overrides` matter here only for `hydra.searchpath`."""
        version.setbase(VERSION_BASE)
        setup_globals()
        register_resolvers()
        main = Path(flags.config_path).absolute() if flags.config_path else CONF
        search_path = create_config_search_path(str(main))
        if flags.config_dir:
            if not (folder := Path(flags.config_dir).expanduser().absolute()).is_dir():
                raise UserError(f"--config-dir must be a folder, got {flags.config_dir}")
            search_path.prepend("command-line", f"file://{folder}", SearchPathQuery("schema"))
        self._name = flags.config_name or CONFIG_NAME
        self._has_own_files = bool(flags.config_dir or flags.config_path)
        self._loader = ConfigLoaderImpl(search_path)
        self._repository: Any = _Repository(self._loader.repository)
        for method in ("group_exists", "config_exists", "get_group_options"):
            setattr(self._repository, method, cache(getattr(self._repository, method)))
        with _as_user_error():
            self._loader._process_config_searchpath(self._name, list(overrides), self._repository)
        self._files: dict[tuple[str | None, str | None], tuple[Json, Any]] = {}
        self._bases: dict[tuple[str | None, ...], tuple[Composed, list[Any]]] = {}

    def is_group(self, override: Override) -> bool:
        exists = self._repository.group_exists(override.key_or_group)
        return exists and not isinstance(override.value(), dict)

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

    def compose(self, overrides: Sequence[Override]) -> Composed:
        """The config of one point. None of the overrides may be a sweep."""
        with _as_user_error():
            (tree, choices), _ = self._base(overrides)
            for override in overrides:
                if not (self.is_group(override) or override.is_hydra_override()):
                    try:
                        tree = _overridden(tree, override)
                    except _NoSuchKey as error:
                        raise UserError(f"{error}\n{self._remedy(override)}") from None
        return Composed(tree, choices)

    def hydra_settings(self, overrides: Sequence[Override]) -> DictConfig:
        """The `hydra` node, as a config's only key."""
        with _as_user_error():
            config = OmegaConf.create()
            for node in self._base(overrides)[1]:
                config.merge_with({"hydra": node})
            OmegaConf.set_struct(config, True)
            own = [override for override in overrides if override.is_hydra_override()]
            values = [override for override in own if not self.is_group(override)]
            self._loader._apply_overrides_to_config(values, config)
        config.hydra.overrides.hydra = [override.input_line for override in own]
        config.hydra.job.config_name, config.hydra.job.name = self._name, "hydrarig"
        config.hydra.runtime.cwd, config.hydra.mode = str(Path.cwd()), RunMode.MULTIRUN
        return config

    def hydra_context(self, config: DictConfig) -> HydraContext:
        return HydraContext(config_loader=self._loader, callbacks=Callbacks(config))

    def _base(self, overrides: Sequence[Override]) -> tuple[Composed, list[Any]]:
        groups = [override for override in overrides if self.is_group(override)]
        identity = tuple(override.input_line for override in groups)
        if identity not in self._bases:
            for override in groups:
                self._require_option(override)
            listing = create_defaults_list(
                self._repository, self._name, groups, prepend_hydra=True, skip_missing=False
            )
            files = [self._file(default) for default in listing.defaults]
            tree: Json = {}
            for addition, _ in files:
                tree = _merged(tree, addition)
            for default, (addition, _) in zip(listing.defaults, files):
                preset = addition.get("experiment", {}) if default.package == "experiment" else {}
                if stranded := preset.keys() & tree.keys():
                    raise UserError(
                        f"{default.config_path} sets {min(stranded)} to no effect: "
                        "start it with the line `# @package _global_`"
                    )
            known = listing.overrides.known_choices.items()
            choices = {k: v for k, v in known if not k.startswith(("hydra/", "stages"))}
            nodes = [node for _, node in files if node is not None]
            self._bases[identity] = Composed(tree, choices), nodes
        return self._bases[identity]

    def _require_option(self, override: Override) -> None:
        group, value = override.key_or_group, override.value()
        for option in [] if override.is_delete() else value if isinstance(value, list) else [value]:
            if not self._repository.config_exists(f"{group}/{option}"):
                options = allowed(str(option), self.options(group))
                own = "" if self._has_own_files else "\nFor a file of your own, add --config-dir."
                raise UserError(f"{group} has no option {option}. {options}{own}")

    def _remedy(self, override: Override) -> str:
        """For a key that the config lacks: it may belong to another option of its group."""
        key = override.key_or_group
        group, _, rest = key.partition(".")
        having = []
        for option in self.options(group) if rest and self._repository.group_exists(group) else []:
            choice = OverridesParser.create().parse_overrides([f"{group}={option}"])
            with suppress(HydraException, YAMLError, UserError):
                _overridden(self._base(choice)[0].tree, override)
                having.append(option)
        if having:
            return f"It is a setting where {group} is one of: {', '.join(having)}."
        return f"To add it, write +{key}=..."

    def _file(self, default: ResultDefault) -> tuple[Json, Any]:
        """One file in its package: the plain tree, and apart from it any `hydra` node."""
        identity = default.config_path, default.package
        if identity not in self._files:
            config: Any = self._loader._load_single_config(default, self._repository).config
            if not isinstance(config, DictConfig):
                raise UserError(f"the config file {default.config_path} must hold a mapping")
            nodes = dict(config.items_ex(resolve=False))
            nodes.pop("defaults", None)
            hydra = nodes.pop("hydra", None)
            tree: dict[Any, Any] = {
                k: OmegaConf.to_container(v) if OmegaConf.is_config(v) else v
                for k, v in nodes.items()
            }
            self._files[identity] = tree, hydra
        return self._files[identity]


@contextmanager
def _as_user_error() -> Iterator[None]:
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
        return _to_tree(OmegaConf.merge(tree, addition))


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
        return _to_tree(config)


def _to_tree(config: Any) -> Json:
    tree: Any = OmegaConf.to_container(config)
    return tree
