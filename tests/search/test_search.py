import json
import os
import shlex
import shutil
import signal
import time
from pathlib import Path

import pytest

BOWL = ("--config-dir", "conf", "+experiment=bowl", "-m")
LINE = "x=interval(-4,4)"


@pytest.fixture(autouse=True)
def project(rig):
    shutil.copytree(Path(__file__).parent / "project", rig.folder, dirs_exist_ok=True)


def completions(rig):
    return (rig.folder / "completions").read_text().splitlines()


def x_of(point):
    return float(next(line for line in point["overrides"] if line.startswith("x="))[2:])


def trial_states(points):
    return [point["trial"]["state"] for point in points]


def test_trials_share_stages_and_the_best_command_is_a_cache_hit(rig):
    space = ("x=range(-1,3)", "kind=choice('a b','$(c)')", "hydra.sweeper.n_trials=12")
    done = rig.raw(*BOWL, *space, "store=my store")
    assert done.returncode == 0, done.stderr
    finished = completions(rig)
    assert finished.count("prepare") == 1 and len(set(finished)) == len(finished) <= 1 + 8
    program, *arguments = shlex.split(done.stdout.splitlines()[-1])
    (point,) = rig(*arguments)
    assert program == "hydrarig" and point["metrics"]["fit/loss"] == 0
    assert {stage["state"] for stage in point["stages"]} == {"cached"}


def test_a_killed_study_continues_to_the_same_trials(rig):
    calm = rig(*BOWL, LINE, "store=calm")
    launch = rig.start(*BOWL, LINE)
    while not list(rig.store.glob("studies/*/3.json")):
        assert launch.poll() is None
        time.sleep(0.02)
    os.killpg(launch.pid, signal.SIGKILL)
    launch.communicate()
    points = rig(*BOWL, LINE)
    assert [(p["id"], p["trial"]) for p in points] == [(p["id"], p["trial"]) for p in calm]
    assert points[0]["stages"][-1]["state"] == "cached"

    longer = rig(*BOWL, LINE, "hydra.sweeper.n_trials=7")
    assert [point["stages"][-1]["state"] for point in longer] == ["cached"] * 6 + ["ran"]
    (study,) = rig.store.glob("studies/*")
    assert all(json.loads(path.read_text())["format"] for path in study.iterdir())


def test_an_edit_makes_no_trial_stale(rig):
    arguments = (*BOWL, LINE, "hydra.sweeper.n_trials=2")
    before = rig(*arguments)
    source = rig.folder / "bowl.py"
    source.write_text(source.read_text().replace("(x - 1)", "(x + 1)"))
    after = rig(*arguments)
    assert list(map(x_of, after)) == list(map(x_of, before))
    assert [p["trial"]["values"] for p in after] == [[(x_of(p) + 1) ** 2] for p in after]


def test_several_objectives_give_the_pareto_front(rig):
    goals = "hydra.sweeper={objective:[fit/loss,fit/size],direction:[minimize,maximize]}"
    points = rig(*BOWL, LINE, goals)
    scores = [((x_of(point) - 1) ** 2, abs(x_of(point))) for point in points]
    front = {
        point["id"]
        for point, (loss, size) in zip(points, scores)
        if not any(other < loss and larger > size for other, larger in scores)
    }
    named = {line.split()[4].strip(",") for line in rig.stderr.splitlines() if "best:" in line}
    assert named == front


def test_a_poor_trial_is_stopped_and_stays_pruned(rig):
    (rig.folder / "poor-trials-are-slow").touch()  # 200 s each, unless pruned
    pruning = "hydra.sweeper={prune:fit/loss,startup_trials:1,n_jobs:1,sampler:random,seed:3}"
    points = rig(*BOWL, "x=choice(1,2,20,30)", pruning)
    poor = [point for point in points if x_of(point) > 10]
    assert x_of(points[0]) < 10 and poor
    assert set(trial_states(poor)) == {"pruned"}
    assert not [line for line in completions(rig) if line.startswith(("fit 20", "fit 30"))]
    assert trial_states(rig(*BOWL, "x=choice(1,2,20,30)", pruning)) == trial_states(points)
    assert " ran " not in rig.stderr


def test_failed_trials_do_not_end_the_search(rig):
    space = ("kind=broken,diverging,sound", "hydra.sweeper={sampler:random,n_trials:12}")
    points = rig(*BOWL, *space, status=1)
    states = {point["overrides"][-1]: point["trial"]["state"] for point in points}
    assert states == {"kind=broken": "failed", "kind=diverging": "failed", "kind=sound": "complete"}
    assert rig.stderr.splitlines()[-1].endswith("kind=sound")


def test_a_dry_run_stores_nothing(rig):
    points = rig(*BOWL, "x=tag(log,interval(1e-5,1e-4))", "dry_run=true")
    assert len(points) == 2 and all(1e-5 <= x_of(point) <= 1e-4 for point in points)
    assert not rig.store.exists()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["x=tag(log,interval(0,1))"], "must lie above 0"),
        (["shape.width=interval(1,9)"], "shape.width must be"),
        ([LINE, "shape.width=0"], "shape.width must be at least 1"),
        ([LINE, "hydra.sweeper.direction=null"], "minimize or maximize for each of fit/loss"),
        ([LINE, "hydra.sweeper.objective=fti/loss"], "Did you mean fit?"),
        ([LINE, "hydra/launcher=joblib"], "local or slurm"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(rig, arguments, complaint):
    assert complaint in rig.refusal(*BOWL, *arguments)


def test_a_misspelt_objective_ends_the_search_at_the_first_result(rig):
    done = rig.raw(*BOWL, LINE, "hydra.sweeper={objective:fit/los,n_jobs:1}")
    assert done.returncode == 2 and "Did you mean fit/loss?" in done.stderr
    assert len(completions(rig)) == 2
