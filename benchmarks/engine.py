"""The engine's overheads, beside exca and stock Hydra.

pip install exca
python -m benchmarks.engine [sweeps] [planning] [verbs] [steps] [checkpoints] [observing]
"""

import io
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import hydra
import numpy as np
from omegaconf import OmegaConf

from hydrarig import Context
from hydrarig.engine.store.attempt import Attempt
from hydrarig.launch.compose import VERSION_BASE
from hydrarig.launch.repository import CONF
from hydrarig.launch.resolve import register_resolvers

PROJECT = Path(__file__).with_name("engine_project")
GRID = ["-m", "a=0,1,2", "b=0,1,2,3", "c=0,1"]
RIG = ["-m", "hydrarig"]
OURS = [*RIG, "--config-dir", "conf", "+experiment=grid"]
REPEATS = 3
_ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


def seconds(*arguments: str) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=PROJECT, check=True, capture_output=True)
    return time.perf_counter() - began


def sweeps(folder: Path) -> dict[str, float]:
    """24 points of four stages, 40 of them distinct. The launchers take turns."""
    times: dict[str, list[float]] = {}
    for repeat in range(REPEATS):
        ours = [*OURS, *GRID, f"store={folder}/ours{repeat}"]
        exca = ["with_exca.py", f"{folder}/exca{repeat}"]
        stock = ["with_hydra.py", *GRID, f"hydra.sweep.dir={folder}/hydra{repeat}"]
        same = ["+experiment=grid", "hydra/sweeper=basic", "hydra/launcher=basic"]
        same += ["--config-path", str(CONF), "--config-name", "config", "--config-dir", "conf"]
        for name, command in [
            ("hydrarig cold", ours),
            ("hydrarig warm", ours),
            ("exca cold", exca),
            ("exca warm", exca),
            ("exca warm, torch imported at the top", [*exca, "eager"]),
            ("hydra, a config of three keys", stock),
            ("hydra, the same config", [*stock, *same]),
        ]:
            times.setdefault(name, []).append(seconds(*command))
    return {name: statistics.median(values) for name, values in times.items()}


def planning(folder: Path) -> dict[str, float]:
    """Milliseconds a point on the built-in graph; ours include starting the command."""
    report = {}
    for name, count, sweep in [
        ("1,000 seeds", 1000, ["seed=range(1000)"]),
        ("10,000 seeds", 10000, ["seed=range(10000)"]),
        (
            "1,008 points over 144 choices of groups",
            1008,
            [
                "codec=bins,bpe,set_bpe,unified_set_bpe,sparse_set_bpe,search",
                "carrier=glob(*)",
                "schedule=glob(*)",
                "seed=range(7)",
            ],
        ),
    ]:
        report[name] = 1e3 * seconds(*RIG, "-m", *sweep, "dry_run=true", f"store={folder}") / count
    register_resolvers()
    with hydra.initialize_config_dir(str(CONF), version_base=VERSION_BASE):
        began = time.perf_counter()
        for seed in range(20):
            # Once a point. The stock sweeper and launcher do it twice, and compute no keys.
            OmegaConf.to_container(hydra.compose("config", [f"seed={seed}"]), resolve=True)
    return report | {"stock Hydra's compose": 1e3 * (time.perf_counter() - began) / 20}


