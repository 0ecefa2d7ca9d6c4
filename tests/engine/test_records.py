"""A run's record says what is so."""

import json
import shutil

from hydrarig import open_run, open_runs


def listed(lab, *terms):
    return [json.loads(line) for line in lab.verb("ls", "--json", *terms).splitlines()]


def test_points_that_share_a_result_keep_their_settings(lab):
    sweep = "+decay=0,1,2", "+began=${now:%f}"
    (id,) = {point["id"] for point in lab.sweep(*sweep)}
    lab.sweep(*sweep)
    runs = open_runs(lab.store)
    assert [(run.id, run.config["decay"]) for run in runs] == [(id, 0), (id, 1), (id, 2)]
    assert open_run(id[:6], lab.store).settings["decay"] == 0
    assert open_run(runs[2].name, lab.store).overrides[1] == "+decay=2"
    assert [run["name"] for run in listed(lab, "decay=1")] == [runs[1].name]
    assert len(lab.verb("export").splitlines()) == 4

    lab.verb("gc", "--drop", "decay=0", "--delete")
    lab.verb("gc", "--keep", runs[2].name, "--delete")
    lab.run("+decay=2", sweep[1])
    assert [run.name for run in open_runs(lab.store)] == [runs[2].name]
    assert open_run(id, lab.store).status == "complete" and len(lab.executions()) == 2


def test_an_archive_holds_the_points_that_were_chosen(lab):
    lab.sweep("+decay=0,1,2")
    lab.verb("export", "decay=1,2", "--out", "runs.zip")
    for _ in range(2):
        lab.verb("import", "runs.zip", "--store", "other")
    assert sorted(run.config["decay"] for run in open_runs(lab.folder / "other")) == [1, 2]


def test_use_says_which_settings_it_contradicts(lab):
    use = "use.second=" + lab.run()["stages"][1]["key"][:8]
    lab.edit("lab/helper.py", "0", "1")
    assert "contradictions" not in lab.run(use)
    lab.write("numbers.txt", "5")
    point = lab.run(use, "seed=7", "size=4")
    assert point["contradictions"] == [
        "use.second was made with seed=0, not 7",
        "use.second was made with size=3, not 4",
        "use.second was made with stages.first.files.numbers holding other data",
    ]
    assert lab.rig.stderr.splitlines() == point["contradictions"]
    assert "seed=0, not 7" in lab.verb("show", open_runs(lab.store)[-1].name)


def test_a_run_without_its_result_is_not_complete(lab):
    lab.edit(
        "lab/second.py",
        "    return",
        "    assert not __import__('os').path.exists('broken')\n    return",
    )
    point = lab.run()
    shutil.rmtree(point["stages"][1]["path"])
    assert [(run["status"], run["metrics"]) for run in listed(lab)] == [
        ("missing", {"first/total": 9})
    ]
    assert "not in the store" in lab.verb("verify", status=1)
    lab.write("broken", "")
    lab.run(status=1)
    assert listed(lab)[0]["status"] == "failed"
    (lab.folder / "broken").unlink()
    lab.run()
    assert listed(lab)[0]["status"] == "complete"
