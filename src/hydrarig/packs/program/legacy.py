"""The fixed rule that turns a person's label from the format's first release into a target."""

from collections.abc import Mapping, Sequence
from typing import Any

from hydrarig.packs.problems import PackError

GROUP = "kumamoto-2016-sannoudani"

_FIXED = {
    "schema_version": "tancho-observation-program-legacy-reasoner-migration-proof-1.0",
    "rule_revision": "tancho-release1-goal-to-question-crosswalk-1.0",
    "source_manifest_schema": "tancho-observation-program-release1-real-train-source-1.0",
    "labels_confirmed_by_a_person": True,
    "legacy_label_scope": "decision and prose only; Observation Program labels unreviewed",
    "split": "train",
    "role": "reasoner",
}
_COPIED = ("source_manifest_sha256", "source_media_sha256", "context_id", "mission_id")

_ROAD = {"mission_profile": "access_clearance_v1", "target_category": "road_segment"}
_SLOPE = {"mission_profile": "slope_failure_v1", "target_category": "landslide_area"}
# Words in the goal, subject, map relation, question. The first line that matches decides.
_CROSSWALK = (
    ("道路", _ROAD, "road_missing", "corridor_continuity"),
    ("流路 水面", _SLOPE, "intersects_river", "landslide_river_connection"),
    ("森林の縁 稜線 樹木", _SLOPE, None, "slope_precursor_detail"),
    ("土砂の帯 崩壊面 地表の露出", _SLOPE, None, "landslide_extent"),
)
_VERDICTS = {
    "inspect": {"outcome": "inspect", "reason_code": "unanswered_question"},
    "no_action": {"outcome": "satisfied", "reason_code": "all_required_questions_completed"},
    "abstain": {"outcome": "insufficient_evidence", "reason_code": "evidence_unusable"},
}


def _crosswalk(goal: Any) -> dict[str, Any]:
    for words, subject, relation, question in _CROSSWALK:
        if isinstance(goal, str) and any(word in goal for word in words.split()):
            return {
                **subject,
                "target_source": "map_difference" if relation else "area_classifier",
                "map_relations": [relation] if relation else [],
                "question": question,
            }
    raise PackError(f"no line of the crosswalk matches the observation_goal {goal!r}")


def migrate(
    legacy_label: Mapping[str, Any],
    *,
    evidence_ids: Sequence[str],
    context_id: str,
    mission_id: str,
    source_manifest_sha256: str,
    source_media_sha256: str | None,
) -> dict[str, Any]:
    """The proof for a label with `decision`, `observation_goal` and `leakage_group_id`.

    Its `expected_target` is the only target that the label supports.
    """
    if legacy_label.get("leakage_group_id") != GROUP:
        raise PackError(f"a legacy label's leakage_group_id must be {GROUP}")
    decision = legacy_label.get("decision")
    if decision not in list(_VERDICTS):
        raise PackError(f"a legacy decision must be one of {', '.join(_VERDICTS)}: {decision!r}")
    mapping = _crosswalk(legacy_label.get("observation_goal"))
    evidence = {"evidence_ids": list(evidence_ids)}
    ids = {"context_id": context_id, "mission_id": mission_id, **evidence}
    intent = {"sequence": 0, "target_id": "target-1", "question": mapping["question"]}
    return {
        **_FIXED,
        **ids,
        "source_manifest_sha256": source_manifest_sha256,
        "source_media_sha256": source_media_sha256,
        "legacy_label": dict(legacy_label),
        "mapping": mapping,
        "profile": mapping["mission_profile"],
        "expected_target": {
            "schema_version": "tancho-observation-intent-1.0",
            **ids,
            **_VERDICTS[str(decision)],
            "intents": [{**intent, "priority": 1, **evidence}] if decision == "inspect" else [],
        },
    }


def check_migration(proof: Mapping[str, Any]) -> dict[str, Any]:
    """Derive the proof afresh from its label, refuse any difference, and return the target."""
    label, evidence = proof.get("legacy_label"), proof.get("evidence_ids")
    if not isinstance(label, dict) or not isinstance(evidence, list):
        raise PackError("needs an object as legacy_label and a list as evidence_ids")
    copied: dict[str, Any] = {key: proof.get(key) for key in _COPIED}
    derived = migrate(label, evidence_ids=evidence, **copied)
    if odd := sorted(proof.keys() ^ derived.keys()):
        raise PackError(f"must have exactly the keys of a legacy proof; see {', '.join(odd)}")
    for key, value in derived.items():
        if proof[key] != value or type(proof[key]) is not type(value):
            raise PackError(f"has {key} {proof[key]!r}, but the migration rule gives {value!r}")
    return derived["expected_target"]
