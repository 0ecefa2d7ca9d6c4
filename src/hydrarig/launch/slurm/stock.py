"""Lets `hydra/launcher=submitit_slurm` see its jobs end on a cluster without accounting."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from submitit.slurm.slurm import SlurmInfoWatcher, SlurmJob

from hydrarig.launch.slurm import client


class _QueueWatcher(SlurmInfoWatcher):
    """submitit asks `sacct`, and without it waits for ever for a job that was killed."""

    def update(self) -> None:
        self._last_status_check = time.time()
        with suppress(client.SlurmError):
            live = {job.id for job in client.queue(f"--user={os.getuid()}") if job.live}
            for id in self._registered:
                self._info_dict[id] = {"State": "RUNNING" if id in live else "ENDED"}

    def wait(self) -> None:
        while not all(map(self.is_done, self._registered)):
            time.sleep(1)


@contextmanager
def watched_by_squeue() -> Iterator[None]:
    for name in client.inherited_options():
        del os.environ[name]
    watcher = SlurmJob.watcher = _QueueWatcher(delay_s=30)
    try:
        yield
    except Exception:
        watcher.wait()  # the launcher gives up at the first lost job, while the others still run
        raise
