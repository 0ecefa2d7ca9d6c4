"""`hydra/launcher=slurm`, on a real single-node Slurm whose arrays hold at most four jobs."""

import json
import os
import shlex
import signal
import sys
from collections import Counter
from pathlib import Path

from tests.slurm.sandbox import contents

SLURM = "hydra/launcher=slurm"
NO_WAIT = "hydra.launcher.wait=false"
HELD = "hydra.launcher.options=['--hold']"


def states(points, name):
    return [
        stage["state"] for point in points for stage in point["stages"] if stage["name"] == name
    ]


def test_a_troubled_sweep_ends_with_the_bytes_of_a_calm_one(lab, slurm, rig):
    calm = lab("seed=0,1,2", "store=calm")
    once = lab.completions()
    (lab.folder / "completions").unlink()
    (lab.folder / "slow").touch()
    sweep = ("seed=0,1,2", SLURM, "checkpoint_seconds=0.1")
    submitted = lab(*sweep, NO_WAIT)
    originals = {
        path: path.read_text() for path in (lab.folder / "lab.py", *lab.folder.rglob("lab.yaml"))
    }
    for path, text in originals.items():
        path.write_text(text.replace("SCALE = 1", "SCALE = 2").replace("offset: 0", "offset: 9"))
    pids = [lab.training(seed) for seed in range(3)]
    jobs = {row["key"]: row["job"] for row in lab.verb("status")}
    killed, warned, preempted = (jobs[point["stages"][1]["key"]] for point in submitted)

    os.kill(pids[0], signal.SIGKILL)
    slurm("scancel", "--signal=USR2", warned)
    lab.until(lambda: slurm.jobs(rig.store)[warned] != "RUNNING")
    assert slurm.jobs(rig.store)[preempted] == "RUNNING"
    slurm("sbatch", "-p", "high", "-c4", "-o", "/dev/null", "--wrap", "true")
    lab.until(lambda: slurm.jobs(rig.store)[preempted] != "RUNNING")
    (lab.folder / "slow").unlink()
    slurm.drain()
    ended = slurm.jobs(rig.store)
    assert [ended[job] for job in (killed, warned, preempted)] == ["FAILED", *["COMPLETED"] * 2]
    assert [run["status"] for run in lab.verb("ls", "--sort", "seed")] == [
        "failed",
        *["complete"] * 2,
    ]

    for path, text in originals.items():
        path.write_text(text)
    points = lab(*sweep)
    assert "submitted 2 jobs" in rig.stderr
    assert states(points, "train") == ["resumed", "cached", "cached"]
    for point in points:
        record = json.loads(Path(point["stages"][1]["path"], "provenance.json").read_text())
        assert record["resumed_at"]
    assert [point["metrics"] for point in points] == [point["metrics"] for point in calm]
    assert contents(rig.store) == contents(lab.folder / "calm")
    assert lab.completions() == once


def test_a_sweep_past_the_array_limit_with_a_failed_parent(lab, slurm, rig):
    (lab.folder / "fail-1").touch()
    points = lab("seed=range(5)", SLURM, status=1)
    assert states(points, "train") == ["ran", "failed", "ran", "ran", "ran"]
    assert states(points, "score") == ["ran", "skipped", "ran", "ran", "ran"]
    log = Path(points[1]["stages"][1]["path"], "log").read_text()
    assert "Traceback" in log and "seed 1 is unlucky" in log
    slurm.drain()
    jobs = slurm.jobs(rig.store)
    assert Counter(jobs.values()) == {"COMPLETED": 9, "FAILED": 1, "CANCELLED": 1}
    assert len({id.partition("_")[0] for id in jobs}) == 5

    (lab.folder / "fail-1").unlink()
    points = lab("seed=range(5)", SLURM)
    assert states(points, "score") == ["cached", "ran", "cached", "cached", "cached"]
    assert len(slurm.jobs(rig.store)) == 13
    assert {run["status"] for run in lab.verb("ls")} == {"complete"}


def test_a_cancelled_sweep_stays_cancelled_and_can_be_continued(lab, slurm, rig):
    (lab.folder / "slow").touch()
    waiting = lab.start("seed=0,1", SLURM)
    lab.training(0), lab.training(1)
    by_slurm = next(row["job"] for row in lab.verb("status") if row["state"] == "running")
    slurm("scancel", by_slurm)
    assert "cancelled" in rig.raw("cancel").stdout
    output, _ = waiting.communicate(timeout=60)
    assert waiting.returncode == 1
    assert {json.loads(line)["status"] for line in output.splitlines()} == {"failed"}
    slurm.drain()
    assert Counter(slurm.jobs(rig.store).values()) == {"COMPLETED": 1, "CANCELLED": 4}
    rows = lab.verb("status")
    assert [row["state"] for row in rows if row["stage"] == "train"] == ["cancelled"] * 2

    (lab.folder / "slow").unlink()
    assert states(lab("seed=0,1", SLURM, "target=train"), "train") == ["resumed"] * 2


