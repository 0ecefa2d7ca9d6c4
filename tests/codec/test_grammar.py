"""Masks, streams, two arms and constrained generation."""

import numpy as np
import pytest

from hydrarig.codec import ActionCodec, ActionLogitsProcessor, TwoArmCodec, load_codec, stock
from tests.codec.walks import SCHEMES, TOLERANCE, fitted, held_out, walks

each_scheme = pytest.mark.parametrize("scheme", SCHEMES)


def wander(codec, stream, rng, bias):
    """Push random legal tokens until every row is done; `bias` [V] favours some."""
    rows = [[] for _ in stream.done]
    while not stream.done.all():
        mask = stream.mask()
        np.testing.assert_array_equal(mask.any(axis=1), ~stream.done)
        tokens = np.where(stream.done, -1, (mask * rng.random(mask.shape) * bias).argmax(axis=1))
        stream.push(tokens)
        for row, token in zip(rows, tokens):
            row += [int(token)] * int(token >= 0)
    assert not stream.mask().any()
    return rows


@each_scheme
@pytest.mark.parametrize(("horizon", "active"), [(1, None), (6, None), (11, [0, 2, 3]), (4, [1])])
@pytest.mark.parametrize("escapes", [1.0, 1.2])
def test_whatever_the_mask_allows_decodes(scheme, horizon, active, escapes):
    codec = fitted(scheme)
    previous = held_out(16)[1][:, active or slice(None)]
    stream, bias = codec.stream(previous, horizon, active=active), np.ones(codec.vocab_size)
    bias[codec.escape_tokens] = escapes
    rows = wander(codec, stream, np.random.default_rng(horizon), bias)
    decoded = codec.decode(rows, previous, horizon=horizon, active=active)
    assert decoded.shape == (16, horizon, previous.shape[1])
    assert np.isfinite(decoded).all()
    np.testing.assert_array_equal(decoded, stream.actions())
    assert max(map(len, rows)) <= codec.max_tokens(horizon, active=active)


@each_scheme
def test_the_longest_stream_can_be_reached(scheme):
    codec = fitted(scheme)
    bias = np.where(
        codec.tokenizer.vocabulary.sizes > 1, 1e-30, np.where(codec.token_closes(), 1e-15, 1.0)
    )
    for escapes, weight in ((False, 0.0), (True, 1e15)):
        bias[codec.escape_tokens] = weight
        (row,) = wander(codec, codec.stream(np.zeros((1, 5)), 3), np.random.default_rng(0), bias)
        assert len(row) == codec.max_tokens(3, escapes=escapes)


@each_scheme
def test_a_prefix_decodes_to_final_frames(scheme):
    codec = fitted(scheme)
    chunks, previous = held_out()
    chunks[0, 2] += 30
    rows = codec.encode(chunks, previous)
    whole, stream = codec.decode(rows, previous), codec.stream(previous)
    path = np.concatenate([previous[:, None], whole], axis=1)
    for step in range(max(map(len, rows))):
        tokens = np.array([row[step] if step < len(row) else -1 for row in rows])
        assert (stream.mask()[np.arange(len(rows)), tokens] | (tokens < 0)).all()
        stream.push(tokens)
        final = np.arange(6)[:, None] < stream.known[:, None]
        np.testing.assert_array_equal(stream.actions()[final], whole[final])
        np.testing.assert_array_equal(
            stream.position, np.take_along_axis(path, stream.known[:, None], 1)[:, 0]
        )
        assert (stream.frames >= stream.cursor[:, 0]).all()
    assert stream.can_stop.all()


@each_scheme
def test_a_token_that_the_mask_forbids_is_refused(scheme):
    codec = fitted(scheme)
    chunks, previous = held_out(1)
    stream = codec.stream(previous)
    for token in codec.encode(chunks, previous)[0]:
        stream.push([token])
        for banned in np.flatnonzero(~stream.mask()[0])[::7]:
            with pytest.raises(ValueError, match=f"illegal token {banned} in row 0"):
                stream.push([banned])


