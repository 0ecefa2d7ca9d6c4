"""The work of three stages, the same under every tool. As a script, it passes results in files."""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

from lab.utils import scaled, title


def ran(stage):
    with Path("ran.log").open("a") as log:
        print(stage, file=log)


def prepare(table):
    ran("prepare")
    rows = [int(line) for line in Path(table).read_text().split()]
    return sum(rows) + int(subprocess.check_output([sys.executable, "tool.py"]))


def train(total, rate, steps, bias=1):
    ran("train")
    limit = json.loads(Path(__file__).with_name("limits.json").read_text())
    extra = int(Path("extra.txt").read_text()) if Path("extra.txt").exists() else 0
    classes = len(list(Path("classes").iterdir()))
    reward = importlib.import_module("lab.reward").K
    noise = int(os.environ.get("LAB_NOISE", 0))
    return scaled(total) * rate + steps + bias + limit + extra + classes + reward + noise


def figure(score):
    ran("figure")
    return f"{title()}: {score}"


def settings():
    pairs = (line.split(": ") for line in Path("params.yaml").read_text().splitlines())
    return {name: int(value) for name, value in pairs}


if __name__ == "__main__":
    value = None
    for stage in sys.argv[1:]:
        if stage == "prepare":
            value = prepare("table.csv")
        elif stage == "train":
            value = train(value or int(Path("prepare.txt").read_text()), **settings())
        else:
            value = figure(value or int(Path("train.txt").read_text()))
    print(value)
