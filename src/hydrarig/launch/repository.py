"""Where a launch's config files are found, and how they are read."""

import argparse
import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import CachingConfigRepository, ConfigRepository
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.default_element import ConfigDefault, GroupDefault
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.types import Override
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf, _utils

from hydrarig.engine.disk import Json
from hydrarig.engine.errors import UserError
from hydrarig.launch.concealment import wrapped
from hydrarig.launch.options import OPTION_KEYS
from hydrarig.launch.resolve import MISSING
from hydrarig.launch.shipped import CONF

CONFIG_NAME = "config"
QUOTE_IT = "YAML reads off, on, no and yes as booleans: quote the option, as in 'off'."
_BUILT_IN = "hydrarig"  # the provider of CONF
_LAUNCH_KEYS = "_launch_keys_"  # a config that no file holds
_PLUGINS = {"launcher": "local", "sweeper": "grid", "help": "hydrarig"}
_PACKAGE_LINE = re.compile(r"(?:[ \t]*(?:#.*|---)?\n)*?[ \t]*#\s*@package +(\S+)[ \t]*\n")


def loader_for(flags: argparse.Namespace) -> ConfigLoaderImpl:
    search_path = create_config_search_path(_folder("--config-path", flags.config_path))
    for provider, folder in (
        ("command-line", _folder("--config-dir", flags.config_dir)),
        (_BUILT_IN, f"file://{CONF}"),
    ):
        if folder:
            search_path.prepend(provider, folder, SearchPathQuery("schema"))
    return ConfigLoaderImpl(search_path)


def _folder(flag: str, written: str | None) -> str | None:
    if not written or written.startswith("pkg://"):
        return written or None
    if not (folder := Path(written.removeprefix("file://")).expanduser().absolute()).is_dir():
        raise UserError(f"{flag} must be a folder, got {written}")
    return None if folder == CONF else f"file://{folder}"


@cache
def launch_defaults() -> Json:
    """What every project takes from the built-in config, whether or not it builds on it."""
    built_in: Any = OmegaConf.to_container(OmegaConf.load(CONF / f"{CONFIG_NAME}.yaml"))
    shared = {k: v for k, v in built_in.items() if k in OPTION_KEYS | {"use", "hydra"}}
    return {"target": MISSING} | shared


@cache
def _on_libyaml(get_loader: Callable[[], Any]) -> Any:
    """OmegaConf's loader on the C parser, which saves a tenth of a finished sweep's time."""
    loader = get_loader()
    if not yaml.__with_libyaml__:
        return loader
    parser = yaml.cyaml.CParser  # type: ignore[attr-defined]
    return type("Loader", (parser, loader), {"__init__": yaml.CSafeLoader.__init__})


class _BuiltInLast(ConfigRepository):
    """Hydra puts `hydra.searchpath` and its ConfigStore after whatever an application has."""

    def _find_object_source(
        self, config_path: str, object_type: ObjectType | None
    ) -> ConfigSource | None:
        for source in sorted(self.sources, key=lambda source: source.provider == _BUILT_IN):
            has = source.is_group if object_type == ObjectType.GROUP else source.is_config
            if has(config_path):
                return source
        return None


class Repository(CachingConfigRepository):
    """Reads each file once, so that later edits do not reach a launch."""

    def __init__(self, loader: ConfigLoaderImpl, name: str, overrides: Sequence[Override]) -> None:
        """`overrides` matter here only for `hydra.searchpath`."""
        self.delegate: Any = _BuiltInLast(loader.config_search_path)
        self.cache = {}
        loader._process_config_searchpath(name, list(overrides), self)
        self.own_primary = not self.is_built_in(name, ObjectType.CONFIG)
        if self.own_primary and any(r and r.provider == _BUILT_IN for r in self.cache.values()):
            self.cache.clear()  # `hydra.searchpath` has brought a file of the same name

    def is_built_in(self, path: str, kind: ObjectType) -> bool:
        """True if only hydrarig has such a file or group."""
        source = self.delegate._find_object_source(path, kind)
        return source is not None and source.provider == _BUILT_IN

    def config_exists(self, config_path: str) -> bool:
        return config_path == _LAUNCH_KEYS or super().config_exists(config_path)

    def load_config(self, config_path: str) -> ConfigResult | None:
        key = f"config_path={config_path}"
        if key not in self.cache:
            self.cache[key] = self._read(config_path)
        return self.cache[key]

    def _read(self, path: str) -> ConfigResult | None:
        if path == _LAUNCH_KEYS:
            config = OmegaConf.create(launch_defaults())
            return ConfigResult(_BUILT_IN, f"file://{CONF}", config, {"package": "_global_"}, [])
        try:
            with wrapped(_utils, "get_yaml_loader", _on_libyaml):
                result = self.delegate.load_config(path)
        except ValueError as error:
            if "in defaults : bool" not in str(error):
                raise
            raise UserError(f"the defaults of {path} have true or false. {QUOTE_IT}") from None
        if path == "hydra/config":
            self._change_hydras_defaults(result.defaults_list)
        elif result and not result.header["package"] and result.path.startswith("file://"):
            # Hydra misses the line after a comment, `---` or a byte-order mark, and says nothing.
            file = Path(result.path.removeprefix("file://"), f"{path.removesuffix('.yaml')}.yaml")
            if match := _PACKAGE_LINE.match(file.read_text("utf-8-sig")):
                result.header["package"] = match[1]
        return result

    def _change_hydras_defaults(self, defaults: list[Any]) -> None:
        """Here they lose to any file's choice, where an `override` would silently beat some."""
        for place, default in enumerate(defaults):
            if isinstance(default, GroupDefault) and default.group in _PLUGINS:
                defaults[place] = GroupDefault(group=default.group, value=_PLUGINS[default.group])
        if self.own_primary:
            defaults.append(ConfigDefault(path=f"/{_LAUNCH_KEYS}", package="_global_"))