@each_scheme
def test_token_cells_say_what_a_token_writes(scheme):
    codec = fitted(scheme)
    previous = held_out(1)[1]
    lead = [codec.encode(previous[:, None], previous)[0][0]][: scheme == "search"]
    for token in range(0, codec.escape_tokens.start, 3):
        stream = codec.stream(previous, 40)
        stream.extend([lead])
        (frame, column), before = stream.cursor[0], stream.actions()[0, :, 1]
        if stream.mask()[0, token]:
            stream.push([token])
            increments = np.diff(stream.actions()[0, :, 1] - before, prepend=0)[frame:]
            cells = np.nan_to_num(codec.token_cells(column)[token, :, 1])
            np.testing.assert_allclose(increments[: len(cells)], cells, atol=1e-9)


def test_written_limits_leave_no_way_out():
    codec = ActionCodec.fit([np.zeros((20, 8))], profile=stock.joint(), horizon=5)
    assert len(codec.escape_tokens) == 0
    assert codec.max_tokens() == 40


@pytest.mark.parametrize("scheme", ["bpe", "set_bpe", "unified_set_bpe", "search"])
def test_two_arms_interleave_by_frame(scheme, tmp_path):
    options = {"scheme": scheme, "horizon": 6, "vocab_size": 300, "fit_actions": 500}
    TwoArmCodec.fit(
        np.dstack([walks(0, 3), walks(2, 3)]), tolerance=np.tile(TOLERANCE, 2), **options
    ).save(tmp_path)
    codec = load_codec(tmp_path)
    chunks, previous = (np.concatenate([part, part[::-1]], axis=-1) for part in held_out())
    chunks[0, 3, 6] += 90
    rows = codec.encode(chunks, previous)
    assert (np.abs(codec.decode(rows, previous) - chunks) <= codec.tolerance).all()
    stream, by_arm = codec.stream(previous[:1]), ([], [])
    for token in rows[0]:
        frame, column = stream.cursor[0]
        assert frame <= stream.frames[0]
        by_arm[int(column >= 5)].append(token)
        stream.push([token])
    assert list(by_arm) == codec.arm.encode(
        chunks[[0, 0], :, :].reshape(2, 6, 2, 5)[[0, 1], :, [0, 1]], previous[0].reshape(2, 5)
    )
    rows = wander(codec, codec.stream(previous), np.random.default_rng(0), 1.0)
    assert codec.decode(rows, previous).shape == chunks.shape
    with pytest.raises(ValueError, match="2 arms"):
        ActionCodec.load(tmp_path)


@each_scheme
@pytest.mark.parametrize("how", [{}, {"do_sample": True}, {"num_beams": 3}])
def test_generate_writes_legal_chunks(scheme, how):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    torch.manual_seed(0)
    codec, previous = fitted(scheme), held_out(3)[1]
    config = transformers.GPT2Config(
        vocab_size=codec.vocab_size + 20,
        n_layer=1,
        n_head=1,
        n_embd=8,
        bos_token_id=0,
        eos_token_id=1,
    )
    processor = ActionLogitsProcessor(
        codec, prompt_length=2, eos_token_id=1, offset=10, escapes=False, horizon=3
    )
    prompts = torch.tensor([[0, 4], [0, 5], [0, 12]])
    sequences = (
        transformers.GPT2LMHeadModel(config)
        .eval()
        .generate(
            prompts,
            attention_mask=torch.ones_like(prompts),
            logits_processor=[processor],
            max_new_tokens=codec.max_tokens(3, escapes=False) + 1,
            pad_token_id=2,
            **how,
        )
    )
    assert (sequences == 1).any(dim=1).all()
    assert codec.decode(processor.rows(sequences), previous, horizon=3).shape == (3, 3, 5)
