import os
import signal
import textwrap
import time

import pytest

EXPERIMENT = """
# @package _global_
target: second
size: 3
scale: 1.0
stages:
  first:
    _target_: lab.first.run
    files: {numbers: numbers.txt}
    params: {size: "${size}"}
  second:
    _target_: lab.second.run
    needs: [first]
    untracked: [hold, full, successor, slow, woke]
    params: {scale: "${scale}", seed: "${seed}"}
"""
FIRST = """
from .helper import offset

def run(ctx, size: int):
    with open("executions", "a") as record:
        print("first", size, file=record)
    total = sum(map(int, ctx.inputs["numbers"].read_text().split())) * size + offset()
    (ctx.out / "total").write_text(str(total))
    return {"total": total}
"""
SECOND = """
def run(ctx, scale: float, seed: int):
    with open("executions", "a") as record:
        print("second", ctx.inputs["first"].name, scale, seed, file=record)
    return {"value": int((ctx.inputs["first"] / "total").read_text()) * scale}
"""


class Lab:
    """A user's project of two stages, in a folder outside the checkout."""

    arguments = ("--config-dir", "conf", "+experiment=lab")

    def __init__(self, rig):
        self.rig, self.folder, self.store = rig, rig.folder, rig.store
        self.write("conf/experiment/lab.yaml", EXPERIMENT)
        self.write("lab/__init__.py", "")
        self.write("lab/first.py", FIRST)
        self.write("lab/second.py", SECOND)
        self.write("lab/helper.py", "def offset():\n    return 0\n")
        self.write("numbers.txt", "1 2")

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))

    def edit(self, name, old, new):
        """Keeps the file's modification time, as a quick edit or a careless copy can."""
        path = self.folder / name
        before, text = path.stat(), path.read_text()
        assert old in text
        path.write_text(text.replace(old, new))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def sweep(self, *arguments, status=0):
        return self.rig(*self.arguments, "-m", *arguments, status=status)

    def run(self, *arguments, status=0):
        (point,) = self.rig(*self.arguments, *arguments, status=status)
        return point

    def states(self, *arguments, status=0):
        return [stage["state"] for stage in self.run(*arguments, status=status)["stages"]]

    def start(self, *arguments):
        return self.rig.start(*self.arguments, "-m", *arguments, "output=json")

    def refusal(self, *arguments):
        return self.rig.refusal(*self.arguments, *arguments)

    def verb(self, *arguments, status=0):
        done = self.rig.raw(*arguments)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def executions(self):
        path = self.folder / "executions"
        return path.read_text().splitlines() if path.exists() else []

    def await_file(self, pattern):
        deadline = time.monotonic() + 120
        while not list(self.folder.glob(pattern)):
            assert time.monotonic() < deadline, f"{pattern} never appeared"
            time.sleep(0.01)

    def kill(self, process):
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


@pytest.fixture
def lab(rig):
    return Lab(rig)
