"""What people see of a running stage: the debugger, logs, trackers, pictures and the Python API."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

import hydrarig
from hydrarig.engine.errors import UserError

LOOP = """
import logging, os, time
def run(ctx, scale, seed):
    for step in ctx.steps(6):
        logging.getLogger("lab").info("at %s", step)
        ctx.log(loss=1 / (step + 1))
        assert not (step == 3 and os.path.exists("full"))
        while step == 3 and os.path.exists("hold"):
            open("holding", "w").close()
            time.sleep(0.01)
    return {"value": 7}
"""


def test_a_breakpoint_reads_the_terminal_only_in_debug(lab):
    lab.write("lab/second.py", "def run(ctx, scale, seed):\n    breakpoint()\n    return {}")
    lab.run(status=1)
    assert "rig.debug=true" in lab.rig.stderr
    command = [sys.executable, "-m", "hydrarig", *lab.arguments, "rig.debug=true", "output=json"]
    done = subprocess.run(command, cwd=lab.folder, input=b"p scale + 41\nc\n", capture_output=True)
    assert b"(Pdb) 42.0" in done.stderr
    assert json.loads(done.stdout)["status"] == "complete"


def test_ls_and_logs_follow_a_running_stage(lab):
    lab.write("lab/second.py", LOOP)
    lab.write("hold", "")
    launch = lab.start()
    lab.await_file("holding")
    (run,) = hydrarig.open_runs(lab.store)
    assert "running" in lab.verb("ls")
    assert lab.verb("logs", run.id, "second").endswith("[lab][INFO] at 3\n")
    following = lab.rig.start("logs", run.id, "-f")
    assert following.stdout.readline() == "==> second <==\n"
    (lab.folder / "hold").unlink()
    launch.communicate()
    assert following.wait(30) == 0
    assert [line[-1] for line in following.stdout.read().splitlines()] == list("012345")


def test_a_killed_stage_is_not_running(lab):
    lab.write("lab/second.py", LOOP)
    lab.write("hold", "")
    launch = lab.start()
    lab.await_file("holding")
    lab.kill(launch)
    assert hydrarig.open_runs(lab.store)[0].status == "planned"


def interrupted_once(lab, tracker):
    lab.write("lab/second.py", LOOP)
    lab.write("full", "")
    lab.run(f"rig.tracker={tracker}", "checkpoint_seconds=0", status=1)
    (lab.folder / "full").unlink()
    assert lab.states(f"rig.tracker={tracker}") == ["cached", "resumed"]
    assert "missed" not in lab.rig.stderr


def test_mlflow_gets_one_run_with_each_step_once(lab, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    interrupted_once(lab, "mlflow")
    from mlflow import MlflowClient

    client = MlflowClient((lab.store / "trackers/mlflow").as_uri())
    runs = client.search_runs([client.get_experiment_by_name(lab.folder.name).experiment_id])
    (run,) = (run for run in runs if run.info.run_name.startswith("second"))
    history = sorted((m.step, m.value) for m in client.get_metric_history(run.info.run_id, "loss"))
    assert history == [(step, 1 / (step + 1)) for step in range(6)]
    assert (run.info.status, run.data.metrics["result/value"]) == ("FINISHED", 7)
    assert run.data.params["scale"] == "1.0"


@pytest.fixture
def offline(lab):
    lab.rig.env.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", HOME=str(lab.folder))


def test_wandb_continues_its_run(lab, offline):
    interrupted_once(lab, "wandb")
    files = lab.store.glob("trackers/wandb/offline-run-*/*.wandb")
    parts = [path for path in files if b"second " in path.read_bytes()]
    assert len({path.name for path in parts}) == 1
    sent = b"".join(path.read_bytes() for path in parts)
    assert b"0.3333333" in sent and b"0.1666666" in sent and b"result/value" in sent


def test_a_stage_with_its_own_wandb_run_in_its_folder_is_kept(lab, offline):
    body = "import wandb\ndef run(ctx, scale, seed):\n    wandb.init(dir=ctx.out).log({'x': 1})"
    lab.write("lab/second.py", body)
    assert [lab.states()[1] for _ in range(2)] == ["ran", "cached"]


def test_the_report_shows_the_last_picture_of_each_name(lab):
    body = """
    import numpy as np
    def run(ctx, scale, seed):
        for step in ctx.steps(7):
            ctx.log(**{"val/sample": np.full((8, 8 + step, 3), 9, np.uint8)}, row=np.zeros(3))
    """
    lab.write("lab/second.py", body)
    folder = Path(lab.run()["stages"][1]["path"])
    last = json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])
    assert (folder / last["val/sample"]).exists() and last["row"] == [0, 0, 0]
    lab.verb("report", "--out", "report.html")
    page = (lab.folder / "report.html").read_text()
    assert page.count("data:image/png") == 1
    assert "second · val_sample" in page and 'width="14"' in page


def test_run_launches_from_inside_an_event_loop(lab, monkeypatch):
    monkeypatch.chdir(lab.folder)

    async def cell():
        return hydrarig.run(["+experiment=lab", "scale=1,2"], config_dir="conf")

    assert [run.metrics["second/value"] for run in asyncio.run(cell())] == [9, 18]
    lab.edit("lab/helper.py", "return 0", "return 1")
    (run,) = hydrarig.run("+experiment=lab store=other", "conf")
    assert (run.metrics["second/value"], run.store.root.name) == (10, "other")
    with pytest.raises(UserError, match="Did you mean scale"):
        hydrarig.run(["+experiment=lab", "scael=1"], "conf")
