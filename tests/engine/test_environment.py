"""Values from the environment reach the stage, and nothing that is stored or shown."""

import json
import os
import subprocess

import pytest
from omegaconf import OmegaConf

from hydrarig.engine.environment import forget_checked, reveal
from hydrarig.engine.errors import UserError
from hydrarig.engine.masking import masks
from hydrarig.launch.concealment import shell_line
from hydrarig.launch.resolve import register_resolvers, resolve

EXPERIMENT = """
# @package _global_
target: fetch
fail: false
tracker: {key: "${oc.env:UNUSED}"}
stages:
  fetch:
    _target_: lab.fetch.run
    files: {rows: "${oc.env:DATA}/rows"}
    params:
      url: "https://${oc.env:ACCOUNT}@host"
      token: "${secret:TOKEN}"
      count: "${oc.decode:${oc.env:OMP_NUM_THREADS}}"
      fail: "${fail}"
"""
FETCH = """
import os, subprocess

def run(ctx, url: str, token: str, count: int, fail: bool):
    with open("received", "w") as file:
        print(url, token, count, ctx.inputs["rows"].read_text(), file=file)
    for letter in token:
        os.write(1, letter.encode())
    print(" step", count, ctx.inputs["rows"], ctx.out, flush=True)
    subprocess.run(["sh", "-c", "echo child $UNUSED"])
    ctx.note(used=token)
    if fail:
        raise RuntimeError(f"refused {token!r} at {url}")
    return {"source": url}
"""


@pytest.fixture
def fetch(lab):
    lab.write("conf/experiment/lab.yaml", EXPERIMENT)
    lab.write("lab/fetch.py", FETCH)
    lab.write("private-data/rows", "abc")
    lab.rig.env |= {
        "UNUSED": "private-unused",
        "DATA": str(lab.folder / "private-data"),
        "ACCOUNT": "private-account",
        "TOKEN": "private-to\\ken",
        "OMP_NUM_THREADS": "7",  # which the engine sets anew for its workers
    }
    return lab


@pytest.fixture
def variables(monkeypatch):
    register_resolvers()
    values = {"A": "private-a", "N": "12", "K": "left", "M": "{x: [1, private-m]}", "P": "A"}
    for name, value in values.items():
        monkeypatch.setenv(name, value)
    yield
    forget_checked()
    masks.clear()


