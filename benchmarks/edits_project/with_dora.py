"""The stages under Dora, which gives each config one folder. The data file goes in by its digest.

A script keeps its own results there, and skips what it finds.
"""

import argparse
import hashlib
import json
import sys
from pathlib import Path

import dora
from lab import steps as work

parser = argparse.ArgumentParser()
for name in ("rate", "steps", "digest"):
    parser.add_argument(f"--{name}")


def kept(name, compute):
    if not (path := dora.get_xp().folder / name).exists():
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


@dora.argparse_main(parser, dir="dora")
def main():
    total = kept("total", lambda: work.prepare("table.csv"))
    score = kept("score", lambda: work.train(total, **work.settings()))
    print(kept("figure", lambda: work.figure(score)))


given = work.settings() | {"digest": hashlib.sha256(Path("table.csv").read_bytes()).hexdigest()}
sys.argv += [f"--{name}={value}" for name, value in given.items()]
main()
