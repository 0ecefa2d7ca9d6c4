"""Interruptions of real launches. The loop's own guarantees are in test_context.py."""

import json
import signal
from pathlib import Path

import pytest

from benchmarks.soak import soak_user_stage

LOOP = """
import os, random, time
import numpy as np

def run(ctx, scale, seed):
    state = {"total": 0.0}
    for step in ctx.steps(40, state=state):
        state["total"] += random.random() + np.random.random()
        ctx.log(total=state["total"])
        if step >= 20 and os.path.exists("hold"):
            open("holding", "w").close()
            time.sleep(3)
    return {"total": state["total"], "threads": ctx.threads}
"""


@pytest.fixture
def held(lab):
    """Starts a launch, and returns it once its loop is half way."""
    lab.write("lab/second.py", LOOP)

    def start(*arguments):
        lab.write("hold", "")
        process = lab.start(*arguments)
        lab.await_file("holding")
        return process

    return start


def finish(lab, *arguments):
    (lab.folder / "hold").unlink()
    point, calm = lab.run(*arguments), lab.run("store=calm")
    assert point["stages"][1]["state"] == "resumed"
    assert point["metrics"]["second/total"] == calm["metrics"]["second/total"]
    logs = [(Path(p["stages"][1]["path"]) / "metrics.jsonl").read_text() for p in (point, calm)]
    assert logs[0] == logs[1]
    assert [json.loads(line)["step"] for line in logs[0].splitlines()] == list(range(40))
    return point


def test_sigkill_continues_from_the_checkpoint_with_the_same_threads(lab, held):
    lab.kill(held("checkpoint_seconds=0", "threads=2"))
    (log,) = lab.store.glob("work/second/*/*/out/metrics.jsonl")
    with log.open("a") as torn:
        torn.write('{"step": 21, "to')
    assert finish(lab, "threads=1")["metrics"]["second/threads"] == 2


def test_ctrl_c_checkpoints_and_exits(lab, held):
    process = held()
    process.send_signal(signal.SIGINT)
    _, errors = process.communicate(timeout=25)
    assert process.returncode == 130
    assert "Traceback" not in errors
    finish(lab)


def test_workers_of_a_killed_launcher_checkpoint_and_leave(lab, held):
    process = held()
    process.kill()
    process.communicate(timeout=25)  # its pipes close only when the workers have left
    finish(lab)


def test_another_device_type_is_refused_and_the_checkpoint_kept(lab, held):
    lab.kill(held("checkpoint_seconds=0"))
    assert lab.states("device=cuda", status=1) == ["cached", "failed"]
    assert "made with device=cpu" in lab.rig.stderr
    finish(lab)


def test_a_full_disk_fails_the_stage_and_loses_nothing(lab, held):
    # No file may grow from step 30 on, which is how a full disk looks to the process.
    fill = """        if step == 30 and os.path.exists("full"):
            import resource
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        ctx.log("""
    lab.edit("lab/second.py", "        ctx.log(", fill)
    lab.write("full", "")
    assert lab.states("checkpoint_seconds=0", status=1) == ["ran", "failed"]
    assert "File too large" in lab.rig.stderr
    assert not list(lab.store.glob("stages/second/*"))
    (lab.folder / "full").rename(lab.folder / "hold")
    finish(lab)


def test_a_kill_before_each_change_to_the_store(lab):
    """Each launch dies a few writes, renames or new folders later than the one before."""
    lab.write("lab/second.py", LOOP.replace("steps(40", "steps(3"))
    hook = """
    import os, signal, sys
    def count(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in ("os.rename", "os.mkdir")) and "/outputs/" in str(arguments[0]):
            os.write(tally, b".")
            if os.fstat(tally).st_size >= int(os.environ["DIE_AT"]):
                os.killpg(0, signal.SIGKILL)
    tally = os.open("tally", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    sys.addaudithook(count)
    """
    calm = lab.run("store=calm")
    lab.write("hook/sitecustomize.py", hook)
    lab.rig.env["PYTHONPATH"] = f"{lab.folder / 'hook'}:{Path(__file__).parents[2] / 'src'}"
    for deaths, die_at in enumerate(range(1, 400, 4)):
        lab.write("tally", "")
        lab.rig.env["DIE_AT"] = str(die_at)
        done = lab.rig.raw(*lab.arguments, "checkpoint_seconds=0", "output=json")
        if done.returncode != -signal.SIGKILL:
            assert deaths >= 8
            break
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["metrics"] == calm["metrics"]
    assert "ok" in lab.verb("verify")


def test_random_kills_of_a_torch_stage(tmp_path):
    report = soak_user_stage(tmp_path, kills=3, seed=0)
    assert report.kills >= 3
    assert report.mismatches == []


def test_a_kill_while_the_lease_was_being_written(lab):
    stage = lab.run("dry_run=true")["stages"][0]
    lab.write(f"outputs/work/first/{stage['key']}.lease", "")
    process = lab.start()
    try:
        lab.await_file("outputs/stages/second/*")
    finally:
        lab.kill(process)
