"""One Slurm job: `python -m hydrarig.launch.slurm.job BATCH INDEX`."""

import shlex
import sys
from pathlib import Path

from hydrarig.engine.store.contents import LOG
from hydrarig.launch.concealment import shell_line, shell_word
from hydrarig.launch.job_spec import run_job
from hydrarig.launch.slurm import client
from hydrarig.launch.slurm.ledger import Batch


def script(batch: Batch, store: str, setup: tuple[str, ...]) -> str:
    """Only paths and the user's set-up lines are in it; settings travel as JSON."""
    job = [sys.executable, "-P", "-m", "hydrarig.launch.slurm.job"]
    folder = shell_word(f"{store}/slurm/{batch.folder.name}")
    # Until Python has its handlers, a signal would end the job for good.
    guard = ["bash", "-c", 'trap "" TERM USR2; exec "$@"', "-"]
    lines = [
        "#!/bin/bash",
        f"cd {shlex.quote(batch.spec.placement.cwd)} || exit",
        # Not `set -e`, under which many a script for modules or conda fails.
        *(f"{{ {shell_line(line)}\n}} || exit" for line in setup if line.strip()),
        # Slurm tells only steps, not the script, that a preemption's grace has begun.
        'exec srun --export=ALL --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \\',
        f'    {shlex.join(guard + job)} {folder} "${{SLURM_ARRAY_TASK_ID:-0}}"',
    ]
    return "\n".join(lines) + "\n"


def main(folder: str, index: str) -> int:
    job = Batch(Path(folder).expanduser()).jobs[int(index)]
    report = job.report()
    if job.written_off():
        report.notice("this job was cancelled")
        return 1
    if number := run_job(job.spec, report, client.requeue_this_job):
        return 128 + number
    state, error = report.endings[job.node.ref]
    report.notice(f"{job.node.label} {state}")
    if error:
        report.notice(f"{error}\nsee {job.spec.store.work(job.node.ref) / LOG}")
    return int(bool(error))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
