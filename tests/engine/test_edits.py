"""Everyday edits, each against what the manual says that it reruns, and against an empty store."""

import re
from pathlib import Path

import pytest

from benchmarks.edits import EDITS, Project

MANUAL = Path(__file__).parents[2] / "docs/store.md"
STAGES = ("prepare", "train", "figure")


def promised():
    table = MANUAL.read_text().partition("## What an edit reruns")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| ([A-Z].*?) \| (.*?) \|$", table, re.MULTILINE)[1:]
    return {edit: [stage for stage in STAGES if f"`{stage}`" in runs] for edit, runs in rows}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("edits"))
    project.launch("hydrarig")
    return project


def test_the_manual_lists_the_edits():
    assert list(promised()) == list(EDITS)
    assert len(EDITS) == 20


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_reruns_what_the_manual_says(project, name):
    with project.edited(name):
        ran, figure = project.launch("hydrarig")
        assert ran == promised()[name]
        assert figure == project.expected()
