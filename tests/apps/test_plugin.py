import json
import os
import signal
import subprocess
import sys

from hydrarig.launch.options import OPTION_KEYS
from hydrarig.launch.shipped import launch_keys
from tests.slurm.sandbox import until


def test_a_job_sees_what_it_does_under_hydras_own_launcher(app):
    given = "lr=2", "options.mode=SLOW", "hydra.job.chdir=true", "act=names"
    app(*given, launcher="basic")
    expected = json.loads((app.job_folder() / "seen.json").read_text())
    written = (app.job_folder() / ".hydra/config.yaml").read_text()
    assert expected["follows"] == 204 and expected["cwd"] and expected["set"] == "in train"
    (point,) = app(*given)
    folder = app.job_folder()
    assert str(folder.readlink()) == point["stages"][0]["path"]
    assert json.loads((folder / "latest").read_text()) == expected
    assert (folder / ".hydra/config.yaml").read_text() == written
    assert (folder / "ended").exists() and (folder / "log.app/mine").read_text() == "kept"
    assert "training with" in (folder / "train.log").read_text() and "training with" in app.stderr
    assert point["metrics"] == {"main/value": 20}
    assert app.stderr.count("the sweep is over") == 1


def test_only_what_changes_a_job_runs_it_again(app):
    assert app.states("lr=1,2") == ["ran", "ran"]
    app.edit("conf/config.yaml", "lr: 1", "lr: 1  # a comment")
    app.edit("train.py", "never called", "still never called")
    assert app.states("lr=3,2", "hydra.launcher.workers=1") == ["ran", "cached"]
    assert (app.job_folder(1) / "seen.json").exists()
    app.edit("models.py", "slope * x", "slope * x + 1")
    assert "module models" in app.rig.raw("why", "train.py", "-m", "lr=2").stdout
    assert app("lr=2")[0]["metrics"] == {"main/value": 21}
    app.edit("train.py", "2 * value", "value + value")
    assert app.states("lr=2") == ["ran"]
    assert app.states("lr=2", "hydra.launcher.force=[main]") == ["ran"]
    assert len((app.folder / "calls").read_text().split()) == 6


def test_the_verbs_take_its_runs_and_no_variable_is_stored(app):
    app.rig.env |= {"APP_TOKEN": "s3cret-t0ken", "APP_COPIED": "c0pied-value"}
    quiet = "hydra/job_logging=stdout", "hydra.job.env_copy=[APP_COPIED]"
    first, second = app("lr=1,2", *quiet, script=("-m", "train"))
    assert json.loads((app.job_folder() / "seen.json").read_text())["token"] == 12
    for path in filter(os.path.isfile, app.rig.store.rglob("*")):
        assert b"s3cret" not in path.read_bytes() and b"c0pied" not in path.read_bytes(), path
    assert first["id"][:8] in app.rig.raw("ls", "lr=1", "device!=cpu").stdout
    assert "lr" in app.rig.raw("diff", first["id"], second["id"]).stdout
    assert "python -m train -m lr=1" in app.rig.raw("show", first["id"]).stdout
    (app.folder / "models.py").unlink()
    app.edit("train.py", "cfg.lr += 100", "cfg.lr += 5")
    assert "identical" in (done := app.rig.raw("reproduce", first["id"])).stdout, done
    app.rig.env["APP_TOKEN"] = "another-token"
    assert "APP_TOKEN differs" in app.rig.raw("reproduce", first["id"]).stdout


def test_a_secret_is_no_part_of_the_key(app):
    for value, state in (("first-secret", "ran"), ("second-secret", "cached")):
        app.rig.env["APP_KEY"] = value
        assert app.states("token=${secret:APP_KEY}") == [state]
    assert "training with ${APP_KEY}" in (app.job_folder() / "log").read_text()


def test_a_failed_job_fails_the_sweep_after_the_rest_have_run(app):
    assert app.states("lr=1,2", "act=raise", status=1) == ["failed", "ran"]
    assert "Error executing job with overrides: ['lr=1'" in app.stderr
    assert "it diverged" in app.stderr and (app.job_folder() / "train.log").exists()


def test_nothing_is_seeded(app):
    first, second = app("lr=1,2", "act=draw")
    assert first["metrics"] != second["metrics"]


def test_an_interrupted_job_keeps_its_folder_only_if_asked_to(app):
    (app.folder / "hold").touch()
    steps = "act=steps", "hydra.launcher.untracked=[hold]"
    process = app.start("lr=1,2", *steps, "hydra.launcher.workers=2")
    until(lambda: len(list(app.folder.glob("multirun/*/*/step-2"))) == 2)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    (app.folder / "hold").unlink()
    (resumed,) = app("lr=1", *steps, "hydra.launcher.resume=true")
    assert resumed["metrics"] == {"main/first": 3} and resumed["stages"][0]["state"] == "resumed"
    assert app("lr=2", *steps)[0]["metrics"] == {"main/first": 0}


def test_a_wrong_setting_is_refused_by_name(app):
    app("hydra.launcher.workers=0", status=1)
    assert app.stderr.startswith("hydrarig: hydra.launcher.workers must be null or at least 1")


def test_every_launch_key_is_offered():
    assert launch_keys().keys() == OPTION_KEYS


def test_other_apps_import_nothing_of_the_engine():
    code = (
        "import sys, hydra.core.plugins as p; p.Plugins.instance();"
        "print(*sorted(name for name in sys.modules if name.startswith('hydrarig')))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert loaded == ["hydrarig", "hydrarig.launch", "hydrarig.launch.shipped"]


def test_a_sweeper_gets_each_value_cached_or_not(app):
    app("lr=1")
    points = app("hydra/sweeper=climbing")
    assert [(p["overrides"], p["stages"][0]["state"], p["metrics"]) for p in points] == [
        (["lr=1"], "cached", {"main/value": 10}),
        (["lr=10"], "ran", {"main/value": 100}),
    ]
    app("hydra/sweeper=climbing", "hydra.launcher.wait=false", launcher="hydrarig_slurm", status=1)
    assert "hydra.launcher.wait must be true" in app.stderr


def test_arguments_that_the_script_keeps_from_hydra_are_in_the_key(app):
    app.edit("train.py", "    main()", "    SIZE = sys.argv.pop(1)\n    main()")
    app.edit("train.py", "random.random()", "SIZE")
    for size in ("small", "large"):
        (point,) = app("act=draw", script=("train.py", size))
        assert point["metrics"] == {"main/value": size}


def test_ctrl_c_stops_the_sweep(app):
    (app.folder / "hold").touch()
    process = app.start("lr=1,2", "act=steps", "hydra.launcher.workers=1")
    until(lambda: list(app.folder.glob("multirun/*/0/step-2")))
    os.killpg(process.pid, signal.SIGINT)
    assert "the same command continues" in process.communicate()[1]
    assert process.returncode == 130 and (app.folder / "calls").read_text() == "1\n"


def test_debugging_has_the_terminal(app):
    app.edit("train.py", "return random.random()", "return input()")
    command = ["train.py", "-m", "act=draw", "hydra/launcher=hydrarig", "hydra.launcher.debug=true"]
    done = subprocess.run(
        [sys.executable, *command], cwd=app.folder, input=b"typed\n", capture_output=True
    )
    assert b"typed" in done.stdout, done.stderr
