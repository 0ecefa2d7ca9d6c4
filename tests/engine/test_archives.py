import hashlib
import json
import shutil
import subprocess
import zipfile

import pytest

from hydrarig.engine.disk import seal
from hydrarig.engine.errors import UserError
from hydrarig.engine.store.ignored import git_ignored
from hydrarig.engine.store.results import Store
from hydrarig.report.crate import METADATA
from hydrarig.report.unpack import import_crate

FIRST = """
import os
def run(ctx, size):
    if size == 4:
        from lab import keys
    if size == 5:
        (ctx.inputs["numbers"] / "outside/row").read_text()
    (ctx.out / "total").write_text((ctx.inputs["numbers"] / "alias").read_text())
    (ctx.out / "data").symlink_to(ctx.inputs["numbers"])
    for name in ("app/.env.local", "clone/.git/config"):
        (ctx.out / name).parent.mkdir(parents=True)
        (ctx.out / name).write_text("hush" + "hush")
"""
LOADS = """
import importlib, importlib.util, pathlib, runpy
def offset():
    here = pathlib.Path(__file__).parent
    spec = importlib.util.spec_from_file_location("c", here / "c.py")
    spec.loader.exec_module(c := importlib.util.module_from_spec(spec))
    exec((here / "d.py").read_text(), d := {})
    a = importlib.import_module("plugins.deep.a")
    return a.VALUE + runpy.run_path("lab/b.py")["VALUE"] + c.VALUE + d["VALUE"]
"""


def import_afresh(lab):
    for name in ("lab", "plugins", "data", "private", "outputs"):
        shutil.rmtree(lab.folder / name, ignore_errors=True)
    lab.verb("import", "run.zip")
    lab.verb("verify")


def test_private_things_stay_out_are_named_and_are_missed_only_where_needed(lab):
    lab.write("lab/first.py", FIRST)
    lab.write(".gitignore", "keys.py\ndata\noutputs")
    lab.write("data/total", "9")
    for name in ("lab/keys.py", "data/.env", "data/old/.git/config", "data/get.sh", "private/row"):
        lab.write(name, "'hushhush'")
    for name, target in (("alias", "total"), ("outside", "../private"), ("settings", ".env")):
        (lab.folder / "data" / name).symlink_to(target)
    points = lab.sweep("size=3,4,5", "stages.first.files.numbers=data")
    said = lab.rig.raw("export", "--out", "run.zip", "--inputs").stderr
    for name in (
        "keys.py",
        "data/.env",
        "data/old/.git",
        "get.sh",
        "outside",
        "app/.env.local",
        "clone/.git",
    ):
        assert name in said
    archive = zipfile.ZipFile(lab.folder / "run.zip")
    assert not [name for name in archive.namelist() if b"hushhush" in archive.read(name)]
    (lab.folder / "lab").rename(lab.folder / "gone")
    (lab.folder / ".gitignore").unlink()
    assert "keys.py" in lab.rig.raw("export", "--out", "later.zip").stderr
    import_afresh(lab)
    assert lab.verb("reproduce", points[0]["id"]).count("identical") == 2
    for point, name in zip(points[1:], ("the module lab.keys", "outside of the input numbers")):
        assert name in lab.verb("reproduce", point["id"], "--scratch", point["id"], status=1)
    lab.verb("export", "--out", "again.zip", "--inputs")
    lab.verb("import", "again.zip", "--store", "third")


def test_a_launch_does_not_build_on_a_result_that_lacks_a_file(lab):
    lab.edit("lab/first.py", "    return", "    (ctx.out / '.env').touch()\n    return")
    lab.run()
    lab.verb("export", "--out", "run.zip")
    shutil.rmtree(lab.store)
    lab.verb("import", "run.zip")
    assert lab.states() == ["ran", "cached"]
    assert "imported without .env" in lab.rig.stderr


def test_git_is_asked_so_that_a_tracked_file_is_not_ignored(lab):
    lab.write(".gitignore", "lab/*.py")
    for command in ("init -q", "add -f lab/first.py"):
        subprocess.run(["git", *command.split()], cwd=lab.folder, check=True)
    first, second = (str(lab.folder / f"lab/{name}.py") for name in ("first", "second"))
    assert git_ignored([first, second]) == {second}


def test_code_loaded_at_run_time_is_reproduced_as_it_was(lab):
    lab.write("lab/helper.py", LOADS)
    names = ("plugins/deep/a.py", "lab/b.py", "lab/c.py", "lab/d.py")
    for name in names:
        lab.write(name, "VALUE = 1")
    id = lab.run()["id"]
    for name in names:
        lab.write(name, "VALUE = 2")
    assert lab.verb("reproduce", id).count("identical") == 2
    lab.verb("export", "--out", "run.zip")
    import_afresh(lab)
    assert lab.verb("reproduce", id).count("identical") == 2


def test_python_files_of_an_input_go_in_only_with_the_input(lab):
    lab.write("data/sample.py", "'hushhush'")
    lab.edit("lab/first.py", '"].read_text().split()', '"].joinpath("sample.py").read_text()[:0]')
    lab.run("stages.first.files.numbers=data")
    lab.verb("export", "--out", "run.zip")
    archive = zipfile.ZipFile(lab.folder / "run.zip")
    assert not [name for name in archive.namelist() if b"hushhush" in archive.read(name)]
    import_afresh(lab)
    (run,) = (lab.store / "runs").iterdir()
    assert "--inputs would bring it" in lab.rig.refusal("reproduce", run.name)


def test_a_bad_archive_is_refused_and_leaves_nothing(lab):
    lab.run("target=first")
    lab.verb("export", "--out", "run.zip")
    archive = zipfile.ZipFile(lab.folder / "run.zip")
    files = {name: archive.read(name) for name in archive.namelist() if name != METADATA}
    provenance, config = (
        next(name for name in files if name.endswith(end)) for end in ("provenance.json", ".yaml")
    )
    record = json.loads(files[provenance])
    del record["digest"]
    outside = lab.folder / "outside"
    outside.mkdir()

    def claiming(outputs):
        return {provenance: seal(record | {"outputs": record["outputs"] | outputs}).encode()}

    spoilings = [
        ("File exists", claiming({"a": f"link:{outside}", "a/b": "folder"})),
        ("File exists", claiming({"a": f"link:{outside}", "a/b": "link:c"})),
        ("no place", claiming({"../../../../../outside/a": "link:b"})),
        ("must be a file", claiming({"plots.d": f"link:{outside}"})),
        ("not what the records name", {provenance.replace("provenance", "extra"): b""}),
        ("not what the records name", {f"inputs/{'0' * 64}/extra": b""}),
        ("far more than a record", {provenance: b"[" + b"0," * 3_000_000 + b"0]"}),
        ("has aliases", {config: b"a: &a [1]\nb: [*a, *a]"}),
        ("not a crate", {config: b"a: ["}),
    ]
    for message, changes in spoilings:
        graph = []
        with zipfile.ZipFile(lab.folder / "bad.zip", "w", zipfile.ZIP_DEFLATED) as bad:
            for name, data in (files | changes).items():
                bad.writestr(name, data)
                graph.append(
                    {"@id": name, "@type": "File", "sha256": hashlib.sha256(data).hexdigest()}
                )
            bad.writestr(METADATA, json.dumps({"@graph": graph}))
        with pytest.raises(UserError, match=message):
            import_crate(lab.folder / "bad.zip", Store(lab.folder / "new/store"))
        assert not (lab.folder / "new").exists()
        assert not list(outside.iterdir())