def verbs(folder: Path) -> dict[str, float]:
    """Over 10,000 run records: one real one, repeated with other ids, settings and metrics."""
    seconds(*OURS, f"store={folder}")
    (path,) = folder.glob("runs/*/run.json")
    record = json.loads(path.read_text())
    for number in range(1, 10000):
        record["id"] = f"{number:016x}"
        record["overrides"] = ["+experiment=grid", f"a={number % 100}", f"b={number // 100}"]
        record["settings"] |= {"a": number % 100, "b": number // 100}
        record["metrics"]["fourth/value"] = number / 7
        (folder / "runs" / record["id"]).mkdir()
        (folder / "runs" / record["id"] / path.name).write_text(json.dumps(record))
    commands = {"ls": ["ls", "--store", str(folder)], "--help": ["--help"]}
    return {
        name: statistics.median(seconds(*RIG, *command) for _ in range(REPEATS))
        for name, command in commands.items()
    }


def steps(folder: Path) -> dict[str, float]:
    """Microseconds a step of ctx.steps with one ctx.log of a tensor and two numbers."""
    import torch

    attempt, count, loss = Attempt.begin(folder, {}), 200_000, torch.tensor(0.25)
    context = Context(attempt.out, checkpoints=attempt.checkpoints)
    began = time.perf_counter()
    for step in context.steps(count):
        context.log(loss=loss, rate=1e-3, accuracy=step / count)
    context.close()
    return {"microseconds": 1e6 * (time.perf_counter() - began) / count}


def checkpoints(folder: Path) -> dict[str, float]:
    """A model of 1 GB, all of which changes in each step. The two sides take turns."""
    import torch

    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    def attempt() -> tuple[Context, float]:
        """Also the extra megabytes that it took at most."""
        model = torch.nn.ParameterList(torch.randn(2_500_000) for _ in range(100))
        model.requires_grad_(False)
        place, before = Attempt.begin(folder, {}), peak()
        ctx = Context(
            place.out, work=place.work, checkpoints=place.checkpoints, checkpoint_seconds=0
        )
        left = time.perf_counter()
        for _ in ctx.steps(6, ignore=["left", "times"]):
            times["stall"].append(time.perf_counter() - left)
            ctx.close()  # waits for its sync, which would slow the other side
            began = time.perf_counter()
            with (ctx.work / "model.pt").open("wb") as file:
                torch.save(model.state_dict(), file)
                file.flush()
                os.fsync(file.fileno())
            times["torch.save"].append(time.perf_counter() - began)
            for weight in model:
                weight.add_(1)
            left = time.perf_counter()
        place.leave()
        return ctx, peak() - before

    times: dict[str, list[float]] = {"stall": [], "torch.save": []}
    (_, saving), (resumed, resuming) = attempt(), attempt()
    assert resumed.resumed_at == [5]
    return {
        "stall": statistics.median(times["stall"][1:-1]),
        "torch.save and fsync": statistics.median(times["torch.save"]),
        "resume": times["stall"][-1],
        "extra MB saving": saving,
        "extra MB resuming": resuming,
    }


def observing(folder: Path) -> dict[str, float]:
    """CPU seconds of stages, beside the same functions called in a plain process."""
    np.save(small := io.BytesIO(), np.zeros(256, np.float32))
    for number in range(100_000):
        (place := folder / "files" / str(number % 100)).mkdir(parents=True, exist_ok=True)
        (place / f"{number}.npy").write_bytes(small.getvalue())
    time.sleep(0.1)
    report = {}
    for name in ("train", "load", "read"):
        plain, observed = [], []
        for repeat in range(REPEATS):
            call = f"import observed; print(observed.timed('{name}', '{folder}/files'))"
            said = subprocess.check_output(
                [sys.executable, "-c", call], cwd=PROJECT, env=_ONE_THREAD
            )
            plain.append(float(said))
            store = folder / f"{name}{repeat}"
            params = f"{{name:{name},folder:{folder}/files}}"
            stage = f"+stages.s={{_target_:observed.stage,params:{params}}}"
            seconds(*RIG, "target=s", stage, f"store={store}")
            (record,) = (
                json.loads(p.read_text()) for p in store.glob("stages/s/*/provenance.json")
            )
            # From the start of the work to the end of the engine's own accounts of it.
            observed.append(record["cpu_seconds"] - record["notes"]["began"])
        report[f"{name} plain"], report[f"{name} observed"] = min(plain), min(observed)
    return report


def main() -> None:
    parts = {
        part.__name__: part for part in (sweeps, planning, verbs, steps, checkpoints, observing)
    }
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            report = {label: round(value, 2) for label, value in parts[name](Path(folder)).items()}
        print(name, json.dumps(report, indent=1), flush=True)


if __name__ == "__main__":
    main()
