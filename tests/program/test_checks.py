"""Faults that survive sealing: each pack here has correct digests unless a test says otherwise."""

import json
import struct
import zlib

import pytest

from hydrarig.packs.problems import PackError
from hydrarig.packs.program.dataset import ProgramDataset
from hydrarig.packs.verify import verify_pack
from tests.program.handmade import SCENE, canonical, conversation, encoded, picture, sha


def problems(pack, purpose="training", **options):
    return [str(problem) for problem in verify_pack(pack.seal(), purpose, **options).problems]


def only(found, *words):
    assert len(found) == 1, found
    for word in words:
        assert word in found[0]


@pytest.mark.parametrize("purpose", ["training", "compatibility", "evaluation"])
def test_a_pack_from_another_writer_passes(pack, purpose):
    (pack.seal() / "train" / ".DS_Store").write_bytes(b"x")
    verdict = verify_pack(pack.folder, purpose)
    assert (verdict.kind, verdict.digest, verdict.problems) == ("program", pack.digest, [])
    assert verdict.counts["train_samples"] == 2


def test_only_evaluation_accepts_a_pack_without_train_rows(pack):
    for name in "ab":
        del pack.rows[name], pack.proofs[name]
    pack.fields["training_samples"] = 0
    assert problems(pack, "evaluation") == []
    only(problems(pack, "compatibility"), "no train rows")


@pytest.mark.parametrize(
    "provenance",
    [
        {"human_reviewed": False, "label_authority_sha256": "0" * 64},
        {"human_reviewed": False, "label_authority": "a_model", "label_authority_sha256": "0" * 64},
        {"human_reviewed": "true"},
        {"human_reviewed": 1},
        {"label_authority": [SCENE]},
    ],
)
def test_a_digest_alone_earns_no_trust(pack, provenance):
    pack.set_provenance("a", **provenance)
    only(problems(pack), "row a", "neither a human review nor a proof")
    assert problems(pack, "compatibility") == []


def test_an_authority_vouches_only_for_its_own_kind_of_source(pack):
    pack.rows["a"]["provenance"]["source_kind"] = "real"
    only(problems(pack), "row a", "neither")


@pytest.mark.parametrize(
    "change",
    [
        {"split": "train"},
        {"role": "generator"},
        {"profile": "other"},
        {"expected_target": {"priority": 2, "row": "d"}},
        {"source_media_sha256": "0" * 64},
        {"bound_prompt": canonical("another prompt")},
        {"bound_frames": [["late", "0" * 64]]},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_proof_must_match_its_row_in_any_split_and_purpose(pack, change):
    pack.proofs["d"] |= change
    only(problems(pack, "evaluation"), "row d", "proofs/", f"{next(iter(change))} does not match")


def test_a_proof_is_named_by_its_canonical_digest(pack):
    by_bytes = sha(json.dumps(pack.proofs["a"], indent=2).encode())
    pack.rows["a"]["provenance"]["label_authority_sha256"] = by_bytes
    only(problems(pack), "canonical digest")


@pytest.mark.parametrize(("digest", "message"), [("0" * 64, "not in the pack"), ("../x", "digest")])
def test_an_authority_needs_its_proof_even_after_human_review(pack, digest, message):
    pack.set_provenance(
        "a", human_reviewed=True, label_authority=SCENE, label_authority_sha256=digest
    )
    only(problems(pack), "row a", message)


def test_a_missing_frame(pack):
    del pack.files["train/frames/a/late.png"]
    only(problems(pack), "train/frames/a/late.png, row a", "not in the pack")


def test_a_row_cannot_name_a_file_outside_the_pack(pack, tmp_path):
    (tmp_path / "late.png").write_bytes(pack.files["train/frames/a/late.png"])
    pack.rows["a"]["frames"][0] = "../late.png"
    only(problems(pack), "../late.png, row a", "not in the pack")


def test_frame_digests_are_compared_with_the_inventory(pack):
    pack.files["train/frames/a/late.png"] = encoded(picture(99))
    only(problems(pack), "row a", "pairs 'late'")


def test_the_same_pixels_in_other_bytes_cannot_cross_splits(pack):
    copy = encoded(picture(0), compress_level=0)
    assert copy != pack.files["train/frames/a/late.png"]
    pack.set_frame("b", "late", copy)
    assert problems(pack) == []
    pack.set_frame("d", "late", copy)
    only(problems(pack), "test/frames/d/late.png, row d", "pixels", "row a of train")


@pytest.mark.parametrize("field", ["source_media_sha256", "leakage_group_id", "leakage_dimensions"])
def test_media_groups_and_dimensions_stay_in_one_split(pack, field):
    pack.rows["c"][field] = pack.rows["a"][field]
    only(problems(pack, "evaluation"), "row c", "validation shares", "row a of train")


def test_a_dimension_cannot_hide_the_group(pack):
    pack.rows["c"]["leakage_group_id"] = "group-a"
    pack.rows["c"]["leakage_dimensions"] = {"leakage_group_id": "unique"}
    only(problems(pack), "row c", "leakage_group_id 'group-a'")


def test_different_dimensions_do_not_collide(pack):
    pack.rows["a"]["leakage_dimensions"] = {"site:x": "y", "world_id": "1"}
    pack.rows["c"]["leakage_dimensions"] = {"site": "x:y", "event_id": "1"}
    assert problems(pack) == []


def test_a_repeated_key_in_the_manifest(pack):
    path = pack.seal() / "manifest.json"
    path.write_text(path.read_text().replace('"split": ', '"split": "test", "split": ', 1))
    only([str(p) for p in verify_pack(pack.folder).problems], "repeats the key 'split'")


def test_a_repeated_key_in_a_target(pack):
    pack.rows["a"]["target"] = '{"priority": 9, "priority": 1, "row": "a"}'
    only(problems(pack), "row a", "target repeats the key")


def test_a_repeated_sample_id(pack):
    pack.rows["b"]["sample_id"] = "a"
    only(problems(pack), "2 rows have this sample_id")


def test_a_link_within_the_pack(pack):
    pack.set_frame("b", "late", pack.files["train/frames/a/late.png"])
    link = pack.seal() / "train/frames/b/late.png"
    link.unlink()
    link.symlink_to("../a/late.png")
    assert "is a link" in str(verify_pack(pack.folder).problems[0])


@pytest.mark.parametrize(
    ("key", "true", "false"),
    [
        ("training_samples", 2, 3),
        ("validation_samples", 1, True),
        ("test_samples", 1, 0),
        ("role_counts", {"reasoner": 4, "generator": 0}, {"reasoner": 4, "generator": 1}),
        ("profile_counts", {"slope_failure_v1": 4}, {}),
    ],
)
def test_stated_counts_are_true(pack, key, true, false):
    pack.fields[key] = true
    assert problems(pack) == []
    pack.fields[key] = false
    only(problems(pack, "evaluation"), key)


def test_training_allowed_is_enforced_on_train_rows(pack):
    for name in "ad":
        pack.rows[name]["provenance"]["training_allowed"] = False
    assert problems(pack, "evaluation") == []
    for purpose in ("training", "compatibility"):
        only(problems(pack, purpose), "row a", "training_allowed")


@pytest.mark.parametrize("equal_frames", [False, True])
def test_sorting_the_manifest_keeps_its_digest_but_fails(pack, equal_frames):
    if equal_frames:
        pack.set_frame("a", "early", pack.files["train/frames/a/late.png"])
    path = pack.seal() / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()), sort_keys=True))
    found = verify_pack(pack.folder, expected_digest=pack.digest).problems
    assert {problem.row for problem in found} == set("abcd")
    assert all("by position" in problem.message for problem in found)


