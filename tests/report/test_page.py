import re
import shutil
import time

import numpy as np
import pytest

from hydrarig.report.learning import pooled

HOSTILE = '</script><img src=x onerror=document.title=1> & "quoted"'
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def report(rig, *arguments):
    done = rig.raw("report", *arguments)
    assert done.returncode == 0, done.stderr
    return (rig.folder / "report.html").read_text()


@pytest.fixture(scope="module")
def browse():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    complaints = []

    def visit(rig):
        page = browser.new_context(offline=True).new_page()
        page.on("pageerror", complaints.append)
        page.on("console", complaints.append)
        page.goto((rig.folder / "report.html").as_uri())
        return page

    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        yield visit
        browser.close()
    assert not complaints


def test_the_report_answers_the_question_and_accounts_for_every_run(swept):
    page = report(swept)
    assert re.search(
        r"<h1>optimizer=(adam and lion|lion and adam) give the highest fit/success", page
    )
    assert "fit failed in 6 runs" in page
    assert "ValueError: no optimizer is called typo" in page  # from the log
    assert "2 for 24 runs" in page
    assert page.count("data:image/png;base64") == 2
    for point in swept.points:
        assert point["id"] in page
        assert " ".join(point["overrides"]) in page
    assert not re.search(r"https?://", page)


def test_a_sweep_ends_with_the_reports_comparison_and_needs_no_heavy_library(swept):
    conclusion = swept.raw("report").stdout.partition("\n\nwrote")[0]
    assert "clearly above sgd" in conclusion
    swept.env["PYTHONPROFILEIMPORTTIME"] = "1"
    try:
        sweep, verb = swept.raw(*swept.sweep), swept.raw("report")
    finally:
        del swept.env["PYTHONPROFILEIMPORTTIME"]
    assert conclusion in sweep.stdout
    assert not re.search(r"\| +(torch|scipy|matplotlib)$", sweep.stderr + verb.stderr, re.M)
    assert not re.search(
        r"\| +(hydra|omegaconf|hydrarig\.(packs|codec|policy))$", verb.stderr, re.M
    )


def test_filters_and_the_choice_of_metric(swept):
    page = report(swept, "task=push", "--metric", "fit/success:min", "optimizer=sgd,adam")
    assert "<h1>optimizer=sgd gives the lowest fit/success" in page
    assert "lion" not in page
    assert "<h1>No run has reported" not in report(swept, swept.points[0]["id"][:8])
    assert "Did you mean fit/success?" in swept.refusal("report", "--metric", "fit/sucess")
    assert "no such runs" in swept.refusal("report", "seed=9")


def test_the_page_works_in_a_browser(swept, browse):
    report(swept)
    page = browse(swept)
    page.click(".tabs button:text('fit/loss')")
    assert "lowest fit/loss" in page.inner_text("h1:visible")
    for _ in range(2):
        page.click("#runs th button:has-text('fit/success')")
    best = max(swept.points, key=lambda point: point["metrics"].get("fit/success", 0))
    assert page.locator("#runs .id").first.inner_text() == best["id"]
    page.fill("#runs input", "seed=1 push")
    assert page.locator("#runs tbody tr:visible").count() == 4
    page.locator("#runs .id:visible").first.click()
    assert re.search(r"task=push .*seed=1.*examples\s+400", page.inner_text("dialog"), re.S)
    assert page.evaluate("[...document.querySelectorAll('img')].map(i => i.naturalWidth)") == [
        96,
        96,
    ]


def test_users_text_stays_text(lab, browse):
    (lab.folder / "odd.py").write_text(
        "def run(ctx, text: str, fail: bool):\n"
        "    print(text), ctx.log(**{text: 1}), ctx.log(**{text: 2})\n"
        "    (ctx.out / 'broken.png').write_text(text)\n"
        "    if fail:\n"
        "        raise ValueError(text)\n"
        "    return {text: len(text), 'said': text, 'nan': float('nan')}\n"
    )
    stage = ["target=odd", "+stages.odd._target_=odd.run", "+stages.odd.params.fail=false,true"]
    lab("-m", *stage, f"+stages.odd.params.text='{HOSTILE}',plain", status=1)
    report(lab, "--title", HOSTILE)
    page = browse(lab)
    page.locator("#runs .id").first.click()
    for place in ("#runs", "#failures", "#learning", "dialog"):
        assert HOSTILE in page.inner_text(place)
    assert page.title() == HOSTILE
    assert page.locator("img").count() == 0


def test_a_sweep_in_progress(lab):
    (lab.folder / "slow.py").write_text(
        "import time\n"
        "def run(ctx):\n"
        "    for step in ctx.steps(10_000):\n"
        "        ctx.log(warmth=step), time.sleep(0.02)\n"
    )
    launch = lab.start("target=slow", "+stages.slow._target_=slow.run")
    try:
        deadline = time.monotonic() + 120
        while not any(
            log.stat().st_size > 60 for log in lab.store.glob("work/slow/*/*/out/metrics.jsonl")
        ):
            assert time.monotonic() < deadline
            time.sleep(0.1)
        page = report(lab)
    finally:
        launch.terminate()
        launch.communicate()
    assert "No run has reported a number yet" in page
    assert 'aria-label="warmth"' in page


def test_results_from_before_and_after_an_edit_are_not_pooled(lab):
    stage = ["target=toy", "+stages.toy._target_=toy.run", "+stages.toy.params.seed=0,1"]
    for level in (1, 5):
        (lab.folder / "toy.py").write_text(f"def run(ctx, seed): return {{'y': {level} + seed}}\n")
        lab("-m", *stage)
    rows = lab.raw("export", "--pooled").stdout.splitlines()
    assert [row.split(",")[:3] for row in rows[1:]] == [["r2", "2", "5.5"], ["r1", "2", "1.5"]]


def test_curves_of_unequal_length_are_pooled_where_each_exists():
    short, long = np.array([[0, 0.0], [2, 4]]), np.array([[0, 2.0], [1, 4], [3, 8]])
    assert pooled([short, long]).tolist() == [[0, 1, 0, 2], [1, 3, 2, 4], [3, 8, 8, 8]]
