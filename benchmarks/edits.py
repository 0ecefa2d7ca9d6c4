"""Twenty everyday edits to one small project, and what each tool reruns after them.

pip install exca dvc dora-search
python -m benchmarks.edits [hydrarig] [exca] [dvc] [dora]
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hydrarig.report.text import table

TEMPLATE = Path(__file__).with_name("edits_project")
# The file, the text to replace and its replacement. Then the stages whose result can differ.
EDITS: dict[str, tuple[str, str, str, str]] = {
    "A comment is added": ("lab/steps.py", "import json", "import json  # noted", ""),
    "The code is reformatted": ("lab/utils.py", "x * SCALE", "(x  *  SCALE)", ""),
    "A docstring is reworded": ("lab/utils.py", "In metres.", "In millimetres.", ""),
    "A function that no stage calls is edited": ("lab/utils.py", '"debug"', '"trace"', ""),
    "A new function is added": ("lab/utils.py", "def title", "def spare(): ...\ndef title", ""),
    "The README is edited": ("lab/README.md", "notes", "more notes", ""),
    "A data file is saved again, unchanged": ("table.csv", "1", "1", ""),
    "Two parameters change places": ("params.yaml", "rate: 2\nsteps: 3", "steps: 3\nrate: 2", ""),
    "The figure's title is changed in `utils.py`": ("lab/utils.py", "Figure 1", "Figure 2", "f"),
    "A constant that training uses is changed": ("lab/utils.py", "SCALE = 2", "SCALE = 5", "tf"),
    "A parameter of training is changed": ("params.yaml", "rate: 2", "rate: 7", "tf"),
    "A default argument in training is changed": ("lab/steps.py", "bias=1", "bias=9", "tf"),
    "Preparation is rewritten to the same effect": (
        "lab/steps.py",
        "sum(rows)",
        "sum(rows[::-1])",
        "p",
    ),
    "The declared data file is edited": ("table.csv", "1", "8", "ptf"),
    "An undeclared JSON file that training opens is edited": ("lab/limits.json", "4", "6", "tf"),
    "An optional file that training looks for appears": ("extra.txt", "", "3", "tf"),
    "A file is added to a folder that training lists": ("classes/dog", "", "dog", "tf"),
    "A variable that training reads is changed": ("LAB_NOISE", "", "5", "tf"),
    "A script that preparation runs is edited": ("tool.py", "print(1)", "print(4)", "ptf"),
    "A module that training imports by name is edited": ("lab/reward.py", "K = 1", "K = 30", "tf"),
}
_OURS = ["-m", "hydrarig", "--config-dir", ".", "+experiment=lab"]
COMMANDS = {
    "hydrarig": _OURS,
    "exca": ["with_exca.py"],
    "dvc": ["-m", "dvc", "repro"],
    "dora": ["with_dora.py"],
    "nothing": ["-m", "lab.steps", "prepare", "train", "figure"],
}


class Project:
    def __init__(self, folder: Path) -> None:
        self.folder = Path(shutil.copytree(TEMPLATE, folder / "project"))
        self._variables = {"DVC_NO_ANALYTICS": "1", "PYTHONDONTWRITEBYTECODE": "1"}
        self._variables["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"

    def python(self, *arguments: str) -> str:
        environment = os.environ | self._variables
        command = [sys.executable, *arguments]
        return subprocess.check_output(
            command, cwd=self.folder, env=environment, text=True, stderr=subprocess.DEVNULL
        )

    def launch(self, tool: str) -> tuple[list[str], str]:
        """The stages that ran, and the figure that the tool ends with."""
        (log := self.folder / "ran.log").write_text("")
        said = self.python(*COMMANDS[tool], *["output=json"] * (tool == "hydrarig"))
        if tool == "hydrarig":
            said = json.loads(said)["metrics"]["figure/figure"]
        elif tool == "dvc":
            said = (self.folder / "figure.txt").read_text()
        return log.read_text().split(), said.strip().splitlines()[-1]

    def expected(self) -> str:
        return self.launch("nothing")[1]

    @contextmanager
    def edited(self, name: str) -> Iterator[None]:
        place, old, new, _ = EDITS[name]
        path = self.folder / place
        before = path.read_text() if old else ""
        assert old in before
        if place.isupper():
            self._variables[place] = new
        else:
            path.write_text(before.replace(old, new, 1))
        try:
            yield
        finally:
            self._variables.pop(place, None)
            path.write_text(before) if old else path.unlink(missing_ok=True)


def verdicts(tool: str, folder: Path) -> Iterator[str]:
    project = Project(folder)
    if tool == "dvc":
        project.python("-m", "dvc", "init", "--no-scm")
        project.python("-m", "dvc", "config", "core.check_update", "false")
    for name, (*_, needed) in EDITS.items():
        project.launch(tool)
        with project.edited(name):
            ran, figure = project.launch(tool)
            needless = [stage for stage in ran if stage[0] not in needed]
            is_stale = figure != project.expected()
        yield "STALE" if is_stale else f"reruns {', '.join(needless)}" if needless else "right"


def main() -> None:
    columns = {}
    for tool in sys.argv[1:] or ["hydrarig", "exca", "dvc", "dora"]:
        with tempfile.TemporaryDirectory() as folder:
            columns[tool] = list(verdicts(tool, Path(folder)))
    print(table(["edit", *columns], zip(EDITS, *columns.values())))
    for tool, found in columns.items():
        print(f"{tool}: {found.count('right')} right, {found.count('STALE')} stale")


if __name__ == "__main__":
    main()
