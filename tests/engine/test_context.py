import errno
import json
import random
from collections import Counter, deque
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from hydrarig import Context
from hydrarig.engine.attempt import Attempt
from hydrarig.engine.errors import Stopped
from hydrarig.engine.state import flatten, seed_globals, unflatten


class Crash(Exception):
    pass


def train(ctx, crash_at):
    """Two loops, with each kind of thing that can carry from step to step."""
    model = torch.nn.Sequential(
        torch.nn.Conv2d(2, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.Dropout(0.3)
    ).to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, fused=True)
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 4])
    generator, history = np.random.default_rng(1), []
    (ctx.out / "notes").write_text("start\n")
    things = {"model": model, "optimizer": optimizer, "schedule": schedule, "rng": generator}
    for loop in range(2):
        for step in ctx.steps(6, history=history, **things):
            noise = random.gauss(0, 1) + np.random.randn() + generator.normal()
            loss = (model(torch.randn(3, 2, 5, 5)) - noise).square().mean()
            loss.backward()
            if step % 2:  # gradients accumulate over a step boundary
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()
            model.train(step != 2)
            history.append(loss.item())
            ctx.log(loss=loss)
            with (ctx.out / "notes").open("a") as notes:
                print(loop, step, file=notes)
            if (loop, step) == crash_at:
                raise Crash
        ctx.log(final=loss)
    return [value.tolist() for value in model.state_dict().values()], history


def attempt(work, crash_at=None, **options):
    place = Attempt.begin(work, {})
    seed_globals(0)
    ctx = Context(place.out, checkpoints=place.checkpoints, **{"checkpoint_seconds": 0} | options)
    try:
        result = train(ctx, crash_at)
    finally:
        ctx.close()
    files = [(place.out / name).read_text() for name in ("notes", "metrics.jsonl")]
    return (result, files), ctx.resumed_at


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    return attempt(tmp_path_factory.mktemp("calm"), checkpoint_seconds=1e9)[0]


@pytest.mark.parametrize("crash_at", [(0, 1), (0, 3), (0, 5), (1, 0), (1, 2), (1, 5)])
def test_resume_is_exact(tmp_path, calm, crash_at):
    with pytest.raises(Crash):
        attempt(tmp_path, crash_at)
    result, resumed_at = attempt(tmp_path)
    assert resumed_at[-1] == (crash_at[1] or 5)
    assert result == calm


@pytest.mark.parametrize("part", ["state.safetensors", "state.json", "files/metrics.jsonl"])
def test_a_truncated_checkpoint_gives_way_to_the_one_before(tmp_path, calm, part):
    with pytest.raises(Crash):
        attempt(tmp_path, (0, 4))
    (path,) = tmp_path.glob(f"*/checkpoints/1-4/{part}")
    path.write_bytes(path.read_bytes()[:-9])
    assert attempt(tmp_path) == (calm, [3])


def test_no_room_for_a_checkpoint_costs_only_that_checkpoint(tmp_path, calm, monkeypatch):
    def write_bytes(path, data, write=Path.write_bytes):
        if list(tmp_path.glob("*/checkpoints/1-2")):
            write(path, data[:10])
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, data)

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(Path, "write_bytes", write_bytes)
        attempt(tmp_path, (0, 5))
    assert attempt(tmp_path) == (calm, [2])


def test_a_stop_waits_for_the_step_boundary(tmp_path):
    place = Attempt.begin(tmp_path, {})
    ctx = Context(place.out, checkpoints=place.checkpoints)
    with pytest.raises(Stopped):
        for step in ctx.steps(10):
            if step == 3:
                ctx.request_stop()
            ctx.log(done=True)
    ctx.close()
    lines = (place.checkpoints / "1-4/files/metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["step"] for line in lines] == [0, 1, 2, 3]


@pytest.mark.parametrize("spoil", [False, True])
def test_a_read_only_file_is_linked_and_still_checked(tmp_path, spoil):
    place = Attempt.begin(tmp_path, {})
    ctx = Context(place.out, checkpoints=place.checkpoints, checkpoint_seconds=0)
    shard = place.out / "shard"
    shard.write_text("finished")
    shard.chmod(0o444)
    list(ctx.steps(2))
    ctx.close()
    assert shard.samefile(place.checkpoints / "1-1/files/shard")
    if spoil:
        shard.chmod(0o644)
        shard.write_text("cut")
    place = Attempt.begin(tmp_path, {})
    assert next(Context(place.out, checkpoints=place.checkpoints).steps(2)) == (not spoil)
    assert spoil or (place.out / "shard").read_text() == "finished"


def test_misuse_is_named(tmp_path):
    ctx = Context(tmp_path)
    with pytest.raises(TypeError, match="cannot save best, a float"):
        next(ctx.steps(2, best=0.0))
    with pytest.raises(RuntimeError, match="nested"):
        for _ in ctx.steps(2):
            next(ctx.steps(2))


def same(a, b):
    if type(a) is not type(b):
        return False
    if isinstance(a, np.ndarray | np.generic):
        return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())
    if isinstance(a, dict):
        return same(list(a.items()), list(b.items()))
    if isinstance(a, list | tuple | deque):
        return len(a) == len(b) and all(map(same, a, b))
    return repr(a) == repr(b)


numeric = arrays.arrays(
    arrays.floating_dtypes() | arrays.integer_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)
)
leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
trees = st.recursive(
    leaves | numeric | numeric.map(np.transpose) | st.floats(width=32).map(np.float32),
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.lists(inner).map(deque)
        | st.lists(st.integers()).map(Counter)
        | st.dictionaries(st.integers() | st.text(), inner)
    ),
    max_leaves=8,
)


@given(trees)
def test_state_survives_storage(tree):
    stored = {}
    text = json.dumps(flatten(tree, stored))
    assert same(unflatten(json.loads(text), stored), tree)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.bool, torch.int64, torch.float64])
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 2)])
def test_tensors_keep_their_type_and_layout(dtype, shape):
    tensor, stored = (3 * torch.rand(shape)).to(dtype).t(), {}
    back = unflatten(flatten(tensor, stored), stored)
    assert (back.dtype, back.stride()) == (dtype, tensor.stride())
    assert torch.equal(back, tensor)
