"""Hydra's callbacks, around a whole command."""

from collections.abc import Iterator
from contextlib import contextmanager

from hydra._internal.callbacks import Callbacks
from hydra.core.utils import JobReturn, JobStatus
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig

from hydrarig.engine.errors import UserError
from hydrarig.launch.compose import as_user_error
from hydrarig.launch.hydra_settings import is_own
from hydrarig.launch.launcher import with_settings
from hydrarig.launch.overrides import unswept
from hydrarig.launch.session import Session
from hydrarig.launch.structured import plain


@contextmanager
def called_back(session: Session, config: DictConfig) -> Iterator[Callbacks]:
    if not config.hydra.callbacks:
        yield Callbacks()
        return
    tree = session.composer.compose(unswept(session.overrides), skip_missing=True).tree
    config = with_settings(config, tree)
    with as_user_error():
        callbacks = Callbacks(config)
    if is_own(config.hydra.launcher):
        _refuse_job_callbacks(config, callbacks)
    named = {"config": config, "config_name": config.hydra.job.config_name}
    if config.dry_run:
        yield callbacks
    elif config.hydra.mode == RunMode.MULTIRUN:
        callbacks.on_multirun_start(**named)
        yield callbacks
        callbacks.on_multirun_end(**named)
    else:
        callbacks.on_run_start(**named)
        yield callbacks
        returned = JobReturn(cfg=config, overrides=plain(config.hydra.overrides.task))
        returned.status = JobStatus.FAILED if session.exit_status else JobStatus.COMPLETED
        failure = UserError(f"the command ended with status {session.exit_status}")
        returned.return_value = failure if session.exit_status else None
        callbacks.on_run_end(**named, job_return=returned)


def _refuse_job_callbacks(config: DictConfig, callbacks: Callbacks) -> None:
    for name, callback in zip(config.hydra.callbacks, callbacks.callbacks):
        hooks = [
            hook
            for hook in ("on_job_start", "on_job_end")
            if getattr(type(callback), hook, None) not in (None, getattr(Callback, hook))
        ]
        if hooks:
            raise UserError(
                f"hydra.callbacks.{name!s} has {' and '.join(hooks)}, but this launcher runs "
                "stages that points share, and no jobs. Hydra's own launchers call them"
            )
