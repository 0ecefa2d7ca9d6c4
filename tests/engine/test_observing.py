"""What a stage uses without declaring it, what must never count, and how users overrule both."""

import json
import shutil
import subprocess
import time
from pathlib import Path

import h5py
import pytest


def stage(lab, *body, top=""):
    lines = "".join(f"    {line}\n" for line in body)
    lab.write(
        "lab/second.py", f"import os, subprocess, sys\n{top}\ndef run(ctx, scale, seed):\n{lines}"
    )


def value(lab, *arguments):
    point = lab.run(*arguments)
    return point["metrics"].get("second/value"), point["stages"][1]["state"]


def declare(lab, line):
    lab.edit(
        "conf/experiment/lab.yaml", "    needs: [first]\n", f"    needs: [first]\n    {line}\n"
    )


def follows(lab, edit, cause):
    before, _ = value(lab)
    assert value(lab) == (before, "cached")
    edit()
    assert cause in lab.verb("why", *lab.arguments)
    after = value(lab)
    assert after[1] == "ran" and after[0] != before


def test_a_file_that_only_c_code_reads(lab):
    def write(number):
        with h5py.File(lab.folder / "data/table.h5", "w") as file:
            file["x"] = number

    lab.write("data/other", "")
    write(1)
    stage(lab, "return {'value': int(h5py.File('data/table.h5')['x'][()])}", top="import h5py")
    follows(lab, lambda: write(2), "file data/table.h5 (read at run time) changed")


@pytest.mark.parametrize(
    ("command", "edited"),
    [
        ("[sys.executable, 'tools/main.py']", "tools/part.py"),
        ("[sys.executable, 'tools/reader.py']", "tools/number"),
        ("'sh tools/outer.sh', shell=True", "tools/inner.sh"),
    ],
)
def test_what_child_processes_load(lab, command, edited):
    lab.write("tools/main.py", "import part")
    lab.write("tools/part.py", "print(1)")
    lab.write("tools/reader.py", "print(open('tools/' + 'number').read())")
    lab.write("tools/number", "1")
    lab.write("tools/outer.sh", "sh tools/inner.sh")
    lab.write("tools/inner.sh", "echo 1")
    stage(lab, f"return {{'value': int(subprocess.check_output({command}))}}")
    follows(lab, lambda: lab.edit(edited, "1", "22"), edited)


def test_a_scene_and_its_parts_beside_a_module_that_is_loaded_by_name(lab):
    lab.write("robots/__init__.py", "")
    lab.write("robots/arm.xml", '<mujoco><include file="../parts/body.xml"/></mujoco>')
    body = '<mujoco><worldbody><body><geom size="1" mass="3"/></body></worldbody></mujoco>'
    lab.write("parts/body.xml", body)
    lab.write(
        "robots/arm.py", "import mujoco\nM = mujoco.MjModel.from_xml_path(__file__[:-2] + 'xml')"
    )
    stage(lab, "return {'value': __import__('robots.arm').arm.M.body_mass[1]}")
    follows(lab, lambda: lab.edit("parts/body.xml", '"3"', '"4"'), "parts/body.xml")


@pytest.mark.parametrize(
    ("expression", "name", "cause"),
    [
        ("getattr(__import__('importlib').import_module('empty'), 'K', 0)", "empty.py", "empty.K"),
        ("bool(__import__('importlib.util').util.find_spec('added'))", "added.py", "added"),
        ("os.path.getsize('empty' + '.py'[: seed + 3])", "empty.py", "empty.py"),
        ("subprocess.run([sys.executable, '-m', 'empty'], env={}).returncode", "empty.py", "empty"),
        ("dict(os.environ).get('MODE')", "MODE", "variable MODE"),
        ("subprocess.getoutput('echo $MODE')", "MODE", "variable MODE"),
    ],
)
def test_less_direct_uses(lab, expression, name, cause):
    def edit():
        text = "K = 1\nif __name__ == '__main__': exit(3)"
        lab.rig.env.update(MODE="x") if name == "MODE" else lab.write(name, text)

    lab.write("empty.py", "")
    stage(lab, f"return {{'value': {expression}}}")
    follows(lab, edit, cause)


