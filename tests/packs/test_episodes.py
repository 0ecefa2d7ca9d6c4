import dataclasses
import hashlib
import json
import shutil
import struct
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file

from hydrarig.frames import Frames
from hydrarig.packs import leaks, seal, strict_json, writer
from hydrarig.packs.episodes import SPLITS, Episode, EpisodePack, PackError, PackWriter
from hydrarig.packs.images import open_image
from hydrarig.packs.verify import verify_pack


def episode(number, **changes):
    rng = np.random.default_rng(number)
    count = 2 + number % 4
    floats = (rng.random((3, *shape), np.float32) for shape in ((4, 5), (3, 3), (4, 4)))
    frames = Frames(rng.integers(0, 256, (3, 4, 5, 3), np.uint8), *floats, np.arange(3))
    made = Episode(
        f"e{number}",
        SPLITS[number % 3],
        f"g{number}",
        actions=rng.random((count, 2), np.float32) if number != 4 else None,
        states=rng.random((count, 3)) if number != 4 else None,
        frames=frames if number != 3 else None,
        info={"number": number},
    )
    return dataclasses.replace(made, **changes)


def write(folder, episodes, **options):
    pack = PackWriter(folder, fps=10, **options)
    for each in episodes:
        pack.add(each)
    return pack.seal()


def reseal(folder, name, edit):
    """Change a JSON file as another tool might, leaving every digest right."""
    content = json.loads((folder / name).read_text())
    edit(content)
    (folder / name).write_text(json.dumps(content))
    seal.seal(folder, json.loads((folder / "manifest.json").read_text()))


@pytest.fixture(scope="module")
def sealed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sealed")
    write(folder, map(episode, range(9)))
    return folder


@pytest.fixture
def pack(sealed, tmp_path):
    return shutil.copytree(sealed, tmp_path / "pack")


def test_episodes_come_back_exactly_across_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "SHARD_BYTES", 1500)
    write(tmp_path, map(episode, range(20)))
    assert len(list(tmp_path.glob("train/*.json"))) > 2
    read = EpisodePack(tmp_path, "evaluation")
    for first, split in enumerate(SPLITS):
        for number, got in zip(range(first, 20, 3), read.episodes(split), strict=True):
            wanted = episode(number)
            assert (got.id, got.group, got.info) == (wanted.id, wanted.group, wanted.info)
            np.testing.assert_equal(got.arrays(), wanted.arrays())
    last = read.episodes("train")[1:][-1]
    assert (last.id, last.actions.dtype, last.states.dtype) == ("e18", np.float32, np.float64)


def test_files_are_plain_safetensors_with_plain_digests(sealed):
    stored = load_file(sealed / "train/00000.steps.safetensors")["actions"]
    np.testing.assert_equal(stored, np.concatenate([episode(n).actions for n in (0, 3, 6)]))
    for name, digest in json.loads((sealed / "manifest.json").read_text())["files"].items():
        assert hashlib.sha256((sealed / name).read_bytes()).hexdigest() == digest


def test_a_large_file_is_hashed_in_windows(tmp_path):
    data = np.random.default_rng(0).bytes((33 << 20) + 5)
    (tmp_path / "large").write_bytes(data)
    assert seal.file_digest(tmp_path / "large") == hashlib.sha256(data).hexdigest()


@pytest.mark.parametrize("stop", [0, 1, 7, 19])
def test_a_resumed_writer_gives_the_same_bytes(tmp_path, monkeypatch, stop):
    monkeypatch.setattr(writer, "SHARD_BYTES", 2500)
    first, second = PackWriter(tmp_path / "a", fps=10), PackWriter(tmp_path / "b", fps=10)
    for number in range(stop):
        first.add(episode(number))
    shutil.copytree(first.folder, second.folder, dirs_exist_ok=True)
    second.load_state_dict(first.state_dict())
    for number in range(stop, 20):
        second.add(episode(number))
    assert second.seal() == write(tmp_path / "c", map(episode, range(20)))
    assert verify_pack(second.folder).ok


def test_frames_are_neither_read_nor_trusted_until_touched(pack):
    path = pack / "train/00000.frames.safetensors"
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    first = EpisodePack(pack).episodes("train")[0]
    np.testing.assert_equal(first.actions, episode(0).actions)
    with pytest.raises(PackError, match=r"00000\.frames\.safetensors: has changed"):
        len(first.frames)


@pytest.mark.parametrize("purpose", ["training", "compatibility"])
def test_only_evaluation_reads_the_test_split(sealed, purpose):
    with pytest.raises(PackError, match="cannot read its test split"):
        EpisodePack(sealed, purpose).episodes("test")


