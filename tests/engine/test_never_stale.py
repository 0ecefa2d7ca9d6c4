import json
import shutil
import time
from pathlib import Path

import pytest

from hydrarig.engine.keys import digests


def test_a_second_launch_executes_nothing_and_imports_no_stage_code(lab):
    assert lab.run()["metrics"] == {"first/total": 9, "second/value": 9.0}
    lab.rig.env["PYTHONPROFILEIMPORTTIME"] = "1"
    assert lab.states() == ["cached", "cached"]
    assert len(lab.executions()) == 2
    imported = {line.rpartition("|")[2].strip() for line in lab.rig.stderr.splitlines()}
    assert "hydra" in imported
    assert not imported & {"torch", "numpy", "lab"}


def test_an_edit_reruns_only_the_stages_that_it_affects(lab):
    lab.run()
    lab.edit("lab/helper.py", "def offset():", '# Why.\ndef offset( ):\n    """Zero."""')
    assert lab.states() == ["cached", "cached"]
    lab.edit("lab/second.py", "* scale", "/ scale")
    assert lab.states() == ["cached", "ran"]
    lab.edit("lab/helper.py", "return 0", "return 5")
    assert lab.run()["metrics"]["second/value"] == 14
    lab.edit("conf/experiment/lab.yaml", "size: 3", "size: 4")
    assert lab.run()["metrics"]["second/value"] == 17
    lab.edit("numbers.txt", "1 2", "1 3")
    assert lab.run()["metrics"]["second/value"] == 21


def test_placement_and_paths_are_not_in_the_key(lab):
    first = lab.run()
    shutil.copy(lab.folder / "numbers.txt", lab.folder / "moved é (1).txt")
    moved = "stages.first.files.numbers=moved é (1).txt"
    other = lab.run(moved, "store=elsewhere", "threads=2", "workers=1", "dry_run=true")
    assert other["id"] == first["id"]
    assert other["status"] == "planned"
    assert not (lab.folder / "elsewhere").exists()


def test_a_library_upgrade_reruns_the_stages_that_import_it(lab):
    def install(version):
        shutil.rmtree(lab.folder / "site", ignore_errors=True)
        lab.write("site/gadgets/__init__.py", f"FACTOR = {version}")
        info = f"site/gadget_kit-{version}.0.dist-info"
        lab.write(f"{info}/METADATA", f"Name: gadget-kit\nVersion: {version}.0\n")
        lab.write(f"{info}/RECORD", "gadgets/__init__.py,,\n")

    lab.write(
        "lab/second.py",
        "def run(ctx, scale, seed):\n    import gadgets\n    return {'f': gadgets.FACTOR}",
    )
    lab.rig.env["PYTHONPATH"] = f"{lab.folder / 'site'}:{Path(digests.__file__).parents[3]}"
    install(1)
    lab.run()
    install(2)
    assert "library gadget-kit: 1.0 -> 2.0" in lab.verb("why", *lab.arguments)
    point = lab.run()
    assert [stage["state"] for stage in point["stages"]] == ["cached", "ran"]
    assert point["metrics"]["second/f"] == 2


@pytest.mark.parametrize(
    "load",
    [
        "__import__('importlib').import_module('lab.plug' + 'in').VALUE",
        "__import__('runpy').run_path('lab/plugin.py')['VALUE']",
        "(scope := {}, exec(open('lab/plugin.py').read(), scope))[0]['VALUE']",
    ],
)
def test_code_that_the_fingerprint_did_not_foresee(lab, load):
    lab.write("lab/plugin.py", "VALUE = 1")
    lab.write("lab/helper.py", f"def offset():\n    return {load}")
    assert lab.run()["metrics"]["second/value"] == 10
    lab.edit("lab/plugin.py", "1", "2")
    assert lab.run()["metrics"]["second/value"] == 11
    assert lab.states() == ["cached", "cached"]
    lab.edit("lab/plugin.py", "2", "1")
    assert lab.run()["metrics"]["second/value"] == 10
    assert len(lab.executions()) == 4


