import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hydrarig import Context
from hydrarig.engine.metrics.curves import read_curves
from hydrarig.report.charts import Axis


def log(folder, records):
    (folder / "metrics.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return folder / "metrics.jsonl"


def scalars(folder, tag):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return [
        (event.step, event.value) for event in EventAccumulator(str(folder)).Reload().Scalars(tag)
    ]


def test_steps_count_on_through_a_second_loop_and_half_a_line_waits(tmp_path):
    path = log(tmp_path, ({"step": step, "loss": 1} for step in [0, 5, 0, 5]))
    path.write_text(path.read_text() + '{"step": 6, "lo')
    assert list(read_curves(path)["loss"].steps) == [0, 5, 6, 11]


@given(st.lists(st.floats(-1e100, 1e100), min_size=1, max_size=5), st.booleans())
def test_an_axis_holds_its_values_and_its_ticks(values, allow_log):
    axis = Axis(values, log=allow_log)
    places = [*map(axis, values), *(place for place, _ in axis.ticks())]
    assert all(-1e-3 <= place <= 1 + 1e-3 for place in places)
    assert 1 <= len(axis.ticks()) <= 7


def test_tensorboard_gets_the_log_live_or_by_export(lab):
    pytest.importorskip("tensorboard")
    (point,) = lab(*lab.lab, "steps=30", "tensorboard=true")
    stage = point["stages"][-1]
    curve = read_curves(lab.folder / stage["path"] / "metrics.jsonl")["eval/success"]
    expected = list(zip(curve.steps, np.float32(curve.values)))
    assert (
        scalars(lab.store / "tensorboard" / "fit" / stage["key"][:16], "eval/success") == expected
    )
    assert lab.raw("export", "--format", "tensorboard", "--out", "events").returncode == 0
    assert scalars(lab.folder / "events" / "fit" / stage["key"][:8], "eval/success") == expected


def test_tensorboard_shows_each_step_of_a_resumed_stage_once(tmp_path):
    events = pytest.importorskip("hydrarig.engine.metrics.events")
    (tmp_path / "saved").mkdir()
    for attempt, last in (("first", 3), ("second", None)):
        (out := tmp_path / attempt).mkdir()
        mirror = events.EventFile(out / "metrics.jsonl", tmp_path / "events")
        ctx = Context(
            out,
            checkpoints=tmp_path / "saved",
            checkpoint_seconds=0,
            on_flush=lambda _, m=mirror: m.follow(),
        )
        for step in ctx.steps(6):
            ctx.log(x=step)
            if step == last:
                break
        ctx.close()
    assert ctx.resumed_at == [3]
    assert scalars(tmp_path / "events", "x") == [(step, step) for step in range(6)]
