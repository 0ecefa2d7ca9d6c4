"""Saving, repeatability, and what bad input is told."""

import copy
import json

import numpy as np
import pytest

from hydrarig.codec import ActionCodec, Component, Profile
from tests.codec.walks import SCHEMES, TOLERANCE, fitted, held_out, walks


@pytest.mark.parametrize("scheme", SCHEMES)
def test_fits_save_to_the_same_bytes_and_load_back(scheme, tmp_path):
    codec = fitted(scheme)
    codec.save(tmp_path / "a")
    fitted.__wrapped__(scheme).save(tmp_path / "b")
    for file in (tmp_path / "a").iterdir():
        assert file.read_bytes() == (tmp_path / "b" / file.name).read_bytes()
    loaded, (chunks, previous) = ActionCodec.load(str(tmp_path / "a")), held_out()
    rows = codec.encode(chunks, previous)
    assert loaded.encode(chunks, previous) == copy.deepcopy(codec).encode(chunks, previous) == rows
    assert (loaded.profile, loaded.report) == (codec.profile, codec.report)
    assert max(map(max, rows)) < codec.vocab_size <= 300
    np.testing.assert_array_equal(loaded.decode(rows, previous), codec.decode(rows, previous))


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_chunk_encodes_alike_alone_in_a_batch_and_on_threads(scheme, monkeypatch):
    codec, (chunks, previous) = copy.copy(fitted(scheme)), held_out(40)
    chunks[5, 2] += 70
    rows = codec.encode(chunks.tolist(), previous.tolist(), active=range(5))
    assert [
        codec.encode(chunk[None], before[None])[0] for chunk, before in zip(chunks, previous)
    ] == rows
    monkeypatch.setattr(codec.tokenizer, "block_values", 100)
    codec.threads = 3
    assert codec.encode(np.asfortranarray(chunks), previous) == rows
    assert codec.encode(chunks[:0], previous[:0]) == []
    assert codec.decode([], previous[:0]).shape == (0, 6, 5)


def spoiled(array, index, value=np.nan):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"episodes": []}, "corpus is empty"),
        ({"episodes": [np.zeros((0, 5))]}, "corpus is empty"),
        ({"episodes": spoiled(walks(0), (2, 7, 1))}, "episode 2 .* NaN at step 7, column 1"),
        ({"episodes": [np.zeros((9, 5)), np.zeros((9, 4))]}, "episode 1 has width 4"),
        ({"episodes": np.zeros((9, 5))}, r"episode 0 must have shape \[step, column\]"),
        ({"vocab_size": 20}, "vocab_size 20 is too small.* at least 29"),
        ({"vocab_size": 20, "scheme": "search"}, "vocab_size 20 is too small"),
        ({"scheme": "dct"}, "scheme must be one of ordered, bins"),
        ({"horizon": 0}, "horizon must be"),
        ({"tolerance": [1, 2]}, "tolerance must be one number or 5"),
        ({"tolerance": 0}, "tolerance must be positive"),
        ({"tolerance": np.nan}, "tolerance must be finite"),
        ({"tolerance": None}, "tolerance is required"),
        ({"max_cell_bytes": 1000}, "max_cell_bytes is 1000"),
        ({"profile": {"components": [{"name": "a", "columns": [9], "tolerance": 1}]}}, "column 9"),
        ({"profile": {"lookahed": 3}}, "unknown or missing field.*lookahed"),
    ],
)
def test_bad_fits(change, message):
    with pytest.raises(ValueError, match=message):
        ActionCodec.fit(**{"episodes": walks(0), "tolerance": TOLERANCE, "horizon": 6} | change)


def test_a_share_of_a_constant_columns_range_is_accepted():
    episodes = walks(0)
    codec = ActionCodec.fit(
        episodes, tolerance=0.01 * np.ptp(episodes, axis=(0, 1)), horizon=6, fit_actions=1
    )
    assert codec.score(episodes)["max_error"][4] == 0


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"space": "euler"}, "columns of euler must number 3"),
        ({"order": 1, "increment": (0.1, 0.2)}, "must contain 0"),
        ({"order": 2, "increment": (-1, 1)}, "change of 'a' must be"),
        ({"position": (-1, 1)}, "order of 'a' is required"),
        ({"order": 0, "selection": "smooth"}, "smooth needs order 1 or 2"),
        ({"order": 1, "selection": "momentum_lazy"}, "momentum_lazy needs"),
        ({"columns": [0, 0]}, "column 0 more than once"),
    ],
)
def test_bad_profiles(fields, message):
    with pytest.raises(ValueError, match=message):
        Profile(components=[Component(**{"name": "a", "columns": [0, 1], "tolerance": 1} | fields)])


@pytest.mark.parametrize("scheme", ["bpe", "search"])
def test_bad_chunks(scheme):
    codec, (chunks, previous) = fitted(scheme), held_out(1)
    codec.encode(chunks, previous)
    for arguments, message in [
        ((spoiled(chunks, (0, 4, 2)), previous), "NaN at chunk 0, step 4, column 2"),
        ((chunks, spoiled(previous, (0, 1), np.inf)), "previous .* infinite"),
        ((chunks[..., :4], previous), "chunks has width 4, but 5"),
        ((chunks, previous[:, :4]), "previous has width 4"),
        ((chunks[0], previous), r"shape \[chunk, step, column\]"),
        ((chunks[:, :0], previous), "at least one step"),
        ((chunks, np.tile(previous, (2, 1))), "2 rows for 1 chunks"),
    ]:
        with pytest.raises(ValueError, match=message):
            codec.encode(*arguments)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_bad_streams(scheme):
    codec, (chunks, previous) = fitted(scheme), held_out(1)
    (row,) = codec.encode(chunks, previous)
    for tokens, message in [
        ([*row, 9999], "illegal token 9999: the vocabulary has ids"),
        ([-1, *row], "illegal token -1"),
        (row * 9, "illegal token .* in row 0"),
        ([*row[:2], codec.escape_tokens[0]], "row 0 is incomplete"),
        ([], "row 0 is incomplete"),
        ([0.5], "integer ids"),
    ]:
        with pytest.raises(ValueError, match=message):
            codec.decode([tokens], previous, horizon=6)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("codec.safetensors", lambda data: data[:-9], "damaged.*checksum"),
        ("codec.safetensors", lambda data: data[:-1] + bytes([data[-1] ^ 1]), "damaged.*checksum"),
        ("codec.json", lambda data: data[:50], "codec.json is damaged"),
        ("codec.json", lambda data: b"[]", "codec.json is damaged"),
        ("codec.json", lambda data: data.replace(b'"horizon": 6', b'"horizon": 7'), "checksum"),
        (
            "codec.json",
            lambda data: json.dumps(json.loads(data) | {"version": 9}).encode(),
            "version 9",
        ),
    ],
)
def test_damaged_files(tmp_path, name, damage, message):
    with pytest.raises(FileNotFoundError, match=r"codec\.json is missing"):
        ActionCodec.load(tmp_path)
    fitted("bpe").save(tmp_path)
    (tmp_path / name).write_bytes(damage((tmp_path / name).read_bytes()))
    with pytest.raises(ValueError, match=message):
        ActionCodec.load(tmp_path)
