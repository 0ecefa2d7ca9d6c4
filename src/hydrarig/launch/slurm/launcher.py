"""`hydra/launcher=slurm`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from hydrarig.engine.disk import Json
from hydrarig.engine.environment import reveal
from hydrarig.engine.errors import UserError
from hydrarig.launch.concealment import concealing
from hydrarig.launch.launcher import Runner, StageLauncher
from hydrarig.launch.options import COUNT, POSITIVE, SWITCH, WHOLE, require
from hydrarig.launch.preflight import refuse_bad_settings
from hydrarig.launch.session import Point
from hydrarig.launch.slurm.resources import checked

if TYPE_CHECKING:
    from hydrarig.launch.slurm.submitter import Submitter

_RULES = {
    "wait": SWITCH,
    "check_with_torch": SWITCH,
    "warning_seconds": POSITIVE,
    "max_idle_restarts": WHOLE,
    "array_parallelism": COUNT,
}


class SlurmLauncher(StageLauncher):
    pending = "submitted"
    parting = "stopped waiting; the jobs go on. See `hydrarig status` and `hydrarig cancel`"

    def __init__(self, **settings: Any) -> None:
        """The settings are read in `setup`: Hydra would bury an error here in a traceback."""

    def setup(self, *, hydra_context: HydraContext, task_function: Any, config: DictConfig) -> None:
        super().setup(hydra_context=hydra_context, task_function=task_function, config=config)
        with concealing():
            settings: Any = OmegaConf.to_container(config.hydra.launcher, resolve=True)
        del settings["_target_"]
        self.configure(settings)

    def configure(self, settings: Json) -> None:
        self._settings = {name: reveal(settings.pop(name)) for name in _RULES}
        require(self._settings, _RULES, "hydra", "launcher")
        self._resources = checked(settings, "hydra.launcher")
        self.waits = self._settings.pop("wait")
        self._with_torch = self._settings.pop("check_with_torch")

    def check(self, points: list[Point]) -> None:
        session, submitter = self._session, self._submitter()
        if "\\" in str(root := session.store.root):
            raise UserError(f"Slurm cannot write below {root}, which has a backslash")
        for node in session.nodes(points):
            submitter.request(node)
        refuse_bad_settings(session, points, with_torch=self._with_torch)

    @contextmanager
    def runner(self, points: list[Point]) -> Iterator[Runner]:
        from hydrarig.launch.slurm.runner import SlurmRunner

        self.check(points)
        yield SlurmRunner(self._submitter(), self._session.console)

    def _submitter(self) -> "Submitter":
        # Not at the top: a local launch needs none of it.
        from hydrarig.launch.slurm.submitter import Submitter

        session = self._session
        return Submitter(
            store=session.store,
            store_as_written=session.options.store,
            placement=session.options.placement,
            resources=self._resources,
            **self._settings,
        )
