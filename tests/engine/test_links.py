import json
import os
import stat
from pathlib import Path

import pytest

from hydrarig.engine.disk import read_sealed, remove_tree, seal
from hydrarig.engine.keys.digests import inventory
from hydrarig.engine.store import contents

ODD = """
import os, socket
def run(ctx, size):
    out, private = ctx.out, os.path.abspath("private")
    (out / "total").write_text("9")
    (out / "empty/inner").mkdir(parents=True)
    (out / "sealed").mkdir()
    (out / "sealed/tool").write_text("#!/bin/sh")
    links = {"data": private, "row": private + "/row", "nowhere": "../gone/", "self": "self",
             "sealed/up": "..", "sealed/latest": out / "total"}
    for name, target in links.items():
        os.symlink(target, out / name)
    (out / "sealed/tool").chmod(0o750)
    (out / "sealed").chmod(0o555)
    os.mkfifo(out / "pipe")
    os.chdir(out)
    socket.socket(socket.AF_UNIX).bind("socket")
"""


def shape(folder):
    """Each entry's kind and a link's target, found without the code under test."""
    paths = (Path(top, n) for top, dirs, files in os.walk(folder) for n in dirs + files)
    return {
        str(path.relative_to(folder)): (
            stat.S_IFMT(path.lstat().st_mode),
            path.is_symlink() and os.readlink(path),  # noqa: PTH115
        )
        for path in paths
    }


@pytest.fixture
def odd(lab):
    """A result with every kind of entry."""
    lab.write("lab/first.py", ODD)
    lab.write("private/row", "confidential")
    return Path(lab.run()["stages"][0]["path"])


def round_trip(lab, folder):
    said = lab.rig.raw("export", "--out", "run.zip").stderr
    assert f"behind the link {folder.relative_to(lab.folder) / 'data'}" in said
    assert b"confidential" not in (lab.folder / "run.zip").read_bytes()
    lab.verb("import", "run.zip", "--store", "theirs")
    lab.verb("verify", "--store", "theirs")
    copy = lab.folder / "theirs" / folder.relative_to(lab.store)
    assert shape(copy) == shape(folder)
    return copy


def test_a_result_is_its_links_and_not_what_lies_behind_them(lab, odd):
    lab.write("private/row", "edited")
    lab.write("private/new", "")
    assert lab.states() == ["cached", "cached"]
    assert (odd / "sealed/latest").read_text() == "9"
    (odd / "row").unlink()
    (odd / "row").symlink_to("total")
    (odd / "empty/inner").rmdir()
    assert "empty/inner is missing, row has changed" in lab.verb("verify", status=1)
    lab.verb("gc", "--drop", "seed=0", "--delete")
    assert not list(lab.store.glob("stages/*/*"))
    assert sorted(shape(lab.folder / "private")) == ["new", "row"]


def test_every_kind_of_entry_survives_an_archive(lab, odd):
    copy = round_trip(lab, odd)
    modes = [stat.S_IMODE((copy / name).stat().st_mode) for name in ("sealed", "sealed/tool")]
    assert modes == [0o555, 0o750]


def test_links_hold_once_the_result_and_the_store_have_moved(lab):
    stage = """
    import os
    def run(ctx, scale, seed):
        (ctx.out / "parent").symlink_to(ctx.inputs["first"] / "total")
        (ctx.out / "outside").symlink_to(os.path.relpath("numbers.txt", ctx.out))
    """
    lab.write("lab/second.py", stage)
    point = lab.run()
    assert lab.verb("reproduce", point["id"]).count("identical") == 2
    (folder,) = lab.store.rename(lab.folder / "moved").glob("stages/second/*")
    assert [(folder / name).read_text() for name in ("parent", "outside")] == ["9", "1 2"]


def test_reproduce_and_gc_take_a_link_for_a_link(lab, odd):
    lab.write("private/large", "x" * 3_000_000)
    point = lab.run(f"use.first={odd.name[:8]}", "scale=2")
    lab.verb("reproduce", point["id"], "--scratch", "again")
    assert shape(lab.folder / "again/stages/first" / odd.name) == shape(odd)
    assert "would free 0.0" in lab.verb("gc", "--drop", "seed=0")


def test_a_record_that_names_the_files_behind_its_links_still_holds(lab):
    lab.write("lab/first.py", ODD)
    lab.write("private/row", "confidential")
    folder = Path(lab.run("target=first")["stages"][0]["path"])
    record = read_sealed(folder / "provenance.json")
    record = {name: record[name] for name in record.keys() - {"modes", "unchecked"}}
    record["outputs"] = {n: d for n, d in inventory(folder).items() if n not in contents.INCIDENTAL}
    record["outputs"] = {n: d for n, d in record["outputs"].items() if "/up/" not in n}
    assert "data/row" in record["outputs"]
    (folder / "provenance.json").write_text(seal(record))
    assert lab.states("target=first") == ["cached"]
    round_trip(lab, folder)
    (folder / "total").write_text("8")
    assert "total has changed" in lab.verb("verify", status=1)


def test_the_umask_is_in_no_record(tmp_path):
    records = set()
    for umask in (0o002, 0o077):
        before = os.umask(umask)
        try:
            (tmp_path / f"{umask}/empty").mkdir(parents=True)
            (tmp_path / f"{umask}/file").touch()
            records.add(json.dumps(contents.describe(tmp_path / str(umask))))
        finally:
            os.umask(before)
    assert len(records) == 1


def test_removing_a_link_spares_its_target(tmp_path):
    (tmp_path / "kept").mkdir(mode=0o500)
    (tmp_path / "link").symlink_to("kept")
    remove_tree(tmp_path / "link")
    assert list(shape(tmp_path)) == ["kept"]
    assert stat.S_IMODE((tmp_path / "kept").stat().st_mode) == 0o500
