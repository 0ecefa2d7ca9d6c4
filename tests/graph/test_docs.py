"""The manual's commands and links.

Verbs run for real, on a store that holds the smoke experiment. Experiments are planned and
type-checked, with `dry_run=true`, since some take minutes or a cluster.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from hydrarig.cli.main import VERBS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def commands(page):
    for block in re.findall(r"^```\w*\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
        for line in block.replace("\\\n", " ").splitlines():
            if re.match(r"hydrarig( |$)", line) and "|" not in line:
                yield shlex.split(line, comments=True)[1:]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(commands(page))], ids=lambda p: p.stem
)
def test_commands(page, rig, smoke_rig):
    (smoke,) = smoke_rig("+experiment=smoke")
    shutil.copytree(smoke_rig.store, rig.store)
    shutil.copytree(ROOT / "examples/probe", rig.folder, dirs_exist_ok=True)
    (rig.folder / "my_lab/__init__.py").write_text("def Td3(**settings): ...")
    (rig.folder / "my_lab/codec.py").write_text("def fit(**given): ...\ndef load(**given): ...")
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
