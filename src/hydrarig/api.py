"""Launching from Python, as in a notebook."""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from hydrarig.engine.errors import UserError
from hydrarig.engine.store.runs import Run, open_runs
from hydrarig.launch.overrides import parse_overrides


def run(overrides: Sequence[str] | str = (), config_dir: Path | str | None = None) -> list[Run]:
    """Launch a point or a sweep, as the command line would, and return its runs, failed ones too.

    It takes a process of its own, so it sees the source as it is on disk, and leaves this one's
    Hydra, signal handlers and event loop alone.
    """
    words = shlex.split(overrides) if isinstance(overrides, str) else list(overrides)
    if any(
        o.is_sweep_override() for o in parse_overrides(w for w in words if "=" in w and w[0] != "-")
    ):
        words.insert(0, "-m")
    words += ["--config-dir", str(config_dir)] * bool(config_dir)
    command = [sys.executable, "-m", "hydrarig", *words, "output=json"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    said: list[str] = []
    with (
        tempfile.TemporaryFile("w+") as output,
        subprocess.Popen(
            command,
            stdout=output,
            stderr=subprocess.PIPE,
            env=environment,
            text=True,
            process_group=0,
        ) as launch,
    ):
        try:
            for line in launch.stderr or ():
                said.append(line)
                print(line, end="", file=sys.stderr)
        except KeyboardInterrupt:
            launch.send_signal(signal.SIGINT)  # its stages checkpoint and leave
            launch.communicate()
            raise
        launch.wait()
        output.seek(0)
        points = [json.loads(line) for line in output if line.startswith("{")]
    if not points:
        raise UserError("".join(said[-2:]).strip().removeprefix("hydrarig: "))
    store = Path(points[0]["stages"][0]["path"]).parents[2]
    stored: dict[str, list[Run]] = {}
    for found in open_runs(store) if store.exists() else ():
        stored.setdefault(found.id, []).append(found)
    return [
        min(stored[point["id"]], key=lambda found: len({*found.overrides} ^ {*point["overrides"]}))
        for point in points
        if point["id"] in stored
    ]
