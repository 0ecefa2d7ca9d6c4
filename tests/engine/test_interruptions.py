"""Signals, takeovers and links, through real launches."""

import json
import os
import signal
import time
from pathlib import Path

import pytest

# `pause` waits at one step for as long as the file `hold` exists.
PRELUDE = """
import os, signal, subprocess, sys, time
def pause(now=True):
    if now and os.path.exists("hold"):
        open("holding", "w").close()
        while os.path.exists("hold"):
            time.sleep(0.01)

def run(ctx, scale, seed, **more):
"""


def stage(lab, body):
    lines = "".join(f"    {line}\n" for line in body.strip("\n").splitlines())
    lab.write("lab/second.py", PRELUDE + lines)


def held(lab, *arguments):
    lab.write("hold", "")
    process = lab.start(*arguments)
    lab.await_file("holding")
    (lab.folder / "holding").unlink()
    return process


def interrupt(lab, *arguments, number=signal.SIGINT):
    """As a terminal or Slurm does it: to every process. Returns what the launch said."""
    process = held(lab, *arguments)
    os.killpg(process.pid, number)
    time.sleep(0.2)
    (lab.folder / "hold").unlink()
    return process.communicate(timeout=60)[1]


def last(lab, *arguments):
    point = lab.run(*arguments)
    return point["metrics"]["second/value"], point["stages"][1]["state"]


