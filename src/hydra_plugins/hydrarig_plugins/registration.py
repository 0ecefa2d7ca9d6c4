"""Hydra instantiates only plugin classes that are defined under `hydra_plugins`."""

from hydrarig.launch import grid, local


class GridSweeper(grid.GridSweeper):
    pass


class LocalLauncher(local.LocalLauncher):
    pass
