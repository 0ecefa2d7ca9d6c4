"""Has Hydra compose each job once, where its sweeper and a launcher would each do so."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig

from hydrarig.launch.compose import copying

_MOST_KEPT = 1000  # a config takes a few hundred kilobytes


class Configs:
    """Changes `loader` to read each file once, so that an edit does not reach later batches."""

    def __init__(self, loader: Any, master: DictConfig) -> None:
        self._master = master
        self._load = loader.load_sweep_config
        self._open = loader._parse_overrides_and_create_caching_repo
        self._merge = loader._compose_config_from_defaults_list
        self._checked: dict[tuple[str, ...], DictConfig] = {}
        self._repositories: dict[tuple[str | None, ...], Any] = {}
        self._merged: dict[str, DictConfig] = {}
        loader.load_sweep_config = self._check
        loader._parse_overrides_and_create_caching_repo = self._open_once
        loader._compose_config_from_defaults_list = self._merge_once

    def take(self, overrides: Sequence[str]) -> DictConfig:
        kept = self._checked.pop(tuple(overrides), None)
        return self._load(self._master, list(overrides)) if kept is None else kept

    def _check(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        config = self._load(master_config, sweep_overrides)
        if master_config is self._master and len(self._checked) < _MOST_KEPT:
            self._checked[tuple(sweep_overrides)] = config
        return config

    def _open_once(self, config_name: str | None, overrides: list[str]) -> tuple[Any, Any]:
        place = config_name, *(line for line in overrides if "hydra.searchpath" in line)
        if place not in self._repositories:
            _, self._repositories[place] = self._open(config_name, overrides)
        return OverridesParser.create().parse_overrides(overrides), self._repositories[place]

    def _merge_once(self, defaults: list[Any], repo: Any) -> DictConfig:
        files = repr([id(repo), *((default.config_path, default.package) for default in defaults)])
        if files not in self._merged:
            if len(self._merged) >= _MOST_KEPT:
                return self._merge(defaults=defaults, repo=copying(repo))
            self._merged[files] = self._merge(defaults=defaults, repo=copying(repo))
        return deepcopy(self._merged[files])