def test_gaps_are_counted_and_only_strictness_enforces_them(pack):
    pack.set_provenance("a", human_reviewed=True)
    pack.set_provenance("c", human_reviewed=False)
    pack.proofs["b"]["expected_target"]["priority"] = True
    row = pack.rows["d"]
    pack.proofs["d"] |= {
        "source_media_sha256": row["source_media_sha256"],
        "bound_prompt": canonical(row["prompt"]),
        "bound_frames": list(row["frames_sha256"].items()),
    }
    verdict = verify_pack(pack.seal())
    assert verdict.ok
    gaps = [count for name, count in verdict.counts.items() if not name.endswith("_samples")]
    assert gaps == [1] * 6
    strict = verify_pack(pack.folder, strict=True)
    assert [problem.row for problem in strict.problems] == list("abbbbc")


@pytest.mark.parametrize(("role", "without"), [("reasoner", 0), ("generator", 1)])
def test_a_human_review_has_evidence_if_a_proof_matches_the_row(pack, role, without):
    pack.rows["a"]["provenance"] = {"human_reviewed": True, "label_authority": "review"}
    pack.proofs["a"]["role"] = role
    verdict = verify_pack(pack.seal())
    assert verdict.ok
    assert verdict.counts["human_labels_without_evidence"] == without


def png_claiming(side):
    data = encoded(picture(0))
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (encoded(picture(50), "JPEG"), "RGB PNG"),
        (encoded(picture(50).convert("RGBA")), "RGB PNG"),
        (encoded(picture(50), save_all=True, append_images=[picture(51)]), "single image"),
        (encoded(picture(50))[:70], "not a complete"),
        (encoded(picture(50, (6, 8))), "different sizes"),
        (png_claiming(9000), "limit"),
    ],
    ids=["jpeg", "alpha", "animated", "cut", "size", "huge"],
)
def test_frames_are_checked_before_any_access(pack, data, message):
    pack.set_frame("d", "late", data)
    only(problems(pack), "row d", message)


@pytest.mark.parametrize(
    "edit",
    [
        lambda turns: turns.append(turns[1]),
        lambda turns: turns[0].update(role="system"),
        lambda turns: turns[1].update(role="user"),
        lambda turns: turns[0]["content"][1].update(text="another prompt"),
        lambda turns: turns[1]["content"][0].update(text="{}"),
        lambda turns: turns[1]["content"].append({"type": "text", "text": "more"}),
    ],
)
def test_conversations_are_checked_before_any_access(pack, edit):
    turns = conversation(pack.rows["d"]["prompt"], pack.rows["d"]["target"])
    edit(turns)
    pack.set_turns("d", turns)
    only(problems(pack), "test/text/d.json, row d", "turn")


def test_a_pinned_digest_catches_a_resealed_pack(pack):
    pack.seal()
    pinned = pack.digest
    assert len(ProgramDataset(pack.folder, "train", expected_digest=pinned)) == 2
    pack.rows["a"]["context"] = None
    assert problems(pack) == []
    with pytest.raises(PackError, match=f"not the pinned {pinned}"):
        ProgramDataset(pack.folder, "train", expected_digest=pinned)


def test_every_problem_is_listed_with_its_row(pack):
    del pack.rows["a"]["prompt"]
    pack.proofs["b"]["role"] = "generator"
    pack.rows["d"]["leakage_group_id"] = "group-c"
    assert [problem.row for problem in verify_pack(pack.seal()).problems] == list("abd")