def test_cancelling_one_run_spares_what_others_need(lab, slurm, rig):
    first, _ = lab("seed=0,1", SLURM, NO_WAIT, HELD)
    assert first["status"] == "submitted"
    assert (
        "cancelled 2 jobs; left 1 that other runs need" in rig.raw("cancel", first["id"][:6]).stdout
    )
    assert Counter(slurm.jobs(rig.store).values())["PENDING"] == 3
    assert [run["status"] for run in lab.verb("ls", "--sort", "seed")] == ["failed", "submitted"]
    assert "nothing to free" in rig.raw("gc", "--drop", "seed=1").stdout
    slurm("scancel", f"--user={os.getuid()}")
    assert [run["status"] for run in lab.verb("ls")] == ["failed", "failed"]
    lab("seed=0,1", SLURM, NO_WAIT, HELD)
    assert [run["status"] for run in lab.verb("ls")] == ["submitted", "submitted"]


def test_a_killed_submitter_loses_no_job(lab, slurm, rig):
    submitter = lab.start("seed=0", SLURM, HELD)
    lab.until(lambda: len(slurm.jobs(rig.store)) >= 2)
    os.killpg(submitter.pid, signal.SIGKILL)
    submitter.communicate()
    for path in rig.store.glob("slurm/*/id"):  # as if it had died just as sbatch answered
        path.unlink()
    again = lab.start("seed=0", SLURM, HELD)
    assert "attached" in again.stderr.readline()
    slurm("scontrol", "release", *slurm.jobs(rig.store))
    output, _ = again.communicate(timeout=60)
    assert [stage["state"] for stage in json.loads(output)["stages"]] == ["ran"] * 3
    assert list(slurm.jobs(rig.store).values()) == ["COMPLETED"] * 3


def test_launches_at_the_same_moment_share_jobs(lab, slurm, rig):
    launches = [lab.start(seeds, SLURM, NO_WAIT, HELD) for seeds in ("seed=0,1", "seed=1,2")]
    for launch in launches:
        _, errors = launch.communicate(timeout=60)
        assert launch.returncode == 0, errors
    assert len(slurm.jobs(rig.store)) == 1 + 3 + 3


def test_submission_from_inside_a_job(lab, slurm, rig):
    words = [sys.executable, "-m", "hydrarig", *lab.preset, "target=prepare", SLURM, NO_WAIT]
    script = f"SBATCH_PARTITION=absent SLURM_RESTART_COUNT=9 {shlex.join(words)}"
    script += " hydra.launcher.partition=low hydra.launcher.memory=100M"
    options = ["--array=3", "-c2", "--mem-per-cpu=50", f"--chdir={lab.folder}", "-o", "outer"]
    slurm("sbatch", *options, "--wrap", script)
    slurm.drain()
    assert list(slurm.jobs(rig.store).values()) == ["COMPLETED"], (lab.folder / "outer").read_text()
    (record,) = rig.store.glob("stages/prepare/*/provenance.json")
    assert json.loads(record.read_text())["notes"]["cpus"] == "1"


def test_text_and_resources_reach_the_job(lab, slurm, rig):
    text = 'two  words, "quoted" $(touch ran) `touch ran`; %j'
    store = lab.folder / "the 100%j 'store' $(touch ran)"
    (point,) = lab(
        SLURM,
        "target=prepare",
        f"text='{text}'",
        f'store="{store}"',
        "hydra.launcher.time=10",
        "hydra.launcher.setup=['export GREETING=hello']",
        "+stages.prepare.resources={cpus:2,memory:200M,partition:high,setup:['GREETING+=!']}",
    )
    result = Path(point["stages"][0]["path"])
    assert (result / "text").read_text() == text
    assert not list(lab.folder.rglob("ran"))
    assert json.loads((result / "provenance.json").read_text())["notes"]["greeting"] == "hello!"
    (job,) = slurm.jobs(store)
    asked = slurm("squeue", "-h", "-t", "all", "-j", job, "-o", "%c %m %l %P")
    assert asked.split() == ["2", "200M", "10:00", "high"]
    assert "prepare" in next(store.glob("slurm/*/0.out")).read_text()


