"""A sweeper that takes each job's `lr` from the value of the one before."""

from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper


class Climbing(Sweeper):
    def setup(self, *, hydra_context, task_function, config):
        self.launcher = Plugins.instance().instantiate_launcher(
            hydra_context, task_function, config
        )

    def sweep(self, arguments):
        value = 1
        for number in range(2):
            (returned,) = self.launcher.launch([[f"lr={value}"]], number)
            value = returned.return_value


ConfigStore.instance().store("climbing", {"_target_": f"{__name__}.Climbing"}, "hydra/sweeper")