def test_a_shared_library(lab):
    def build(number):
        lab.write("k.c", f"int k(void) {{ return {number}; }}")
        subprocess.run(["cc", "-shared", "-o", "libk.so", "k.c"], cwd=lab.folder, check=True)

    build(1)
    stage(
        lab,
        "return {'value': ctypes.CDLL('./lib' + 'k.s' + 'o'[:seed + 1]).k()}",
        top="import ctypes",
    )
    follows(lab, lambda: build(2), "libk.so")


def test_variables_by_name_or_prefix_are_followed_and_never_stored(lab):
    found = "[v for k, v in os.environ.items() if k.startswith('LAB_')]"
    stage(lab, f"return {{'value': len({found}) + len(open(os.environ['PLACE'] + '/x').read())}}")
    lab.write("made-up-place/x", "1")
    lab.rig.env["PLACE"] = "made-up-place"
    follows(lab, lambda: lab.rig.env.update(LAB_MODE="made-up-mode"), "variable LAB_*")
    follows(lab, lambda: lab.write("made-up-place/x", "22"), "${PLACE}/x")
    assert not [p for p in lab.store.rglob("*") if p.is_file() and b"made-up" in p.read_bytes()]


def test_thousands_of_files(lab):
    for number in range(2100):
        lab.write(f"many/{number % 3}/{number}", "1")
    stage(lab, "return {'value': sum(int(open(f'many/{n % 3}/{n}').read()) for n in range(2100))}")
    follows(lab, lambda: lab.edit("many/1/4", "1", "2"), "folder many/1")


@pytest.mark.parametrize(
    "body",
    [
        "open('scratch', 'w').write(str(scale)); open('scratch').read()",
        "subprocess.run(['sh', '-c', f'echo {scale} > scratch']); open('scratch').read()",
        "os.path.exists('cache') or open('cache', 'w').write('x'); open('cache').read()",
        "os.makedirs('all', exist_ok=True); os.listdir('all'); open(f'all/{scale}', 'w')",
        "n = os.path.exists('count') and open('count').read(); open('count', 'w').write(f'{n}.')",
        "os.listdir('.'); os.listdir(ctx.out.parents[3]); open('/proc/uptime').read()",
        "os.environ.get('SLURM_JOB_ID'), os.getenv('RANK'), dict(os.environ), os.environ.copy()",
        "import tempfile; open(tempfile.mkdtemp(dir='.') + '/x', 'w+').read()",
        "import sqlite3; sqlite3.connect('x.db').execute(f'create table t{scale:.0f} (x)')",
    ],
)
def test_an_unchanged_repeat_runs_nothing(lab, body):
    stage(lab, body)
    lab.rig.env.update(SLURM_JOB_ID="1", RANK="0", UNRELATED="a")
    lab.sweep("scale=1,2,3", "workers=1")
    lab.rig.env.update(SLURM_JOB_ID="2", RANK="1", UNRELATED="b")
    assert {s["state"] for point in lab.sweep("scale=1,2,3") for s in point["stages"]} == {"cached"}


def test_a_file_edited_after_the_stage_read_it(lab):
    lab.write("k", "1")
    wait = "while not os.path.exists('hold'): open('holding', 'w').close(); time.sleep(0.01)"
    stage(
        lab,
        "k = int(open('k').read()); time.sleep(0.05)",
        wait,
        "return {'value': k}",
        top="import time",
    )
    process = lab.start()
    lab.await_file("holding")
    lab.write("k", "2")
    lab.write("hold", "")
    process.communicate()
    assert value(lab) == (2, "ran")


