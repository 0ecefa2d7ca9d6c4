import csv
import io
import json
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from markdown_it import MarkdownIt
from pyarrow import parquet
from scipy import stats

from hydrarig.report import tables
from hydrarig.report.statistics import Estimate

AWKWARD = ["=SUM(A1)", "@x", "a|b *c* <b>d</b> [e](f) `g` \\", r"\input{x} 5% #1 a_b & $"]
DEPLOY = """\
import sys
sys.modules["hydra"] = None
from hydrarig.envs.tabletop.reach import Reach
from hydrarig.frames import SurveyLayout
from hydrarig.policy.bundle import load

controller, env = load("policy"), Reach()
state = env.reset(0)
controller.reset(env.previous_action(), env.survey(SurveyLayout(warmup=4, stream=8, queries=4), 24))
assert controller.act(state).shape == env.spec.action_shape
"""
PROJECT = """\
import numba

@numba.njit(cache=True)
def same(n):
    return n

def run(ctx):
    words = ctx.inputs["words"].read_text()
    (ctx.out / "a b#%é.txt").write_text(words.upper())
    return {"length": same(len(words))}
"""


def export(rig, *arguments):
    done = rig.raw("export", *arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_csv_and_parquet_hold_every_run_exactly(swept, tmp_path):
    expected = {point["id"]: point["metrics"].get("fit/success") for point in swept.points}
    rows = list(csv.DictReader(io.StringIO(export(swept))))
    assert {
        r["id"]: float(r["fit/success"]) if r["fit/success"] else None for r in rows
    } == expected
    export(swept, "--out", tmp_path / "runs.parquet")
    table = parquet.read_table(tmp_path / "runs.parquet").to_pydict()
    assert dict(zip(table["id"], table["fit/success"])) == expected
    assert set(table["seed"]) == {0, 1, 2}


def test_a_pooled_table_has_scipys_interval(swept):
    rows = csv.DictReader(io.StringIO(export(swept, "task=push", "--pooled")))
    row = next(row for row in rows if row["optimizer"] == "sgd")
    chosen = [p for p in swept.points if {"task=push", "optimizer=sgd"} < set(p["overrides"])]
    values = [point["metrics"]["fit/success"] for point in chosen]
    expected = stats.t.interval(0.95, 2, np.mean(values), stats.sem(values))
    assert [float(row[f"fit/success:mean_{end}"]) for end in ("low", "high")] == pytest.approx(
        expected
    )


def test_a_spreadsheet_gets_no_formula_but_keeps_negative_numbers():
    text = tables.as_csv(tables.Table(["=h", "n"], [[word, -1.5] for word in AWKWARD[:2]])).decode()
    assert text.splitlines() == ["'=h,n", "'=SUM(A1),-1.5", "'@x,-1.5"]


def test_markdown_renders_as_the_text_it_was_given():
    text = tables.as_markdown(tables.Table(["h"], [[word] for word in AWKWARD])).decode()
    cells = [t.children for t in MarkdownIt().enable("table").parse(text) if t.type == "inline"]
    assert {part.type for cell in cells for part in cell} == {"text"}
    assert ["".join(part.content for part in cell) for cell in cells] == ["h", *AWKWARD]


def test_latex_escapes_text_and_sets_numbers():
    table = tables.Table(["h", "n"], [[AWKWARD[3], Estimate(0.5, 0.01, 2)], ["[1]", 1e-5]])
    assert tables.as_latex(table).decode().splitlines()[4:6] == [
        r"\textbackslash{}input\{x\} 5\% \#1 a\_b \& \$ & $0.500 \pm 0.043$ \\",
        r"{[}1] & $1 \times 10^{-5}$ \\",
    ]


def test_parquet_keeps_mixed_columns_as_text():
    table = tables.Table(["mixed", "huge"], [[1, 2**70], ["a", 1], [[1, 2], None]])
    found = parquet.read_table(io.BytesIO(tables.as_parquet(table))).to_pydict()
    assert found == {"mixed": ["1", "a", "[1, 2]"], "huge": [str(2**70), "1", None]}


def test_requests_that_cannot_be_met_are_refused_and_leave_nothing(swept):
    assert "give --format" in swept.refusal("export", "--out", "runs.xlsx")
    assert "needs --out" in swept.refusal("export", "--format", "parquet")
    assert "only complete runs" in swept.refusal("export", "--out", "all.zip")
    assert "has a policy stage" in swept.refusal("export", "--format", "policy", "--out", "all")
    assert "already exists" in swept.refusal("export", "--format", "policy", "--out", "conf")
    assert not [*swept.folder.glob("all*"), *swept.folder.glob(".export*")]


def test_a_policy_folder_acts_without_hydra_and_a_pack_becomes_a_lerobot_dataset(rig):
    (point,) = rig("+experiment=smoke", "target=policy", "codec=bins", "codec.plots=false")
    export(rig, point["id"][:6], "--format", "policy", "--out", "policy")
    export(rig, "--format", "lerobot", "--out", "dataset")
    shutil.rmtree(rig.store)
    info = json.loads((rig.folder / "dataset" / "meta" / "info.json").read_text())
    assert (info["codebase_version"], info["total_frames"]) == (
        "v3.0",
        point["metrics"]["data/steps"],
    )
    subprocess.run([sys.executable, "-c", DEPLOY], cwd=rig.folder, check=True)


@pytest.fixture(scope="module")
def crate(module_rig):
    """The archive of a run whose project has since been deleted."""
    (module_rig.folder / "shout.py").write_text(PROJECT)
    (module_rig.folder / "words.txt").write_text("hello")
    stage = ["+stages.shout._target_=shout.run", "+stages.shout.files.words=words.txt"]
    module_rig("target=shout", *stage)
    assert "left out" in module_rig.raw("export", "--out", "bare.zip").stderr
    export(module_rig, "--out", "run.zip", "--inputs")
    for name in ("shout.py", "words.txt"):
        (module_rig.folder / name).unlink()
    shutil.rmtree(module_rig.store)
    return module_rig.folder / "run.zip"


def test_a_colleague_imports_verifies_and_reproduces(crate, rig):
    assert "1 new stage result" in rig.raw("import", crate).stdout
    assert "0 new stage results" in rig.raw("import", crate).stdout
    (run,) = (rig.store / "runs").iterdir()
    assert rig.raw("verify", run.name).returncode == 0
    rig.env["XDG_CACHE_HOME"] = str(rig.folder / "cache")
    again = rig.raw("reproduce", run.name)
    assert again.returncode == 0, again.stdout + again.stderr
    assert "identical" in again.stdout


def test_outside_files_stay_out_unless_asked_for(crate):
    assert not any(
        "words" in name for name in zipfile.ZipFile(crate.with_name("bare.zip")).namelist()
    )


def test_a_public_reader_understands_the_crate(crate):
    read = pytest.importorskip("rocrate.rocrate").ROCrate(crate)
    stage = next(a for a in read.get_by_type("CreateAction") if a["name"] == "Stage shout")
    folder, metric = stage["result"]
    assert (stage["instrument"]["name"], metric["name"], metric["value"]) == (
        "shout.run",
        "length",
        5,
    )
    file = next(part for part in folder["hasPart"] if part["name"] == "a b#%é.txt")
    assert b"".join(block for _, block in file.stream()) == b"HELLO"
    graph = json.loads(zipfile.ZipFile(crate).read("ro-crate-metadata.json"))["@graph"]
    assert len({entity["@id"] for entity in graph}) == len(graph)


def rewritten(crate, path, change):
    with zipfile.ZipFile(crate) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(*change(name, old.read(name)))
    return path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda name, data: (name, data.replace(b"HELLO", b"JELLO")), "é.txt has changed"),
        (lambda name, data: (name.replace("/log", "/gol"), data), "log is missing"),
        (
            lambda name, data: (name, data.replace(b'/log"', b'/../../../../x"')),
            "no place in a store",
        ),
        (lambda name, data: (name.replace("ro-crate", "no-crate"), data), "not a crate"),
    ],
)
def test_a_spoilt_crate_adds_nothing(crate, rig, change, message):
    assert message in rig.refusal("import", rewritten(crate, rig.folder / "bad.zip", change))
    assert not rig.store.exists()


def test_a_truncated_download_is_named_as_such(crate, rig):
    (rig.folder / "half.zip").write_bytes(crate.read_bytes()[:2000])
    assert "not a sound crate" in rig.refusal("import", "half.zip")


def test_other_bytes_under_the_same_key_are_not_mixed_in(rig):
    (rig.folder / "dice.py").write_text("import os\ndef run(ctx): return {'pid': os.getpid()}\n")
    for store in ("theirs", "outputs"):
        rig("target=dice", "+stages.dice._target_=dice.run", f"store={store}")
    export(rig, "--store", "theirs", "--out", "dice.zip")
    assert "import into another --store" in rig.refusal("import", "dice.zip")
