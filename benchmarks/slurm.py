"""Submission speed and survival on a private Slurm, and a search of the built-in graph.

python -m benchmarks.slurm submit | chaos | search
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.slurm.sandbox import Slurm, contents, sandbox, until

ROOT = Path(__file__).parents[1]
HYDRARIG = [sys.executable, "-P", "-m", "hydrarig"]
SLURM, NO_WAIT = "hydra/launcher=slurm", "hydra.launcher.wait=false"
STOCK_APP = f"""
import hydra
from hydrarig.launch.resolve import register_resolvers
register_resolvers()
hydra.main({str(ROOT / "conf")!r}, "config", "1.3")(lambda config: None)()
"""


def rig(*arguments: str, **env: str) -> list[dict]:
    command = [*HYDRARIG, "-m", *arguments, "output=json"]
    done = subprocess.run(command, env=os.environ | env, stdout=subprocess.PIPE, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def children_cpu() -> float:
    return os.times().children_user + os.times().children_system


def submit_ours(slurm: Slurm, label: str, *sweep: str) -> float:
    """Jobs are held, so that none competes with the submitter. Returns its CPU seconds."""
    store = Path(tempfile.mkdtemp(dir=Path.cwd()))
    held = "hydra.launcher.options=['--hold']"
    began, cpu = time.perf_counter(), children_cpu()
    points = rig(*sweep, SLURM, NO_WAIT, held, f"store={store}", SLURM_CONF=slurm.conf)
    seconds, cpu = time.perf_counter() - began, children_cpu() - cpu
    jobs = slurm.jobs(store)
    assert len(jobs) == len({stage["key"] for point in points for stage in point["stages"]})
    arrays = len({id.partition("_")[0] for id in jobs})
    print(
        f"{label}: {len(points)} points, {len(jobs)} jobs in {arrays} arrays, "
        f"{seconds:.1f} s, {cpu:.1f} s of CPU"
    )
    env = os.environ | {"SLURM_CONF": slurm.conf}
    for verb in ("status", "cancel"):
        began = time.perf_counter()
        subprocess.check_output([*HYDRARIG, verb, f"--store={store}"], env=env)
        print(f"  {verb}: {time.perf_counter() - began:.2f} s")
    until(lambda: not slurm("squeue", "-h"), 60)
    return cpu


def submit_stock(slurm: Slurm, points: int) -> float:
    """Hydra and its submitit launcher on the same config, until the jobs are in the queue."""
    Path("app.py").write_text(STOCK_APP)
    command = [sys.executable, "app.py", "-m", f"seed=range({points})", "hydra/sweeper=basic"]
    command += ["hydra/launcher=submitit_slurm", "+hydra.launcher.additional_parameters.hold=true"]
    env = os.environ | {"SLURM_CONF": slurm.conf}
    began = time.perf_counter()
    app = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)
    try:
        until(lambda: len(slurm("squeue", "-h", "-r").splitlines()) == points, 600)
    finally:
        app.kill()  # it cannot submit and exit
    seconds, usage = time.perf_counter() - began, os.wait4(app.pid, 0)[2]
    cpu = usage.ru_utime + usage.ru_stime
    print(f"stock: {points} points, {seconds:.1f} s, {cpu:.1f} s of CPU")
    slurm("scancel", f"--user={os.getuid()}")
    return cpu


def submit() -> None:
    with sandbox() as slurm:
        ratio = submit_stock(slurm, 50) / submit_ours(slurm, "seeds", "seed=range(50)")
        print(f"stock takes {ratio:.1f} times the CPU")
        submit_ours(slurm, "seeds", "seed=range(100)")
        submit_ours(slurm, "seeds", "seed=range(1000)")
        crossed = "codec=bpe,set_bpe", "schedule=all,off,fuse,cycle", "policy.width=32,48,64,96,128"
        submit_ours(slurm, "crossed", *crossed, "seed=range(25)")


def chaos() -> None:
    """On a copy of the source, which gets edited."""
    for name in ("src", "conf"):
        shutil.copytree(ROOT / name, name)
    source, store = {"PYTHONPATH": str(Path("src").absolute())}, Path("troubled").absolute()
    sweep = "+experiment=smoke", "policy.steps=400", "codec=bpe,set_bpe,bins"
    calm = rig(*sweep, "store=calm", **source)
    with sandbox() as slurm:
        env = source | {"SLURM_CONF": slurm.conf}
        launch = (*sweep, SLURM, f"store={store}", "checkpoint_seconds=0.2")
        policies = [p["stages"][-2]["key"] for p in rig(*launch, NO_WAIT, **env)]
        edited = [Path("src/hydrarig/stages/evaluate.py"), Path("conf/stages/policy.yaml")]
        originals = {path: path.read_text() for path in edited}
        for path in edited:
            path.write_text("raise SystemExit('edited')\n")
        status = [*HYDRARIG, "status", "--json", f"--store={store}"]
        rows = subprocess.check_output(status, env=os.environ | env).splitlines()
        job_of = {row["key"]: row["job"] for row in map(json.loads, rows)}
        troubles = [
            lambda job: slurm("scancel", "--signal=KILL", job),
            lambda job: slurm("scancel", "--signal=USR2", job),
            lambda job: slurm("sbatch", "-p", "high", "-c4", "-o", "/dev/null", "--wrap", "true"),
        ]
        while troubles:  # each to the next policy that has a checkpoint
            key = until(lambda: _checkpointed(store, policies), 900)
            policies.remove(key)
            troubles.pop(0)(job_of[key])
        slurm.drain(900)
        print("after the troubles:", dict(Counter(slurm.jobs(store).values())))
        for path, text in originals.items():
            path.write_text(text)
        troubled = rig(*launch, **env)
    records = [json.loads(path.read_text()) for path in store.glob("stages/*/*/provenance.json")]
    print("resumed:", [(r["name"], r["resumed_at"]) for r in records if r["resumed_at"]])
    lines = [line for out in store.glob("slurm/*/*.out") for line in out.read_text().splitlines()]
    completions = [line for line in lines if line.endswith((" ran", " resumed", " cached"))]
    print(f"{len(records)} stages, {len(completions)} completions, {len(contents(store))} files")
    assert sum(bool(r["resumed_at"]) for r in records if r["name"] == "policy") == 3
    assert len(completions) == len(records)
    assert [point["metrics"] for point in troubled] == [point["metrics"] for point in calm]
    assert contents(store) == contents(Path("calm"))
    print("every file and metric equals the calm run's")


def _checkpointed(store: Path, keys: list[str]) -> str | None:
    return next((k for k in keys if any(store.glob(f"work/policy/{k}/*/checkpoints/[!.]*"))), None)


def search() -> None:
    command = [
        *("+experiment=smoke", "hydra/sweeper=optuna", "hydra.sweeper.objective=evaluate/score"),
        *("codec=bpe,set_bpe", "codec.vocab_size=128,256"),
        *("policy.learning_rate=tag(log,interval(1e-4,1e-2))", "policy.width=range(32,129,32)"),
    ]
    for label in ("first", "again"):
        began = time.perf_counter()
        points = rig(*command)
        seconds = time.perf_counter() - began
        ran = {(s["name"], s["key"]) for p in points for s in p["stages"] if s["state"] == "ran"}
        counts = dict(Counter(name for name, _ in sorted(ran)))
        print(f"{label}: {len(points)} trials in {seconds:.1f} s; stages run: {counts}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        {"submit": submit, "chaos": chaos, "search": search}[sys.argv[1]]()