def test_a_job_that_dies_in_silence_is_reported(lab, slurm, rig):
    (point,) = lab(SLURM, "hydra.launcher.setup=['echo no such module; false']", status=1)
    assert [stage["state"] for stage in point["stages"]] == ["failed", "skipped", "skipped"]
    output = point["stages"][0]["error"].rpartition("see ")[2]
    assert "no such module" in Path(output).read_text()


def test_restarts_without_progress_are_capped(lab, slurm, rig):
    waiting = lab.start(SLURM, "target=dawdle", "hydra.launcher.max_idle_restarts=0")
    lab.until((lab.folder / "dawdling").exists)
    (job,) = slurm.jobs(rig.store)
    slurm("scancel", "--signal=USR2", job)
    lab.until(lambda: slurm.jobs(rig.store)[job] == "PENDING")
    output, _ = waiting.communicate(timeout=100)
    assert "no new checkpoint" in json.loads(output)["stages"][0]["error"]
    assert slurm.jobs(rig.store) == {job: "FAILED"}


def test_a_refused_submission_leaves_nothing_queued(lab, slurm, rig):
    wrong = "+stages.score.resources.partition=absent"
    assert "cannot submit score" in rig.refusal(*lab.preset, SLURM, HELD, wrong)
    assert set(slurm.jobs(rig.store).values()) == {"CANCELLED"}
    for override, complaint in {
        "+stages.train.resources.mem=4G": "Did you mean memory?",
        "hydra.launcher.memory=16": "hydra.launcher.memory must be a whole number with a unit",
        "hydra.launcher.setup=['cd ${SCRATCH}']": "Write the shell's ${NAME} as $NAME",
    }.items():
        assert complaint in rig.refusal(*lab.preset, SLURM, override)


def test_the_built_in_graph_is_submitted_without_torch(slurm, rig):
    rig.env["PYTHONPROFILEIMPORTTIME"] = "1"
    points = rig("-m", "seed=0,1", SLURM, NO_WAIT, HELD)
    imported = {line.rpartition("|")[2].strip() for line in rig.stderr.splitlines()}
    assert "hydra" in imported and imported.isdisjoint({"torch", "optuna", "submitit"})
    distinct = {stage["key"] for point in points for stage in point["stages"]}
    assert len(slurm.jobs(rig.store)) == len(distinct)


def test_a_search_runs_on_slurm(lab, slurm, rig):
    goal = "hydra.sweeper={objective:score/value,direction:minimize,n_trials:3,n_jobs:3}"
    points = lab(SLURM, "hydra/sweeper=optuna", goal, "offset=int(interval(0,1000))")
    assert [point["trial"]["state"] for point in points] == ["complete"] * 3
    assert list(slurm.jobs(rig.store).values()) == ["COMPLETED"] * (2 + 3)


def test_two_users_share_a_store_and_its_jobs(lab, slurm, rig, colleague):
    store = colleague.folder / "store"
    lab("seed=0", SLURM, NO_WAIT, HELD, "target=train", f"store={store}")
    held = list(slurm.jobs(store))
    sweep = (*lab.preset, "seed=0,1", SLURM, NO_WAIT, f"store={store}")
    assert "submitted 3 jobs to Slurm, attached to 2" in colleague(*sweep).stderr
    assert "left 2 of other users" in colleague("cancel", f"--store={store}").stdout
    colleague(*sweep)
    slurm("scontrol", "release", *held)
    slurm.drain()
    points = lab("seed=0,1", f"store={store}")
    assert states(points, "score") == ["cached"] * 2
    owners = [Path(stage["path"]).owner() for stage in points[0]["stages"]]
    assert owners == ["root", "root", "nobody"]


def test_a_pruned_trial_gives_up_its_job(lab, slurm, rig):
    search = "hydra.sweeper={objective:wander/loss,direction:minimize,prune:wander/loss}"
    sampling = "hydra.sweeper={n_trials:2,n_jobs:1,startup_trials:1,sampler:random,seed:3}"
    points = lab(SLURM, "hydra/sweeper=optuna", search, sampling, "target=wander", "offset=0,1,2,9")
    assert [point["trial"]["state"] for point in points] == ["complete", "pruned"]
    slurm.drain()
    assert sorted(slurm.jobs(rig.store).values()) == ["CANCELLED", "COMPLETED"]
    assert [run["status"] for run in lab.verb("ls")] == ["complete", "planned"]
