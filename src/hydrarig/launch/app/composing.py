"""Has Hydra compose each job once, where its sweeper and a launcher would each do so."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from omegaconf import DictConfig

_MOST_KEPT = 1000  # a config takes a few hundred kilobytes


class Configs:
    """Changes `loader`. Merged files are kept, so an edit does not reach later batches either."""

    def __init__(self, loader: Any, master: DictConfig) -> None:
        self._master = master
        self._load, self._merge = (
            loader.load_sweep_config,
            loader._compose_config_from_defaults_list,
        )
        self._checked: dict[tuple[str, ...], DictConfig] = {}
        self._merged: dict[str, DictConfig] = {}
        loader.load_sweep_config = self._check
        loader._compose_config_from_defaults_list = self._merge_once

    def take(self, overrides: Sequence[str]) -> DictConfig:
        kept = self._checked.pop(tuple(overrides), None)
        return self._load(self._master, list(overrides)) if kept is None else kept

    def _check(self, master_config: DictConfig, sweep_overrides: list[str]) -> DictConfig:
        config = self._load(master_config, sweep_overrides)
        if master_config is self._master and len(self._checked) < _MOST_KEPT:
            self._checked[tuple(sweep_overrides)] = config
        return config

    def _merge_once(self, defaults: list[Any], repo: Any) -> DictConfig:
        files = repr([(default.config_path, default.package) for default in defaults])
        if files not in self._merged:
            if len(self._merged) >= _MOST_KEPT:
                return self._merge(defaults=defaults, repo=repo)
            self._merged[files] = self._merge(defaults=defaults, repo=repo)
        return deepcopy(self._merged[files])
