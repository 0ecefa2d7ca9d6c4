import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


class App:
    """The app in project/, in a rig's folder."""

    def __init__(self, rig):
        self.rig, self.folder = rig, rig.folder
        shutil.copytree(Path(__file__).parent / "project", rig.folder, dirs_exist_ok=True)

    def start(self, *arguments, launcher="hydrarig", script=("train.py",)):
        own = ["hydra.launcher.output=json"] * launcher.startswith("hydrarig")
        return subprocess.Popen(
            [sys.executable, *script, "-m", *arguments, f"hydra/launcher={launcher}", *own],
            cwd=self.folder,
            env=os.environ | self.rig.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def __call__(self, *arguments, status=0, **how):
        process = self.start(*arguments, **how)
        output, self.stderr = process.communicate(timeout=300)
        assert process.returncode == status, self.stderr
        return [json.loads(line) for line in output.splitlines() if line.startswith("{")]

    def states(self, *arguments, **how):
        return [point["stages"][0]["state"] for point in self(*arguments, **how)]

    def edit(self, name, old, new):
        path = self.folder / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def job_folder(self, number=0):
        """Of the latest sweep."""
        return max(self.folder.glob("multirun/*"), key=os.path.getmtime) / str(number)


@pytest.fixture
def app(rig):
    return App(rig)