def test_purposes(tmp_path):
    write(tmp_path / "held", [episode(1)])
    write(tmp_path / "barred", [episode(0)], provenance={"training_allowed": False})
    purposes = ("training", "compatibility", "evaluation")
    assert [verify_pack(tmp_path / "held", p).ok for p in purposes] == [False, False, True]
    assert [verify_pack(tmp_path / "barred", p).ok for p in purposes] == [False, True, True]
    with pytest.raises(PackError, match="does not allow training"):
        EpisodePack(tmp_path / "barred")
    with pytest.raises(PackError, match="purpose must be one of"):
        verify_pack(tmp_path / "held", "fun")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"group": "g0"}, "shares group 'g0' with episode e0"),
        ({"dimensions": {"site": "lab"}}, "shares dimension"),
        ({"id": "e0"}, "appears twice"),
        ({"split": "dev"}, "split must be"),
        ({"actions": np.zeros((3, 5), np.float32)}, "each row of actions"),
        ({"rewards": np.zeros(9)}, "lengths differ"),
        ({"rewards": np.array([0, np.nan, 0])}, r"rewards\[1\] is nan"),
        ({"actions": None, "states": None, "frames": None}, "holds no arrays"),
    ],
)
def test_the_writer_refuses(tmp_path, changes, message):
    with pytest.raises(PackError, match=message):
        write(tmp_path, [episode(0, dimensions={"site": "lab"}), episode(1, **changes)])


def test_a_copy_is_refused_or_follows_its_twin(tmp_path):
    pack, copy = PackWriter(tmp_path, fps=1), episode(0, id="copy", split="test", group="other")
    pack.add(episode(0))
    with pytest.raises(PackError, match="all of its content"):
        pack.add(copy)
    assert pack.add(copy, follow_duplicate=True) == "train"
    pack.add(episode(2, group="other"))
    pack.seal()
    assert verify_pack(tmp_path).ok


def test_every_leak_in_a_resealed_pack_is_listed_with_its_row(pack):
    for path in pack.glob("train/*"):
        shutil.copy(path, pack / "test" / path.name)
    rename = {"id": ["a", "b", "e1"], "group": ["g1", "x", "y"]}
    reseal(pack, "test/00000.json", lambda index: index.update(rename))
    for split in SPLITS[:2]:
        sites = {"dimensions": [{"site": "lab"}, {}, {}]}
        reseal(pack, f"{split}/00000.json", lambda index, sites=sites: index.update(sites))
    assert sorted(map(str, verify_pack(pack).problems)) == [
        "test/00000.json, row a: test shares all of its content with row e0 of train",
        "test/00000.json, row a: test shares group 'g1' with row e1 of validation",
        "test/00000.json, row b: test shares all of its content with row e3 of train",
        "test/00000.json, row e1: shares its id with 1 other episode(s)",
        "test/00000.json, row e1: test shares all of its content with row e6 of train",
        "validation/00000.json, row e1: shares its id with 1 other episode(s)",
        "validation/00000.json, row e1: validation shares site 'lab' with row e0 of train",
    ]


def test_nearly_identical_episodes_are_no_leak(tmp_path):
    almost = np.zeros((100, 2))
    almost[0, 0] = 1
    episodes = [Episode("a", "train", "a", almost * 0), Episode("b", "test", "b", almost)]
    write(tmp_path, episodes)
    assert verify_pack(tmp_path).ok


def test_a_pinned_digest_exposes_resealing(pack):
    digest = verify_pack(pack).digest
    assert verify_pack(pack, expected_digest=digest).ok
    reseal(pack, "train/00000.json", lambda index: index["info"][0].update(number=7))
    assert verify_pack(pack).ok
    assert "not the pinned" in str(verify_pack(pack, expected_digest=digest).problems[0])
    with pytest.raises(PackError, match="not the pinned"):
        EpisodePack(pack, expected_digest=digest)


