import pytest

from hydrarig.packs.verify import verify_pack
from tests.program.handmade import LEGACY

FIELDS = ("mission_profile", "target_category", "target_source", "map_relations", "question")
ROAD = "access_clearance_v1", "road_segment", "map_difference"
SLOPE = "slope_failure_v1", "landslide_area"
CORRIDOR = (*ROAD, ["road_missing"], "corridor_continuity")
RIVER = (*SLOPE, "map_difference", ["intersects_river"], "landslide_river_connection")
PRECURSOR = (*SLOPE, "area_classifier", [], "slope_precursor_detail")
EXTENT = (*SLOPE, "area_classifier", [], "landslide_extent")
OUTCOMES = {
    "inspect": ("inspect", "unanswered_question"),
    "no_action": ("satisfied", "all_required_questions_completed"),
    "abstain": ("insufficient_evidence", "evidence_unusable"),
}


def migrate_row(pack, goal="道路を見る", line=CORRIDOR, decision="inspect", name="a"):
    evidence = ["late", "early"]
    intent = {"sequence": 0, "target_id": "target-1", "question": line[-1], "priority": 1}
    ids = {"context_id": "ctx", "mission_id": "mission", "evidence_ids": evidence}
    target = {
        "schema_version": "tancho-observation-intent-1.0",
        "outcome": OUTCOMES[decision][0],
        "reason_code": OUTCOMES[decision][1],
        "intents": [{**intent, "evidence_ids": evidence}] if decision == "inspect" else [],
        **ids,
    }
    row = pack.rows[name]
    row["mission_profile"] = line[0]
    row["provenance"] |= {"label_authority": LEGACY, "source_kind": "real"}
    pack.set_target(name, target)
    proof = pack.proofs[name] = {
        "schema_version": "tancho-observation-program-legacy-reasoner-migration-proof-1.0",
        "rule_revision": "tancho-release1-goal-to-question-crosswalk-1.0",
        "source_manifest_schema": "tancho-observation-program-release1-real-train-source-1.0",
        "source_manifest_sha256": "1" * 64,
        "labels_confirmed_by_a_person": True,
        "legacy_label_scope": "decision and prose only; Observation Program labels unreviewed",
        "legacy_label": {
            "decision": decision,
            "observation_goal": goal,
            "leakage_group_id": "kumamoto-2016-sannoudani",
        },
        "mapping": dict(zip(FIELDS, line)),
        "split": row["split"],
        "role": "reasoner",
        "profile": line[0],
        "source_media_sha256": row["source_media_sha256"],
        "expected_target": target,
        **ids,
    }
    assert len(proof) == 16
    return proof


@pytest.mark.parametrize("decision", OUTCOMES)
@pytest.mark.parametrize(
    ("goal", "line"),
    [
        ("崩壊面の下の道路", CORRIDOR),
        ("流路", RIVER),
        ("樹木と水面", RIVER),
        *((goal, PRECURSOR) for goal in ("森林の縁", "崩壊面と稜線", "樹木")),
        *((goal, EXTENT) for goal in ("土砂の帯", "崩壊面", "地表の露出")),
    ],
)
def test_the_first_matching_line_decides(pack, goal, line, decision):
    migrate_row(pack, goal, line, decision)
    assert verify_pack(pack.seal()).problems == []


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda p: p.update(note="x"), "exactly the keys"),
        (lambda p: p.pop("source_media_sha256"), "exactly the keys"),
        (lambda p: p.update(labels_confirmed_by_a_person=1), "labels_confirmed_by_a_person"),
        (lambda p: p.update(rule_revision="2"), "rule_revision"),
        (lambda p: p.update(context_id="other"), "expected_target"),
        (lambda p: p.update(legacy_label=[]), "legacy_label"),
        (lambda p: p["mapping"].update(map_relations=[]), "mapping"),
        (lambda p: p["legacy_label"].update(decision="abstain"), "expected_target"),
        (lambda p: p["legacy_label"].update(decision=["inspect"]), "decision"),
        (lambda p: p["legacy_label"].update(observation_goal="橋"), "crosswalk"),
        (lambda p: p["legacy_label"].update(leakage_group_id="other"), "kumamoto"),
    ],
)
def test_a_proof_that_departs_from_the_rule_fails(pack, edit, message):
    edit(migrate_row(pack))
    [problem] = verify_pack(pack.seal(), "evaluation").problems
    assert problem.row == "a"
    assert message in problem.message


def test_legacy_labels_are_for_train_rows_only(pack):
    migrate_row(pack, name="c")
    [problem] = verify_pack(pack.seal()).problems
    assert "has split 'validation'" in problem.message


def test_a_target_that_follows_the_rule_only_loosely_is_counted(pack):
    target = migrate_row(pack)["expected_target"]
    target["intents"][0]["priority"] = 1.0
    pack.set_target("a", target)
    assert verify_pack(pack.seal()).counts["proofs_with_other_types"] == 1
