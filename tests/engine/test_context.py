import errno
import json
import random
import tempfile
from collections import Counter, deque
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from hydrarig import Context
from hydrarig.engine.errors import Stopped
from hydrarig.engine.execution.resume.blobs import BlobWriter
from hydrarig.engine.execution.resume.catalogue import Catalogue
from hydrarig.engine.execution.resume.decoding import Decoder
from hydrarig.engine.execution.resume.encoding import Encoder, Origin
from hydrarig.engine.execution.resume.generators import seed_globals
from hydrarig.engine.store.attempt import Attempt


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


@pytest.mark.parametrize(
    "part", ["data/small", "objects.json", "state.json", "files/metrics.jsonl"]
)
def test_a_truncated_checkpoint_gives_way_to_the_one_before(tmp_path, calm, part):
    with pytest.raises(Crash):
        attempt(tmp_path, (0, 4))
    (path,) = tmp_path.glob(f"*/checkpoints/1-4/{part}")
    path.write_bytes(path.read_bytes()[:-9])
    assert attempt(tmp_path) == (calm, [3])


def test_no_room_for_a_checkpoint_costs_only_that_checkpoint(tmp_path, calm, monkeypatch):
    def write_text(path, data, write=Path.write_text, **options):
        if list(tmp_path.glob("*/checkpoints/1-2")):
            write(path, data[:10])
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, data, **options)

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(Path, "write_text", write_text)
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
    for step in ctx.steps(2):
        if not step:
            shard.write_text("finished")
            shard.chmod(0o444)
    ctx.close()
    assert shard.samefile(place.checkpoints / "1-1/files/shard")
    if spoil:
        shard.chmod(0o644)
        shard.write_text("cut")
    place = Attempt.begin(tmp_path, {})
    for step in Context(place.out, checkpoints=place.checkpoints).steps(2):
        assert step == (not spoil)
        break
    assert spoil or (place.out / "shard").read_text() == "finished"


def test_misuse_is_named(tmp_path):
    ctx = Context(tmp_path)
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
    if isinstance(a, list | tuple | deque | set):
        return len(a) == len(b) and all(map(same, a, b))
    return repr(a) == repr(b)


def stored(value):
    with tempfile.TemporaryDirectory() as name:
        folder, catalogue = Path(name) / "data", Catalogue(Path(name))
        encoder = Encoder(catalogue, blobs := BlobWriter(folder, None, []))
        root = encoder.value(value, Origin(None))
        text = json.dumps(encoder.finish())
        blobs.close()
        decoder = Decoder(json.loads(text), catalogue, folder)
        decoder.fill()
        return decoder.value(root)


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
    assert same(stored(tree), tree)


@given(*[st.lists(st.tuples(st.booleans(), st.integers(0, 300)), max_size=200)] * 2)
def test_a_stored_set_goes_on_in_the_same_order(history, future):
    def apply(members, changes):
        for adds, member in changes:
            (members.add if adds else members.discard)(member * 8)
        return members

    original = apply(set(), history)
    copied = stored(original)
    assert list(apply(copied, future)) == list(apply(original, future))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.bool, torch.int64, torch.float64])
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 2)])
def test_tensors_keep_their_type_and_layout(dtype, shape):
    back = stored(tensor := (3 * torch.rand(shape)).to(dtype).t())
    assert (back.dtype, back.stride()) == (dtype, tensor.stride())
    assert torch.equal(back, tensor)