@settings(max_examples=300)
@given(st.data())
def test_any_one_change_fails_verification(sealed, data):
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(sealed, Path(scratch, "pack"))
        files = sorted(path for path in folder.rglob("*") if path.is_file())
        path = data.draw(st.just(folder / "manifest.json") | st.sampled_from(files))
        content = bytearray(path.read_bytes())
        at = data.draw(st.integers(0, len(content) - 1))
        kinds = ["byte", "space", "cut", "name", "delete", "add", "link", "folder", "row", "split"]
        match data.draw(st.sampled_from(kinds)):
            case "byte":
                content[at] ^= data.draw(st.integers(1, 255))
                path.write_bytes(content)
            case "space":
                path.write_bytes(content[:at] + b" " + content[at:])
            case "cut":
                path.write_bytes(content[:at])
            case "name":
                path.rename(path.with_name(path.name.upper()))
            case "delete":
                path.unlink()
            case "add":
                path.with_name(".extra").write_bytes(b"")
            case "link":
                path.symlink_to(path.rename(Path(scratch, "outside")))
            case "folder":
                (folder / "test").symlink_to((folder / "test").rename(Path(scratch, "outside")))
            case "row":
                index = json.loads((path := folder / SPLITS[at % 3] / "00000.json").read_text())
                index[data.draw(st.sampled_from(["id", "group", "info"]))].reverse()
                path.write_text(json.dumps(index))
            case "split":
                for old, new in (("train", "was"), ("test", "train"), ("was", "test")):
                    (folder / old).rename(folder / new)
        assert not verify_pack(folder, "evaluation").ok


@settings(max_examples=150)
@given(st.data())
def test_a_resealed_pack_of_the_wrong_shape_gets_problems_not_a_crash(sealed, data):
    def spoil(content):
        holder = content
        key = data.draw(st.sampled_from(sorted(set(content) & structural)))
        while isinstance(inner := holder[key], dict | list) and inner and data.draw(st.booleans()):
            if key in ("info", "dimensions") and isinstance(inner, dict):
                break
            keys = list(inner) if isinstance(inner, dict) else range(len(inner))
            holder, key = inner, data.draw(st.sampled_from(keys))
        holder[key] = data.draw(st.sampled_from([None, -1, True, [[]], -(10**30)]))

    structural = {"arrays", "fps", "shards", "schema_version", "id", "group", "lengths"}
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(sealed, Path(scratch, "pack"))
        reseal(folder, data.draw(st.sampled_from(["manifest.json", "train/00000.json"])), spoil)
        assert not verify_pack(folder).ok


def test_rows_of_uneven_length_are_named(pack):
    reseal(pack, "train/00000.json", lambda index: index["lengths"]["actions"].reverse())
    assert [problem.row for problem in verify_pack(pack).problems] == ["e0", "e6"]


def test_a_listed_path_outside_the_pack_is_reported(pack):
    (pack.parent / "outside").write_bytes(b"")
    files = {"../outside": hashlib.sha256().hexdigest()}
    assert "../outside: is a path outside the pack" in map(str, seal.check_files(pack, files))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[" * 100_000, "nested more than 64"),
        ('{"files":{},"files":{}}', "repeats the key 'files'"),
        ('{"files":{},"fps":1e999}', "not a finite number"),
        ("[]", "must be an object"),
    ],
    ids=["deep", "repeated", "infinite", "list"],
)
def test_unusable_manifests(tmp_path, text, message):
    (tmp_path / "manifest.json").write_text(text)
    [problem] = verify_pack(tmp_path).problems
    assert message in problem.message


@given(st.text('[]{}"\\a', max_size=200), st.integers(60, 68))
def test_nesting_ignores_brackets_inside_strings(text, depth):
    document = "[" * (depth - 1) + f"{json.dumps(text)},[]" + "]" * (depth - 1)
    if depth <= strict_json.MAX_JSON_DEPTH:
        assert strict_json.parse_json(document) == json.loads(document)
    else:
        with pytest.raises(PackError, match="nested"):
            strict_json.parse_json(document)


def test_oversized_files_are_refused_unread(tmp_path):
    with (tmp_path / "manifest.json").open("wb") as file:
        file.truncate(1 << 36)  # sparse
    assert "larger than the limit" in verify_pack(tmp_path).problems[0].message
    with pytest.raises(PackError, match="larger than the limit"):
        open_image(tmp_path / "manifest.json")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9000, 12_000, 100_000])
def test_oversized_images_are_refused_by_their_header(side):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    with pytest.raises(PackError, match="64 megapixels"):
        open_image(b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT"))


def test_fingerprints_that_match_by_chance_are_no_leak(pack, monkeypatch):
    monkeypatch.setattr(leaks, "_hashes", lambda values: np.zeros(len(values), np.int64))
    assert verify_pack(pack).ok


def test_an_index_without_labels_or_groups_reads_back_whole(tmp_path):
    write(tmp_path, [Episode(name, "train", name, np.full((2, 1), ord(name))) for name in "ab"])
    assert json.loads((tmp_path / "train/00000.json").read_text()).keys() == {"id", "lengths"}
    first, second = EpisodePack(tmp_path).episodes("train")
    first.info["note"] = "mine"
    assert (second.group, second.info, second.dimensions) == ("b", {}, {})
    assert verify_pack(tmp_path).ok
