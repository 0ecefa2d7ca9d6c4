import json
import os
import signal
from collections import Counter
from pathlib import Path

from hydrarig.engine.store.attempt import Attempt
from hydrarig.engine.store.results import Store


def test_eight_overlapping_sweeps_compute_each_stage_once(lab):
    lab.write("lab/helper.py", "import time\ndef offset():\n    time.sleep(0.5)\n    return 0")
    sweeps = [(f"size={n % 3},{(n + 1) % 3}", f"scale={n % 2},2") for n in range(8)]
    launches = [lab.start(*sweep) for sweep in sweeps]
    ran = Counter()
    for launch in launches:
        output, errors = launch.communicate()
        assert launch.returncode == 0, errors
        stages = [stage for line in output.splitlines() for stage in json.loads(line)["stages"]]
        ran.update({stage["key"] for stage in stages if stage["state"] == "ran"})
    assert len(lab.executions()) == len(set(lab.executions())) == 3 + 9
    assert list(ran.values()) == [1] * 12
    assert not list(lab.store.glob("work/*/*"))


def test_a_job_that_raises_is_reported_skips_its_dependants_and_is_retried(lab):
    lab.edit("lab/first.py", "    total =", "    assert size != 2 or open('mended')\n    total =")
    points = lab.sweep("size=1,2,3", status=1)
    assert [point["status"] for point in points] == ["complete", "failed", "complete"]
    first, second = points[1]["stages"]
    assert (first["state"], second["state"]) == ("failed", "skipped")
    assert "FileNotFoundError" in lab.rig.stderr
    assert "assert size != 2" in (Path(first["path"]) / "log").read_text()
    assert len(list(lab.store.glob("stages/first/*"))) == 2
    assert lab.verb("ls", "status=failed").count("failed") == 1
    lab.write("mended", "")
    states = [point["stages"][1]["state"] for point in lab.sweep("size=1,2,3")]
    assert states == ["cached", "ran", "cached"]


def test_a_killed_job_spares_the_rest_unless_fail_fast(lab):
    kill = "    import os\n    size == 1 and os.kill(os.getpid(), 9)\n    total ="
    lab.edit("lab/first.py", "    total =", kill)
    points = lab.sweep("size=1,2", "workers=1", "fail_fast=true", status=1)
    assert [point["status"] for point in points] == ["failed", "planned"]
    points = lab.sweep("size=1,2", "workers=1", status=1)
    assert [point["status"] for point in points] == ["failed", "complete"]
    assert "SIGKILL" in lab.rig.stderr


def test_a_killed_warm_process_fails_only_its_running_stage(lab):
    kill = """    import os, time
    size == 1 and (os.kill(os.getppid(), 9), time.sleep(60))
    total ="""
    lab.edit("lab/first.py", "    total =", kill)
    points = lab.sweep("size=1,2", "workers=1", status=1)
    assert [point["status"] for point in points] == ["failed", "complete"]


def test_workers_run_side_by_side_with_a_gpu_each_and_their_threads(lab):
    stage = """
    import os, time
    def run(ctx, scale, seed):
        open(f"here-{seed}", "w").close()
        deadline = time.time() + 60
        while not os.path.exists(f"here-{1 - seed}"):
            assert time.time() < deadline
            time.sleep(0.01)
        return {"gpu": os.environ["CUDA_VISIBLE_DEVICES"], "threads": os.environ["OMP_NUM_THREADS"]}
    """
    lab.write("lab/second.py", stage)
    lab.rig.env["CUDA_VISIBLE_DEVICES"] = "4,7"
    metrics = [point["metrics"] for point in lab.sweep("seed=0,1", "workers=2", "threads=3")]
    assert {each["second/gpu"] for each in metrics} == {"4", "7"}
    assert {each["second/threads"] for each in metrics} == {"3"}


def test_a_paused_holder_cannot_publish_once_it_has_been_taken_over(lab):
    stage = """
    import os, signal
    def run(ctx, scale, seed):
        (ctx.out / "early").touch()
        if not os.path.exists("paused"):
            open("paused", "w").write(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGSTOP)
        (ctx.out / "late").mkdir(parents=True)
    """
    lab.write("lab/second.py", stage)
    holder = lab.start()
    lab.await_file("paused")
    (work,) = lab.store.glob("work/second/*/")
    Attempt.begin(work, {})
    while holder.poll() is None:
        os.killpg(holder.pid, signal.SIGCONT)
        lab.await_file("paused")
    holder.communicate()
    assert not list(lab.store.glob("stages/second/*"))
    assert (Path(lab.run()["stages"][1]["path"]) / "early").exists()


def test_the_first_publisher_wins(tmp_path):
    store = Store(tmp_path)
    for name in ("winner", "loser"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "provenance.json").write_text(name)
    assert store.publish("stage/key", tmp_path / "winner")
    assert not store.publish("stage/key", tmp_path / "loser")
    assert (store.result("stage/key") / "provenance.json").read_text() == "winner"


def test_a_stage_can_end_its_own_child_processes_inside_a_loop(lab):
    stage = """
    import multiprocessing, time
    def run(ctx, scale, seed):
        for _ in ctx.steps(1):
            child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(20,))
            child.start()
            time.sleep(0.5)
            child.terminate()
            child.join()
        return {"exit": child.exitcode}
    """
    lab.write("lab/second.py", stage)
    assert lab.run()["metrics"]["second/exit"] == -signal.SIGTERM