def is_alive(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and status.read_text().rpartition(") ")[2][0] != "Z"


@pytest.mark.parametrize(
    "body",
    [
        "try:\n    pause(); value = 'whole'\nexcept:\n    value = 'part'",
        "value = ['whole']\nsignal.signal(signal.SIGINT, lambda *_: value.append('part'))\n"
        "signal.signal(signal.SIGTERM, signal.SIG_IGN); pause(); value = value[-1]",
        "try:\n    pause(); value = 'whole'\nexcept:\n    value = 'part'\n"
        "seen = [value]\nfor step in ctx.steps(3, seen=seen): pass\nvalue = seen[0]",
    ],
    ids=["bare except", "own handler", "caught before a loop"],
)
def test_a_stage_that_swallows_the_stop_is_not_kept(lab, body):
    stage(lab, body + "\nreturn {'value': value}")
    interrupt(lab)
    assert last(lab) == ("whole", "ran")


@pytest.mark.parametrize("call", ["os.system(command)", "subprocess.call(command, shell=True)"])
def test_a_step_whose_child_the_signal_killed_is_not_saved(lab, call):
    body = f"""
failures = 0
for step in ctx.steps(4):
    command = "[ -e hold ] && touch holding && sleep 3; true" if step == 2 else "true"
    failures += bool({call})
return {{"value": failures}}"""
    stage(lab, body)
    interrupt(lab, "checkpoint_seconds=0")
    assert last(lab) == (0, "resumed")


def test_what_cannot_be_saved_is_named_on_the_terminal(lab):
    body = """
squares, total = (k * k for k in range(9)), 0
for step in ctx.steps(4):
    total += next(squares); pause(step == 2)
return {"value": total}"""
    stage(lab, body)
    assert "`squares` is a generator" in interrupt(lab)
    assert last(lab) == (14, "ran")


def test_a_checkpoint_that_does_not_fit_costs_no_second_command(lab):
    body = """
rows = [0] * (2 if os.path.exists("hold") else 3)
for step in ctx.steps(4):
    rows.append(step); pause(step == 2)
return {"value": len(rows)}"""
    stage(lab, body)
    interrupt(lab)
    assert last(lab) == (7, "ran")
    assert "starts again" in lab.rig.stderr


def test_a_checkpoint_holds_no_secret(lab):
    body = """
urls = []
for step in ctx.steps(4):
    urls.append(f"{step}?{more['token']}"); pause(step == 2)
return {"value": sum(url.endswith(more["token"]) for url in urls)}"""
    stage(lab, body)
    lab.edit("conf/experiment/lab.yaml", "params: {scale", 'params: {token: "${secret:T}", scale')
    lab.rig.env["T"] = "made-up-token"
    interrupt(lab)
    assert not [p for p in lab.store.rglob("*") if p.is_file() and b"made-up" in p.read_bytes()]
    assert last(lab) == (4, "resumed")


def test_resuming_leaves_alone_what_lies_behind_links(lab):
    body = """
(ctx.out / "early").symlink_to(os.path.abspath("mine"))
(ctx.out / "swapped").mkdir()
(ctx.out / "swapped/notes").write_text("the stage's")
for step in ctx.steps(4):
    if step == 1:
        (ctx.out / "swapped/notes").unlink(); (ctx.out / "swapped").rmdir()
        (ctx.out / "swapped").symlink_to(os.path.abspath("mine"))
    pause(step == 2)
return {"value": (ctx.out / "swapped").is_symlink()}"""
    stage(lab, body)
    lab.write("mine/notes", "first")
    interrupt(lab)
    lab.write("mine/notes", "second")
    lab.write("mine/more", "third")
    assert last(lab) == (True, "resumed")
    assert sorted(path.read_text() for path in (lab.folder / "mine").iterdir()) == [
        "second",
        "third",
    ]


@pytest.mark.parametrize("ending", ["returns", "is killed", "dies with its launch"])
def test_children_end_with_the_stage(lab, ending):
    body = f"""
os.system("setsid sleep 60 & echo $! > child")
if {ending == "is killed"}:
    os.kill(os.getpid(), signal.SIGKILL)
pause()"""
    stage(lab, body)
    if ending == "dies with its launch":
        lab.kill(held(lab))
    else:
        lab.run(status=int(ending == "is killed"))
    assert not is_alive(int((lab.folder / "child").read_text()))


TRAINER = """
with open(ctx.work / "state", "a+") as state, open(ctx.out / "result", "w") as result:
    with open("paths", "a") as paths:
        print(ctx.out, ctx.work, file=paths)
    print("began", file=state, flush=True)
    if not os.path.exists("successor"):
        try:
            pause()
        finally:
            for file in (state, result) * os.path.exists("slow"):
                print("late", file=file, flush=True)
            open("woke", "w").close()
    elif os.path.exists("slow"):
        open("waiting", "w").close()
        while not os.path.exists("woke"):
            time.sleep(0.01)
    print("done", file=result)
return {"value": (ctx.work / "state").read_text(), "key": ctx.key}"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_paths_stay_once_the_holder_is_dead(lab, number):
    stage(lab, TRAINER)
    interrupt(lab, number=number)
    lab.write("successor", "")
    point = lab.run()
    assert point["metrics"]["second/value"] == "began\nbegan\n"
    assert point["metrics"]["second/key"] == point["stages"][1]["key"]
    first, second = (lab.folder / "paths").read_text().splitlines()
    assert first == second
    assert not (Path(point["stages"][1]["path"]) / "state").exists()


def test_a_paused_holder_cannot_touch_its_successor(lab):
    stage(lab, TRAINER)
    paused = held(lab)
    os.killpg(paused.pid, signal.SIGSTOP)
    try:
        for lease in lab.store.glob("work/second/*.lease"):  # as it lapses after half a minute
            lease.unlink()
        lab.write("successor", "")
        lab.write("slow", "")
        successor = lab.start()
        lab.await_file("waiting")
        (lab.folder / "hold").unlink()
    finally:
        os.killpg(paused.pid, signal.SIGCONT)
    point = json.loads(successor.communicate(timeout=60)[0])
    paused.communicate(timeout=60)
    assert point["metrics"]["second/value"] == "began\nbegan\n"
    assert (Path(point["stages"][1]["path"]) / "result").read_text() == "done\n"
    assert "ok" in lab.verb("verify")