def test_a_cached_numba_kernel_follows_an_edit_to_what_it_imports(lab):
    lab.write("lab/constants.py", "OFFSET = 1")
    kernel = """
    import numba
    from .constants import OFFSET
    @numba.njit(cache=True)
    def offset():
        return OFFSET
    """
    lab.write("lab/helper.py", kernel)
    assert lab.run()["metrics"]["first/total"] == 10
    assert list(lab.folder.glob("lab/__pycache__/*.nbi"))
    lab.edit("lab/constants.py", "1", "2")
    assert lab.run()["metrics"]["first/total"] == 11


def test_a_damaged_result_is_set_aside_reported_and_recomputed(lab):
    folder = Path(lab.run()["stages"][0]["path"])
    damages = [
        lambda: lab.edit(folder / "total", "9", "8"),
        lambda: (folder / "total").unlink(),
        lambda: lab.edit(folder / "provenance.json", '"total": 9', '"total": 7'),
    ]
    for number, damage in enumerate(damages, 1):
        damage()
        point = lab.run(f"scale={number + 1}")
        assert point["metrics"] == {"first/total": 9, "second/value": 9 * (number + 1)}
        assert point["stages"][0]["state"] == "ran"
        assert "damaged" in lab.rig.stderr
        assert len(list(lab.store.glob("damaged/first/*"))) == number


def test_a_parent_that_comes_out_differently_invalidates_its_dependants(lab):
    lab.write("lab/helper.py", "import os\ndef offset():\n    return os.getpid()")
    shutil.rmtree(lab.run()["stages"][0]["path"])
    metrics = lab.run()["metrics"]
    assert metrics["second/value"] == metrics["first/total"]


def test_config_and_source_are_frozen_at_launch(lab):
    wait = """
    import os, time
    def offset():
        while not os.path.exists("go"):
            time.sleep(0.01)
        return 0
    """
    lab.write("lab/helper.py", wait)
    process = lab.start("seed=0,1")
    lab.await_file("executions")
    lab.edit("conf/experiment/lab.yaml", "scale: 1.0", "scale: 5.0")
    (lab.folder / "lab/second.py").unlink()
    lab.write("go", "")
    points = map(json.loads, process.communicate()[0].splitlines())
    assert [point["metrics"]["second/value"] for point in points] == [9, 9]


def test_an_input_file_that_changes_under_a_stage_fails_it(lab):
    lab.write(
        "lab/helper.py", "def offset():\n    open('numbers.txt', 'w').write('7 7')\n    return 0"
    )
    assert lab.states(status=1) == ["failed", "skipped"]
    assert "numbers.txt has changed" in lab.rig.stderr


def test_no_state_passes_between_stages(lab):
    stage = """
    import os, random, numpy
    def run(ctx, scale, seed):
        seen = hasattr(numpy, "mark") or "MARK" in os.environ or os.getcwd() == "/"
        numpy.mark = os.environ["MARK"] = "1"
        os.chdir("/")
        return {"seen": seen, "draw": random.random() + numpy.random.random()}
    """
    lab.write("lab/second.py", stage)
    metrics = [point["metrics"] for point in lab.sweep("scale=1,2", "seed=0,1", "workers=1")]
    assert not any(each["second/seen"] for each in metrics)
    draws = [each["second/draw"] for each in metrics]
    assert draws[:2] == draws[2:]
    assert draws[0] != draws[1]


def test_the_digest_cache_is_used_yet_sees_an_edit_that_keeps_size_and_mtime(lab, monkeypatch):
    lab.write("big", "a" * 2_000_000)
    monkeypatch.setattr(digests, "_SETTLED_NS", 20_000_000)
    time.sleep(0.05)
    before = digests.content_digest(lab.folder / "big", lab.store)
    with monkeypatch.context() as patch:
        patch.setattr(digests, "file_digest", lambda path: pytest.fail("hashed again"))
        assert digests.content_digest(lab.folder / "big", lab.store) == before
    lab.edit("big", "a", "b")
    assert digests.content_digest(lab.folder / "big", lab.store) != before
