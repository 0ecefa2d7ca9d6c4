"""Gives each stage a job: the one that is queued already, or else a new one."""

import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from hydrarig.engine.disk import Json, remove_tree
from hydrarig.engine.environment import absolute
from hydrarig.engine.execution.placement import Placement
from hydrarig.engine.plan.node import Node
from hydrarig.engine.store.attempt import forget_failure
from hydrarig.engine.store.results import Store, split_ref
from hydrarig.launch.job_spec import JobSpec
from hydrarig.launch.slurm import client, ledger
from hydrarig.launch.slurm.arrays import Array, pack, spans
from hydrarig.launch.slurm.job import script
from hydrarig.launch.slurm.ledger import Batch, Ending, Job
from hydrarig.launch.slurm.resources import Request, checked

WITHDRAWN = Ending("skipped")
_COMPLETING_SECONDS = 90.0


@dataclass(frozen=True, kw_only=True)
class Submitter:
    store: Store
    store_as_written: str
    placement: Placement
    resources: Json  # for stages that do not set their own
    warning_seconds: int
    max_idle_restarts: int
    array_parallelism: int | None

    @cached_property
    def cluster(self) -> client.Cluster:
        return client.cluster()

    def request(self, node: Node) -> Request:
        own = checked(node.resources, f"stages.{node.name}.resources")
        return Request.of(self.resources, own, self.placement, self.warning_seconds)

    def place(self, nodes: list[Node], earlier: Mapping[str, Job]) -> tuple[dict[str, Job], int]:
        """A job for each node, and how many are new. `earlier` has jobs of unfinished parents."""
        from hydrarig.engine.store.lease import (
            Lease,  # slow to import, and a finished sweep needs none
        )

        cluster = self.cluster
        (self.store.root / "slurm").mkdir(parents=True, exist_ok=True)
        # Or two launches at the same moment would both find the queue empty.
        with Lease(self.store.root / "slurm" / ".submitting"):
            queued = self._queued({node.ref for node in nodes}, cluster.name)
            jobs: dict[str, Job] = {}
            depths: dict[str, int] = {}
            for node in nodes:
                after = [depths[ref] for ref in node.parents if ref in depths]
                if node.ref in queued and not after:
                    jobs[node.ref] = queued.pop(node.ref)
                else:
                    depths[node.ref] = max(after, default=0) + 1
            # These wait for a parent's job that has failed, and Slurm has yet to drop them.
            ledger.cancel(self.store, ledger.own(queued.values()), WITHDRAWN)
            groups: dict[tuple[int, str, Request], dict[str, Node]] = defaultdict(dict)
            for node in (node for node in nodes if node.ref in depths):
                groups[depths[node.ref], node.name, self.request(node)][node.ref] = node
            try:
                for (_, _, request), group in sorted(groups.items(), key=lambda item: item[0][0]):
                    for array in self._pack(group, {**earlier, **jobs}):
                        jobs |= self._submit(array, group, request)
            except client.SlurmError:
                ledger.cancel(self.store, [jobs[ref] for ref in depths if ref in jobs])
                raise
        return {node.ref: jobs[node.ref] for node in nodes}, len(depths)

    def _queued(self, refs: set[str], cluster: str) -> dict[str, Job]:
        deadline = time.monotonic() + _COMPLETING_SECONDS
        while True:
            wanted = (job for job in ledger.live_jobs(self.store, cluster) if job.node.ref in refs)
            jobs = {job.node.ref: job for job in wanted if _may_succeed(job)}
            # Such a job is being either cancelled or requeued, and Slurm does not say which.
            undecided = any(
                job.queued and job.queued.state == "COMPLETING" for job in jobs.values()
            )
            if not undecided or time.monotonic() > deadline:
                return jobs
            time.sleep(1)

    def _pack(self, group: dict[str, Node], jobs: Mapping[str, Job]) -> list[Array]:
        parents = {
            ref: {split_ref(p)[0]: jobs[p].element for p in node.parents if p in jobs}
            for ref, node in group.items()
        }
        return pack(parents, max(self.cluster.array_size, 1))

    def _submit(self, array: Array, group: dict[str, Node], request: Request) -> dict[str, Job]:
        spec = JobSpec(
            store=self.store,
            placement=replace(self.placement, device=request.device),
            nodes=[group[ref] for ref in array.refs.values()],
            warning_seconds=request.warning_seconds,
            max_idle_restarts=self.max_idle_restarts,
        )
        for node in spec.nodes:
            forget_failure(self.store.work(node.ref))
        batch = Batch.create(spec, array.refs, self.cluster)
        text = script(batch, absolute(self.store_as_written), request.setup)
        (batch.folder / "job.sh").write_text(text)
        folder = str(batch.folder).replace("%", "%%")
        options = [
            *request.options,  # first, so that the rest prevail
            *("--nodes=1", "--ntasks=1", "--export=ALL", "--requeue", "--open-mode=append"),
            f"--job-name={batch.folder.name}",
            f"--chdir={batch.folder}",
            f"--output={folder}/{'%a' if self.cluster.array_size else 0}.out",
        ]
        if self.cluster.array_size:
            limit = f"%{self.array_parallelism}" if self.array_parallelism else ""
            options.append(f"--array={spans(list(array.refs))}{limit}")
        if array.dependency:
            options += [f"--dependency={array.dependency}", "--kill-on-invalid-dep=yes"]
        try:
            batch.accepted_as(client.submit(options, str(batch.folder / "job.sh")))
        except client.SlurmError as error:
            remove_tree(batch.folder)
            raise client.SlurmError(f"cannot submit {spec.nodes[0].name}: {error}") from error
        return {job.node.ref: job for job in batch.jobs.values()}


def _may_succeed(job: Job) -> bool:
    ending = job.known_ending()
    return not ending or (ending.state != "skipped" and not ending.error)
