"""`hydra/launcher=hydrarig` and `hydrarig_slurm`. The engine is imported only once one is used."""

from collections.abc import Sequence
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from hydrarig.launch.shipped import launch_keys, shipped


class AppLauncher(Launcher):
    on_slurm = False

    def __init__(self, **settings: Any) -> None:
        """The settings are read in `setup`, where values from the environment can be concealed."""

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        from hydrarig.launch.app.sweep import Sweep

        self._sweep = Sweep(hydra_context, task_function, config, on_slurm=self.on_slurm)

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        return self._sweep.launch(job_overrides, initial_job_idx)


class SlurmAppLauncher(AppLauncher):
    on_slurm = True


def _register() -> None:
    keys = launch_keys()
    keys |= keys["rig"]  # no key of the app's can collide here, so `rig.` may be left out
    keys |= {"resume": False, "echo": True, "why": False, "files": {}, "untracked": []}
    for name, kind, own in (
        ("hydrarig", AppLauncher, {}),
        ("hydrarig_slurm", SlurmAppLauncher, shipped("hydra/launcher/slurm")),
    ):
        node = keys | own | {"_target_": f"{__name__}.{kind.__name__}"}
        ConfigStore.instance().store(name, node, "hydra/launcher", provider="hydrarig")


_register()
