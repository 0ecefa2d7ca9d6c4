import json
from dataclasses import replace

import pytest

from hydrarig.packs.problems import PackError
from hydrarig.packs.program.dataset import ProgramDataset
from hydrarig.packs.program.legacy import migrate
from hydrarig.packs.program.writer import ProgramSample, ProgramWriter
from hydrarig.packs.verify import verify_pack
from tests.program.handmade import LEGACY, SCENE, canonical, conversation, picture, sha


def test_an_item(pack):
    dataset = ProgramDataset(pack.seal(), "train")
    assert [item["__key__"] for item in dataset] == ["a", "b"]
    images = [picture(0), picture(1)]
    texts = conversation("斜面 a?", '{"priority": 1, "row": "a"}')
    texts[0]["content"][0] = {"type": "video", "video": images, "fps": 0.5}
    frames = [
        {
            "id": name,
            "sha256": sha(pack.files[f"train/frames/a/{name}.png"]),
            "rgb_sha256": sha(image.tobytes()),
            "size": [8, 6],
        }
        for name, image in zip(["late", "early"], images)
    ]
    assert dataset[0] == {
        "texts": texts,
        "media": {},
        "__key__": "a",
        "tancho_role": "reasoner",
        "tancho_profile": "slope_failure_v1",
        "canonical_frames": {
            "fps": 0.5,
            "resize_before_processor": False,
            "video_decode": False,
            "frames": frames,
        },
    }
    assert dataset.rows[0]["context"] == {"unknown": [1.0, "a"]}
    assert dataset.fields["base_model"] == "some/model"


def test_only_evaluation_reads_the_test_split(pack):
    assert len(ProgramDataset(pack.seal(), "test", "evaluation")) == 1
    with pytest.raises(PackError, match="cannot read its test split"):
        ProgramDataset(pack.folder, "test")
    with pytest.raises(PackError, match="cannot read its test split"):
        ProgramDataset(pack.folder, "train").with_split("test")


def test_opening_one_split_verifies_them_all(pack):
    (pack.seal() / "test/text/d.json").write_text("{}")
    with pytest.raises(PackError, match=r"test/text/d\.json"):
        ProgramDataset(pack.folder, "train")


@pytest.mark.parametrize("name", ["train/frames/a/early.png", "train/text/a.json"])
def test_files_are_rehashed_on_access(pack, name):
    dataset = ProgramDataset(pack.seal(), "train")
    (pack.folder / name).write_bytes(pack.files[name] + b" ")
    with pytest.raises(PackError, match=f"{name}: has changed"):
        dataset[0]


def sample(seed, **changes):
    base = ProgramSample(
        id=f"s{seed}",
        split="train",
        frames={"z": picture(2 * seed), "a": picture(2 * seed + 1)},
        prompt="où?",
        target='{"x": 1.0}',
        group=f"g{seed}",
        profile="slope_failure_v1",
        provenance={"label_authority": SCENE},
        proof={"world_seed": seed},
        extra={"context": {"kept": True}},
    )
    return replace(base, **changes)


def test_a_written_pack_follows_the_format_and_has_no_gaps(tmp_path):
    writer = ProgramWriter(tmp_path, {"prompt_version": "1"})
    writer.add(sample(0))
    writer.add(sample(1, split="test", provenance={"human_reviewed": True}))
    digest = writer.seal()
    assert verify_pack(tmp_path, expected_digest=digest, strict=True).problems == []

    manifest = json.loads((tmp_path / "manifest.json").read_bytes())
    assert manifest.pop("manifest_sha256") == canonical(manifest) == digest
    assert manifest["prompt_version"] == "1"
    assert (tmp_path / "validation/meta.json").read_text() == "[]\n"
    row = manifest["samples"][0]
    assert row["frames"] == ["train/frames/s0/z.png", "train/frames/s0/a.png"]
    assert list(row["frames_sha256"]) == ["z", "a"]
    assert row["context"] == {"kept": True}
    name = row["provenance"]["label_authority_sha256"]
    assert canonical(json.loads((tmp_path / f"proofs/{name}.json").read_bytes())) == name
    video = ProgramDataset(tmp_path, "train")[0]["texts"][0]["content"][0]["video"]
    assert video == [picture(0), picture(1)]


def test_writing_a_legacy_label(tmp_path):
    label = {"decision": "inspect", "observation_goal": "崩壊面"}
    proof = migrate(
        {**label, "leakage_group_id": "kumamoto-2016-sannoudani"},
        evidence_ids=["z", "a"],
        context_id="ctx",
        mission_id="mission",
        source_manifest_sha256="1" * 64,
        source_media_sha256=None,
    )
    target = json.dumps(proof["expected_target"])
    writer = ProgramWriter(tmp_path)
    writer.add(sample(0, target=target, proof=proof, provenance={"label_authority": LEGACY}))
    writer.seal()
    assert "landslide_extent" in ProgramDataset(tmp_path, "train").rows[0]["target"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"id": "../x"}, "names a file"),
        ({"id": "S0"}, "appears twice"),
        ({"split": "../val"}, "split must be"),
        ({"frames": {}}, "at least one"),
        ({"frames": {"a": picture(9).convert("L")}}, "must be RGB"),
        ({"target": "yes"}, "not valid JSON"),
        ({"extra": {"split": "test"}}, "may not replace split"),
        ({"extra": {"score": float("nan")}}, "JSON"),
    ],
)
def test_a_refused_sample_leaves_nothing_behind(tmp_path, changes, message):
    writer = ProgramWriter(tmp_path / "pack")
    writer.add(sample(0))
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(PackError, match=message):
        writer.add(sample(1, **changes))
    assert sorted(tmp_path.rglob("*")) == before


def test_a_leaking_pack_is_not_sealed(tmp_path):
    writer = ProgramWriter(tmp_path)
    writer.add(sample(0))
    writer.add(sample(1, split="test", frames={"a": picture(0)}))
    with pytest.raises(PackError, match="shares the pixels"):
        writer.seal()
    assert not (tmp_path / "manifest.json").exists()
