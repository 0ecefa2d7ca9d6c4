from tests.apps.conftest import App
from tests.slurm.sandbox import until


def test_an_apps_jobs_run_what_was_submitted_and_survive_a_requeue(slurm, rig):
    app, on_slurm = App(rig), {"launcher": "hydrarig_slurm"}
    given = "lr=1,2", "act=steps", "hydra.launcher.resume=true", "hydra.launcher.untracked=[hold]"
    held = "hydra.launcher.wait=false", "hydra.launcher.options=['--hold']"
    assert [point["status"] for point in app(*given, *held, **on_slurm)] == ["submitted"] * 2
    first, second = sorted(slurm.jobs(rig.store))
    assert "main" in rig.raw("status").stdout
    app.edit("train.py", '{"first": first}', '{"first": -1}')
    (app.folder / "hold").touch()
    slurm("scontrol", "release", first)
    until((app.job_folder() / "step-2").exists)
    slurm("scancel", "-s", "USR2", first)
    until(lambda: slurm.jobs(rig.store)[first] == "PENDING")
    (app.folder / "hold").unlink()
    slurm("scontrol", "release", second)
    until(lambda: set(slurm.jobs(rig.store).values()) == {"COMPLETED"})
    app.edit("train.py", '{"first": -1}', '{"first": first}')
    points = app(*given, **on_slurm)
    assert [(p["stages"][0]["state"], p["metrics"]["main/first"]) for p in points] == [
        ("cached", 3),
        ("cached", 0),
    ]