@pytest.mark.parametrize("edited", ["before", "after"])
def test_own_checkpoints_last_while_what_they_were_made_from_does(lab, edited):
    lab.write("before", "1")
    lab.write("after", "not a number")
    body = [
        "kept, k = ctx.work / 'kept', open('before').read()",
        "began = kept.read_text() if kept.exists() else 'afresh'",
        "kept.write_text(k); time.sleep(0.05)",
        "return {'value': began, 'last': os.path.exists('hold') or int(open('after').read())}",
    ]
    stage(lab, *body, top="import time")
    lab.run(status=1)
    lab.write(edited, "2")
    lab.write("hold", "")
    assert value(lab)[0] == {"before": "afresh", "after": "1"}[edited]


def test_untracked_things_do_not_count_until_they_are_tracked_again(lab):
    stage(
        lab,
        "return {'value': K + int(open('k').read() + os.environ['K'])}",
        top="from lab.k import K",
    )
    lab.edit("conf/experiment/lab.yaml", "untracked: [", "untracked: [k, K, lab.k, ")
    for number, state in ((1, "ran"), (2, "cached")):
        lab.write("k", str(number))
        lab.write("lab/k.py", f"K = {number}")
        lab.rig.env["K"] = str(number)
        assert value(lab) == (12, state)
    lab.edit("conf/experiment/lab.yaml", "[k, K, ", "[")
    assert value(lab) == (24, "ran")


def test_a_versioned_input_is_keyed_by_its_version_alone(lab):
    lab.write("big/x", "1")
    declare(lab, "files: {big: {path: big, version: '2012'}}")
    stage(lab, "return {'value': int((ctx.inputs['big'] / 'x').read_text())}")
    assert value(lab) == (1, "ran")
    lab.write("big/x", "2")
    assert value(lab) == (1, "cached")
    assert value(lab, "stages.second.files.big.version=2013") == (2, "ran")
    assert "share results" in lab.refusal("-m", "stages.second.files.big.path=big,lab")


def test_a_declared_folder_is_walked_once_and_still_watched(lab):
    lab.write("big/x", "1")
    declare(lab, "files: {big: big}")
    stage(lab, "return {'value': int((ctx.inputs['big'] / 'x').read_text())}")
    hook = """
    import os, sys
    tally = os.open("walks", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    def count(event, arguments):
        if event == "os.scandir" and str(arguments[0]).endswith("big"):
            os.write(tally, b".")
    sys.addaudithook(count)
    """
    lab.write("hook/sitecustomize.py", hook)
    lab.rig.env["PYTHONPATH"] = f"{lab.folder / 'hook'}:{Path(__file__).parents[2] / 'src'}"
    time.sleep(0.02)
    lab.sweep("scale=1,2,3")
    assert (lab.folder / "walks").read_text() == "."
    lab.write("lab/helper.py", "def offset():\n    open('big/x', 'w').write('7')\n    return 0")
    assert lab.states(status=1) == ["ran", "failed"]
    assert "big has changed" in lab.rig.stderr


def test_dependants_are_reused_only_if_files_and_metrics_are_the_same(lab):
    stage(lab, "(ctx.out / 'link').symlink_to(ctx.inputs['first'] / 'total')")
    lab.run()
    lab.edit("lab/helper.py", "return 0", "return 1 - 1")
    point = lab.run()
    assert [stage["state"] for stage in point["stages"]] == ["ran", "cached"]
    lab.verb("gc", "--keep", point["id"], "--delete")
    assert (Path(point["stages"][1]["path"]) / "link").read_text() == "9"
    assert "ok" in lab.verb("verify")
    assert "identical" in lab.verb("reproduce", point["id"])
    lab.edit("lab/first.py", '{"total": total}', '{"total": -total}')
    assert lab.states() == ["ran", "ran"]


