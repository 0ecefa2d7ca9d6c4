"""Times reports, and simulates the coverage of the intervals.

python -m benchmarks.report [time] [coverage]
"""

import resource
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks import report_lab
from hydrarig import Context
from hydrarig.engine.disk import digest_of, seal
from hydrarig.engine.store.contents import PROVENANCE, outputs_in
from hydrarig.engine.store.runs import metrics_of, open_runs, write_run
from hydrarig.report import statistics
from hydrarig.report.text import table

TRIALS = 1000


def hydrarig(*arguments: object) -> tuple[float, float]:
    """The CPU and wall seconds of a command."""
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    command = [sys.executable, "-m", "hydrarig", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return sum(after[:2]) - sum(before[:2]), time.monotonic() - began


def fill(folder: Path, widths: int, steps: int) -> Path:
    """A store of 40 runs a width. One goes through the engine, and lends the rest its records."""
    hydrarig(*report_lab.arguments(folder), f"store={folder / 'store'}")
    (model,) = open_runs(folder / "store")
    store, template = model.store, model.provenance("fit") or {}
    parent = {model.refs["prepare"]: model.provenance("prepare")}
    rng = np.random.default_rng(0)
    for point in product(["reach", "push"], report_lab.GAINS, range(widths), range(5)):
        settings = dict(zip(["task", "optimizer", "width", "seed"], point))
        key = digest_of(settings)
        (out := store.result(f"fit/{key}")).mkdir()
        metrics = report_lab.fit(ctx := Context(out), steps=steps, note="", **settings)
        metrics |= {f"extra{n}": rng.random() for n in range(80)}  # as many as the built-in graph
        ctx.close()
        record = template | {"key": key, "metrics": metrics, "outputs": outputs_in(out)}
        (out / PROVENANCE).write_text(seal(record))
        overrides = [f"{name}={value}" for name, value in settings.items()]
        run = model.record | {
            "id": key[:16],
            "overrides": overrides,
            "command": " ".join([model.record["command"], *overrides]),
            "settings": model.settings | settings,
            "stages": model.record["stages"] | {"fit": key},
            "metrics": metrics_of(parent | {f"fit/{key}": record}),
        }
        write_run(store, run, dict)
    shutil.rmtree(store.runs / model.id)
    return store.root


def in_browser(page: Path) -> list[float]:
    """CPU seconds of the page's thread to load it, and to sort and to filter its runs."""
    from playwright.sync_api import sync_playwright

    flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    actions = [
        "document.querySelector('#runs th.number button').click()",
        "const box = document.querySelector('#runs input'); box.value = 'seed=1'; box.oninput()",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        tab = browser.new_context(offline=True).new_page()
        meter = tab.context.new_cdp_session(tab)
        meter.send("Performance.enable", {"timeDomain": "threadTicks"})
        tab.goto(page.as_uri(), timeout=0)
        spent = [0.0]
        for action in ["", *actions]:
            tab.evaluate(f"() => {{ {action}; return document.body.offsetHeight }}")  # lays it out
            metrics = meter.send("Performance.getMetrics")["metrics"]
            spent += [metric["value"] for metric in metrics if metric["name"] == "ThreadTime"]
        browser.close()
    return np.diff(spent).round(2).tolist()


def time_reports(folder: Path) -> None:
    for widths, steps in ((25, 1000), (250, 100)):
        store, page = fill(folder / str(widths), widths, steps), folder / f"{widths}.html"
        print(f"{40 * widths} runs of {steps} steps, in CPU and wall seconds:")
        for verb, out in (("report", page), ("export", folder / "runs.csv")):
            print(f"  {verb}:", *np.round(hydrarig(verb, "--store", store, "--out", out), 2))
        print(f"  the page: {page.stat().st_size / 1e6:.1f} MB")
        if shutil.which("chromium"):
            print("  load, sort and filter in Chromium, CPU seconds:", *in_browser(page))
    sweep = [*report_lab.arguments(folder), "-m", "optimizer=sgd,adam,lion,muon", "width=1,2"]
    times = [hydrarig(*sweep, "seed=0,1,2", f"store={folder / 'small'}") for _ in range(4)]
    print("a finished sweep of 24 points, with its comparison:", *np.min(times, axis=0).round(2))


def coverage(folder: Path) -> None:
    """The share of intervals that hold the truth, beside that of a percentile bootstrap."""
    from scipy.stats import trim_mean

    rng, rows = np.random.default_rng(0), []
    scores = {
        "normal": lambda level, size: rng.normal(level, 1, size),
        "log-normal": lambda level, size: level + 2 * rng.lognormal(0, 0.5, size),
        "success of 50": lambda level, size: (
            rng.binomial(50, rng.beta(6 + 2 * level, 4, size)) / 50
        ),
    }
    for (name, draw), (tasks, seeds) in product(scores.items(), [(1, 3), (1, 10), (5, 3)]):
        levels = np.arange(tasks)[:, None]
        population = draw(levels, (tasks, 200_000)).ravel()
        truths = population.mean(), trim_mean(population, 0.25)
        hits = []
        for _ in range(TRIALS):
            strata = draw(levels, (tasks, seeds))
            found = statistics.mean(strata.tolist()), statistics.interquartile_mean(strata.tolist())
            means = sum(rng.choice(values, (1000, seeds)).mean(1) for values in strata) / tasks
            low, high = np.percentile(means, [2.5, 97.5])
            covered = (abs(one.value - truth) <= one.margin for one, truth in zip(found, truths))
            hits.append([*covered, low <= truths[0] <= high])
        rows.append([name, tasks, seeds, *np.mean(hits, axis=0).tolist()])
    print(table(["scores", "tasks", "seeds", "mean", "IQM", "percentile bootstrap"], rows))


if __name__ == "__main__":
    parts = {"time": time_reports, "coverage": coverage}
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or parts:
            parts[part](Path(scratch))
