import json
import os
import shutil
from pathlib import Path


def test_ls_leads_with_the_metrics_of_most_runs(lab):
    lab.run("target=first")
    lab.sweep("scale=1,2")
    header = lab.verb("ls").partition("\n")[0].split()
    assert [name.partition("/")[0] for name in header if "/" in name][:2] == ["second", "first"]


def test_ls_show_and_diff(lab):
    a, b, _ = lab.sweep("scale=1,3,2")
    header, _, *rows = lab.verb("ls", "--sort", "second/value", "-r").splitlines()
    assert header.split() == ["run", "created", "status", "scale", "second/value"]
    assert [row.split()[-1] for row in rows] == ["27", "18", "9"]
    (line,) = lab.verb("ls", "--json", "second/value>10", "scale!=2").splitlines()
    assert json.loads(line)["id"] == b["id"]
    assert "Did you mean scale?" in lab.rig.refusal("ls", "scal=1")
    assert "hydrarig --config-dir conf +experiment=lab scale=3" in lab.verb("show", b["id"][:6])
    assert json.loads(lab.verb("show", a["stages"][0]["key"][:8]))["params"] == {"size": 3}
    difference = lab.verb("diff", a["id"][:6], b["id"][:6])
    assert "setting scale: 1 -> 3" in difference
    assert "they share it" in difference
    # A changed default was never typed, and still tells runs apart.
    lab.edit("conf/experiment/lab.yaml", "size: 3", "size: 4")
    lab.run("scale=1")
    assert lab.verb("ls").split()[3:5] == ["scale", "size"]


def test_why_names_the_setting_the_file_and_the_module(lab):
    lab.run()
    assert lab.verb("why", *lab.arguments).count("stored") == 2
    lab.edit("lab/helper.py", "0", "1")
    lab.edit("numbers.txt", "1", "5")
    answer = lab.verb("why", "--store", "outputs", *lab.arguments, "size=4")
    for cause in (
        "setting size: 3 -> 4",
        "numbers.txt) changed",
        "module lab.helper",
        "input first",
    ):
        assert cause in answer
    assert "lab.second" not in answer
    assert len(lab.executions()) == 2


def test_verify_names_the_damaged_file(lab):
    point = lab.run()
    assert "ok: 2 stage results" in lab.verb("verify", point["id"][:6])
    lab.edit(Path(point["stages"][0]["path"]) / "total", "9", "8")
    assert "total has changed" in lab.verb("verify", status=1)


def test_reproduce_runs_the_stored_source(lab):
    point = lab.run()
    lab.write("lab/helper.py", "import os\ndef offset():\n    return os.getpid()")
    unrepeatable = lab.run()
    shutil.rmtree(lab.folder / "lab")
    assert lab.verb("reproduce", point["id"]).count("identical") == 2
    assert len(lab.executions()) == 6
    answer = lab.verb("reproduce", unrepeatable["id"], "--scratch", "again", status=1)
    assert "total has changed" in answer


def test_use_keeps_a_result_across_an_edit_and_on_record(lab):
    key = lab.run()["stages"][0]["key"]
    lab.edit("lab/helper.py", "0", "1")
    point = lab.run(f"use.first={key[:7]}", "scale=2")
    assert [(stage["state"]) for stage in point["stages"]] == ["cached", "ran"]
    assert point["metrics"]["second/value"] == 18
    assert "used" in lab.verb("show", point["id"])
    assert "by use" in lab.verb("reproduce", point["id"])


def test_gc_deletes_only_when_told_and_only_what_no_kept_run_needs(lab):
    lab.sweep("size=1,2", "scale=1,2")
    assert "freed 0.00 MB" in lab.verb("gc", "--delete")
    assert "would free" in lab.verb("gc", "--keep", "size=1", "scale=1")
    assert len(list(lab.store.glob("stages/*/*"))) == 6
    lab.verb("gc", "--keep", "size=1", "scale=1", "--delete")
    assert len(list(lab.store.glob("stages/*/*"))) == 2
    assert lab.states("size=1", "scale=1") == ["cached", "cached"]
    lab.verb("verify")
    next(lab.store.glob("runs/*/run.json")).write_text("")
    assert "cannot tell what run" in lab.rig.refusal("gc", "--delete")


def test_gc_leaves_the_users_own_files_in_a_store(lab):
    lab.run()
    areas = ["inputs", "work", "sources", "tensorboard", "damaged", "stages", "runs"]
    own = [
        f"{area}/{name}" for area in areas for name in ("a/b/c.txt", "a/.env", ".keep", "d.json")
    ]
    draft = f"stages/first/.{'0' * 64}.{'a' * 12}"
    for name in (*own, draft):
        lab.write(f"outputs/{name}", "mine")
        os.utime(lab.store / name, (0, 0))
    lab.verb("gc", "--drop", "seed=0", "--delete")
    assert [name for name in (*own, draft) if not (lab.store / name).exists()] == [draft]
    assert not list(lab.store.glob("stages/*/*/provenance.json"))


def test_gc_spares_a_running_sweep(lab):
    wait = """    import os, time
    open("here", "w")
    while not os.path.exists("go"):
        time.sleep(0.01)
"""
    lab.edit("lab/second.py", "    return", wait + "    return")
    process = lab.start("size=1,2", "workers=1")
    lab.await_file("here")
    lab.verb("gc", "--drop", "seed=0", "--delete")
    lab.write("go", "")
    process.communicate()
    assert process.returncode == 0
    assert len(lab.executions()) == 4
