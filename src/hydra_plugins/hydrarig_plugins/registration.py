"""Hydra instantiates only plugin classes that are defined under `hydra_plugins`."""

from hydrarig.launch import grid, local
from hydrarig.launch.search import sweeper
from hydrarig.launch.slurm import launcher


class GridSweeper(grid.GridSweeper):
    pass


class OptunaSweeper(sweeper.OptunaSweeper):
    pass


class LocalLauncher(local.LocalLauncher):
    pass


class SlurmLauncher(launcher.SlurmLauncher):
    pass