def leaks(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return [path for path in files if b"private-" in path.read_bytes()]


@pytest.mark.parametrize(
    "text",
    [
        "x${oc.env:A}y${secret:A}",
        "${oc.decode:${oc.env:N}}",
        "${oc.decode:${secret:M}}",
        "n=${oc.decode:'[${oc.env:N}, ${oc.env:A}]'}",
        "${decoded.x}",
        "${oc.create:${oc.env:M}}",
        "${table.${oc.env:K}}",
        "${oc.select:table.${oc.env:K}}",
        "${oc.select:absent,${oc.env:A}}",
        "${omit:table,${oc.env:K}}",
        "${oc.dict.values:table}",
        "${oc.env:${oc.env:P}}",
        "${oc.env:UNSET_NAME,${oc.env:A}}",
        "${secret:UNSET_NAME,null}",
        "${shout:${oc.env:A}}",
    ],
)
def test_stand_ins_reveal_what_omegaconf_gives(variables, text):
    OmegaConf.register_new_resolver("shout", lambda word: word + "!", replace=True)
    tree = {"value": text, "table": {"left": 1, "right": "${oc.env:A}"}}
    tree["decoded"] = "${oc.create:${oc.env:M}}"
    expected = OmegaConf.to_container(OmegaConf.create(tree), resolve=True)
    stored = json.dumps(resolve(tree))
    assert "private" not in stored
    forget_checked()
    assert reveal(json.loads(stored)) == expected


def test_a_default_is_not_from_the_environment(variables):
    assert resolve({"a": "${oc.env:UNSET_NAME,plain}"}) == {"a": "plain"}


def test_a_changed_variable_is_refused_by_name(variables, monkeypatch):
    config = resolve({"a": "${oc.decode:${oc.env:N}}"})
    forget_checked()
    monkeypatch.setenv("N", "13")
    with pytest.raises(UserError, match="variable N differs"):
        reveal(config)


def test_a_script_reads_the_variable_itself(variables):
    line = shell_line(resolve({"line": "echo 'it is ${oc.env:A}' $N"})["line"])
    assert "private" not in line
    assert subprocess.check_output(["bash", "-c", line], text=True) == "it is private-a 12\n"


def test_only_the_stage_sees_the_values(fetch):
    failed = fetch.run("fail=true", status=1)
    assert "refused '${TOKEN}' at https://${ACCOUNT}@host" in failed["stages"][0]["error"]
    assert "Traceback" in next(fetch.store.glob("work/fetch/*/log")).read_text()
    shown = fetch.rig.stderr
    point = fetch.run()
    received = (fetch.folder / "received").read_text()
    assert received == "https://private-account@host private-to\\ken 7 abc\n"
    log = next(fetch.store.glob("stages/fetch/*/log")).read_text()
    assert log.startswith("${TOKEN} step 7 ${DATA}/rows") and log.endswith("child ${UNUSED}\n")
    shown += json.dumps([failed, point]) + fetch.verb(*fetch.arguments, "--cfg", "job", "--resolve")
    shown += fetch.rig.refusal(*fetch.arguments, "fail=${oc.env:ACCOUNT}")
    assert "private-" not in shown and not leaks(fetch.store)
    assert 'got "7"' not in fetch.refusal("fail=${oc.env:OMP_NUM_THREADS}")


def test_a_variable_is_in_the_key_and_a_secret_is_not(fetch):
    first = fetch.run()["id"]
    del fetch.rig.env["TOKEN"], fetch.rig.env["UNUSED"]
    assert fetch.states() == ["cached"]
    assert "TOKEN is not set" in fetch.rig.refusal("reproduce", first)
    assert "TOKEN is not set" in fetch.refusal("store=other")
    fetch.rig.env["TOKEN"] = "private-rotated"
    assert fetch.run("store=other", "dry_run=true")["id"] == first
    assert "identical" in fetch.verb("reproduce", first, "--scratch", "again")
    fetch.verb("export", first, "--inputs", "--out", "run.zip")
    fetch.verb("import", "run.zip", "--store", "copy")
    assert list(fetch.folder.glob("copy/inputs/*/rows"))
    assert not leaks(fetch.folder / "again") + leaks(fetch.folder / "copy")
    fetch.rig.env["ACCOUNT"] = "private-second"
    assert fetch.run("dry_run=true")["id"] != first
    assert "ACCOUNT differs" in fetch.rig.refusal("reproduce", first)


def test_a_store_from_the_environment_under_a_stock_launcher(fetch):
    fetch.rig.env["SCRATCH"] = str(scratch := fetch.folder / "private-scratch")
    done = fetch.verb(*fetch.arguments, "store=${oc.env:SCRATCH}/out", "hydra/launcher=basic")
    assert "${SCRATCH}/out/stages" in done and list(scratch.glob("out/stages/fetch/*"))
    assert not leaks(scratch)


def test_a_queued_job_reads_the_variables_again(fetch):
    tools = {
        "scontrol": "echo 'ClusterName = mock'; echo 'MaxArraySize = 0'",
        "squeue": "",
        "sbatch": "export -p > submitted; echo 1",
        "srun": 'shift 2; exec "$@"',
    }
    for name, body in tools.items():
        fetch.write(f"bin/{name}", f"#!/bin/sh\n{body}\n")
        (fetch.folder / "bin" / name).chmod(0o755)
    fetch.rig.env["PATH"] = f"{fetch.folder}/bin:{os.environ['PATH']}"
    fetch.rig.env["SCRATCH"] = str(scratch := fetch.folder / "private-scratch")
    launcher = "hydra/launcher=slurm", "hydra.launcher.wait=false"
    setup = "hydra.launcher.setup=['echo ${secret:UNUSED} > prepared']"
    fetch.run(*launcher, setup, "store=${oc.env:SCRATCH}")
    (script,) = scratch.glob("slurm/*/job.sh")

    def job(change=""):
        command = ["sh", "-c", f". ./submitted; {change} bash {script}"]
        return subprocess.run(command, cwd=fetch.folder, capture_output=True, text=True)

    assert "ACCOUNT differs" in job("ACCOUNT=private-second").stderr
    assert not (fetch.folder / "received").exists()
    assert job().returncode == 0
    assert (fetch.folder / "prepared").read_text() == "private-unused\n"
    assert not leaks(scratch)
