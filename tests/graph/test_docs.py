"""The manual's commands and links.

Verbs run for real, on a store that holds the smoke experiment. Experiments are planned and
type-checked, with `dry_run=true`, since some take minutes or a cluster. Python examples run, but
for sketches and those that need a language model.
"""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from hydrarig import open_run
from hydrarig.cli.main import VERBS
from hydrarig.envs.tabletop.reach import Reach
from hydrarig.frames import SurveyLayout

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language=r"\w*"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def examples(page):
    unrunnable = re.compile(r"= \.\.\.|\bctx\b|\.generate\(|cosmos")
    return [block for block in blocks(page, "python") if not unrunnable.search(block)]


def commands(page):
    for block in blocks(page):
        for line in block.replace("\\\n", " ").splitlines():
            if re.match(r"hydrarig( |$)", line) and "|" not in line:
                yield shlex.split(line, comments=True)[1:]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(commands(page))], ids=lambda p: p.stem
)
def test_commands(page, rig, smoke_rig):
    (smoke,) = smoke_rig("+experiment=smoke")
    shutil.copytree(smoke_rig.store, rig.store)
    for example in ("probe", "imitation"):
        shutil.copytree(ROOT / "examples" / example, rig.folder, dirs_exist_ok=True)
    (rig.folder / "my_lab/__init__.py").write_text("def Td3(**settings): ...")
    (rig.folder / "my_lab/codec.py").write_text("def fit(**given): ...\ndef load(**given): ...")
    (rig.folder / "my_lab/train.py").write_text("def run(ctx, lr, model): ...")
    (rig.folder / "conf/model").mkdir()
    (rig.folder / "conf/model/small.yaml").write_text("width: 8")
    for block in blocks(page, "yaml"):
        if block.startswith("# conf/mine.yaml"):
            (rig.folder / "conf/mine.yaml").write_text(block)
            rig("--config-dir", "conf", "--config-name", "mine", "store=results")
    rig.env["HOME"] = str(rig.folder)
    pack = smoke["stages"][0]["path"] + "/pack"
    stand_ins = {"852b": smoke["id"], "RUN_ID": smoke["id"], "PACK": pack, "my_pack": pack}
    stand_ins |= {
        "env=tabletop/pick": "env=tabletop/reach",
        "data.digest=<manifest_sha256>": "data.digest=ab12",
    }
    for words in commands(page):
        words = [stand_ins.get(word, word) for word in words]
        for word in words:
            key, _, path = word.partition("=")
            if key in ("data.path", "sft.pack"):
                (rig.folder / path.removeprefix("~/")).mkdir(parents=True, exist_ok=True)
        if not (words and words[0] in VERBS):
            words.append("dry_run=true")
        done = rig.raw(*words)
        assert done.returncode == 0, f"hydrarig {shlex.join(words)}\n{done.stderr}"


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda p: p.stem)
def test_python_examples(page, rig, smoke_rig, monkeypatch):
    (smoke,) = smoke_rig("+experiment=smoke")
    shutil.copytree(smoke_rig.store, rig.store)
    monkeypatch.chdir(rig.folder)
    if "bundle" in "".join(examples(page)):
        rig.raw("export", smoke["id"], "--format", "policy", "--out", "robot").check_returncode()
        shutil.copytree("robot", "policy")
    (task := Reach()).reset(0)
    survey, rng = task.survey(SurveyLayout(), 24), np.random.default_rng(0)
    walks = rng.normal(0, 0.01, (8, 62, 6)).cumsum(1)
    previous = walks[:, 0] if page.stem == "codec" else task.previous_action()
    given = {
        **dict.fromkeys(["previous", "previous_action", "before"], previous),
        **dict.fromkeys(["actions", "states"], walks[0]),
        **dict.fromkeys(["survey", "frames"], survey),
        **{"surveys": [survey], "state": task.observation, "np": np, "logits": None},
        **{"episodes": list(walks), "chunks": walks[:, 1:31], "eps": 0.01},
        **{"model": task.model, "data": task.data, "eye": (1, 1, 1), "target": (0, 0, 0)},
        **{"lens": survey.lens[0], "pose": survey.pose[0], "poses": survey.pose},
        "choose": lambda logits, mask: mask.argmax(1),
        "folder": "codec" if page.stem == "codec" else open_run(smoke["id"]).path("carrier"),
    }
    for example in examples(page):
        exec(example, given)


def test_links_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
