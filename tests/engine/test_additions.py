import json
from pathlib import Path

READER = """
import os, time
def run(ctx, scale, seed):
    folder = ctx.inputs["first"]
    seen = sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))
    with open(folder / "cache", "x") as cache:
        cache.write(str(scale))
    open(f"began-{scale}", "w")
    while scale == 7 and not os.path.exists("go"):
        time.sleep(0.01)
    return {"seen": " ".join(seen), "cache": (folder / "cache").read_text(), "at": str(folder)}
"""
OWN = "elapsed.txt log metrics.jsonl provenance.json total"


def set_aside(lab, name):
    return sorted(path.read_text() for path in lab.store.glob(f"added/first/*/{name}"))


def test_additions_cost_nothing_are_not_seen_and_are_kept(lab):
    lab.write("lab/second.py", READER)
    folder = Path(lab.run()["stages"][0]["path"])
    for name in ("notes/today.txt", ".DS_Store"):
        lab.write(folder / name, "mine")
    assert "notes was added" in lab.verb("verify")
    point = lab.run("scale=2")
    assert [stage["state"] for stage in point["stages"]] == ["cached", "ran"]
    assert point["metrics"]["second/seen"] == OWN
    assert str(lab.store / "added") in Path(point["stages"][1]["path"], "log").read_text()
    lab.write(folder / "notes/today.txt", "more")
    lab.verb("gc", "--drop", "seed=0", "--delete")
    assert not folder.exists()
    assert set_aside(lab, "notes/today.txt") == ["mine", "more"]
    assert set_aside(lab, "cache") == ["1.0", "2"]


def test_a_running_stage_keeps_its_cache_while_a_later_one_does_not_see_it(lab):
    lab.write("lab/second.py", READER)
    slow = lab.start("scale=7")
    try:
        lab.await_file("began-7*")
        later = lab.run("scale=2")["metrics"]
    finally:
        lab.write("go", "")
    assert json.loads(slow.communicate()[0])["metrics"]["second/cache"] == "7"
    assert (later["second/seen"], later["second/cache"]) == (OWN, "2")
    assert Path(later["second/at"], "total").read_text() == "9"
    assert set_aside(lab, "cache") == ["2", "7"]
    lab.verb("gc", "--drop", "seed=0", "--delete")
    assert not list(lab.store.glob("stages/*/*"))


def test_a_stage_that_changes_its_input_still_fails(lab):
    lab.edit(
        "lab/second.py",
        "    return",
        "    (ctx.inputs['first'] / 'total').write_text('1')\n    return",
    )
    assert lab.states(status=1) == ["ran", "failed"]
    assert "total has changed. Inputs are read-only" in lab.rig.stderr