def test_force_computes_again_and_keeps_the_old_result_until_then(lab):
    stage(lab, "assert not os.path.exists('hold')", "return {'value': os.getpid()}")
    first = value(lab)[0]
    lab.write("hold", "")
    assert lab.states("rig.force=[second]", status=1) == ["cached", "failed"]
    assert value(lab) == (first, "cached")
    (lab.folder / "hold").unlink()
    second, state = value(lab, "rig.force=[second]")
    assert second != first and state == "ran"
    assert value(lab) == (second, "cached")
    assert "Did you mean second" in lab.refusal("rig.force=[secnd]")


def test_accept_takes_what_differs_only_in_code_and_says_so(lab):
    lab.sweep("size=3,4")
    lab.edit("lab/helper.py", "return 0", "return 100")
    points = lab.sweep("size=3,4,5", "rig.accept=[first]")
    assert [point["metrics"]["second/value"] for point in points] == [9, 12, 115]
    assert [stage["state"] for stage in points[0]["stages"]] == ["cached", "cached"]
    record = json.loads((Path(points[0]["stages"][0]["path"]) / "provenance.json").read_text())
    assert record["accepted"]["differences"] == ["module lab.helper changed"]
    assert value(lab) == (9, "cached")
    lab.write("numbers.txt", "6")
    assert value(lab, "rig.accept=[first]") == (118, "ran")


def test_accept_continues_an_interrupted_stage(lab):
    loop = ["total = 0", "for step in ctx.steps(5):", "    total += 1 if step < 3 else BUG"]
    stage(lab, *loop, "return {'value': total}")
    lab.run("checkpoint_seconds=0", status=1)
    lab.edit("lab/second.py", "1 if step < 3 else BUG", "10")
    assert value(lab, "rig.accept=[second]") == (23, "resumed")


def test_mappings_keep_their_order_and_their_keys(lab):
    lab.write("lab/second.py", "def run(ctx, scale, seed):\n    return {'value': repr(scale)}")
    lab.edit("conf/experiment/lab.yaml", "scale: 1.0", "scale: {b: {2: x, 1.5: y}, a: 0}")
    assert value(lab) == ("{'b': {2: 'x', 1.5: 'y'}, 'a': 0}", "ran")
    lab.edit("conf/experiment/lab.yaml", "{2: x", "{'2': x")
    assert value(lab) == ("{'b': {'2': 'x', 1.5: 'y'}, 'a': 0}", "ran")
    lab.edit("conf/experiment/lab.yaml", "{'2': x, 1.5: y}", "{1.5: y, '2': x}")
    assert value(lab) == ("{'b': {1.5: 'y', '2': 'x'}, 'a': 0}", "ran")


def test_a_chain_of_two_thousand_stages(lab):
    lab.write("lab/link.py", "def run(ctx, fail=False):\n    assert not fail")
    chain = [f"  s{n}: {{_target_: lab.link.run, needs: [s{n - 1}]}}" for n in range(1, 2000)]
    chain.append("  s0: {_target_: lab.link.run, params: {fail: true}}")
    head = "# @package _global_\ntarget: s1999\nstages:"
    lab.write("conf/experiment/lab.yaml", "\n".join([head, *chain]))
    assert lab.states(status=1) == ["failed"] + ["skipped"] * 1999


def test_the_way_that_parameters_are_built_is_in_the_key(lab, tmp_path_factory):
    root = Path(__file__).parents[2]
    copy = tmp_path_factory.mktemp("copy")
    shutil.copytree(root / "src", copy / "src", ignore=shutil.ignore_patterns("__pycache__"))
    (copy / "conf").symlink_to(root / "conf")
    lab.rig.env["PYTHONPATH"] = str(copy / "src")
    before = lab.run("dry_run=true")["id"]
    for module, is_same in (("store/garbage.py", True), ("params/build.py", False)):
        with (copy / "src/hydrarig/engine" / module).open("a") as file:
            file.write("CHANGED = True\n")
        assert (lab.run("dry_run=true")["id"] == before) == is_same
