"""Whether a row's label can be trusted, and what its proof leaves open."""

from collections.abc import Callable
from typing import Any

from hydrarig.packs.problems import PackError
from hydrarig.packs.program.legacy import check_migration
from hydrarig.packs.program.rows import Row
from hydrarig.packs.seal import canonical_digest, is_digest
from hydrarig.packs.strict_json import parse_json

SCENE = "deterministic_scene_ground_truth"
LEGACY = "deterministic_legacy_migration"
SOURCE_KINDS = {SCENE: "synthetic", LEGACY: "real"}

# Valid published packs have these gaps, so they are faults only in strict verification.
GAPS = {
    "untrusted_labels": "the label has neither a human review nor a proof",
    "human_labels_without_evidence": "no proof records the human review",
    "proofs_without_frames": "the proof does not bind the frames",
    "proofs_without_prompt": "the proof does not bind the prompt",
    "proofs_without_source_media": "the proof does not bind the source media",
    "proofs_with_other_types": "the proof's target matches only if true, 1 and 1.0 are the same",
}
_OPTIONAL = {
    "bound_frames": "proofs_without_frames",
    "bound_prompt": "proofs_without_prompt",
    "source_media_sha256": "proofs_without_source_media",
}


def proof_path(digest: str) -> str:
    return f"proofs/{digest}.json"


def bindings(row: Row) -> dict[str, Any]:
    """What a complete proof says of its row. The two `bound_` keys are hydrarig's own."""
    return {
        "split": row["split"],
        "role": row["role"],
        "profile": row["mission_profile"],
        "expected_target": parse_json(row["target"]),
        "source_media_sha256": row["source_media_sha256"],
        "bound_frames": [list(pair) for pair in row["frames_sha256"].items()],
        "bound_prompt": canonical_digest(row["prompt"]),
    }


def _needs_proof(row: Row) -> bool:
    return row["provenance"].get("label_authority") in list(SOURCE_KINDS)


def is_trusted(row: Row) -> bool:
    """Reviewed by a person, or derived by an authority whose proof `label_gaps` checks."""
    provenance = row["provenance"]
    return provenance.get("human_reviewed") is True or (
        provenance.get("human_reviewed") is False
        and _needs_proof(row)
        and provenance.get("source_kind") == SOURCE_KINDS[provenance["label_authority"]]
    )


def label_gaps(row: Row, load: Callable[[str], Any]) -> list[str]:
    """The label's `GAPS`. Raises PackError if it needs a proof and has no sound one.

    `load` parses the pack's file of a given name.
    """
    gaps = [] if is_trusted(row) else ["untrusted_labels"]
    if not gaps or _needs_proof(row):
        try:
            gaps += _proof_gaps(row, load)
        except PackError:
            if _needs_proof(row):
                raise
            gaps.append("human_labels_without_evidence")
    return gaps


def _proof_gaps(row: Row, load: Callable[[str], Any]) -> list[str]:
    digest = row["provenance"].get("label_authority_sha256")
    if not is_digest(digest):
        raise PackError("label_authority_sha256 must be the digest of a proof")
    try:
        return _compare(row, load(proof_path(digest)), digest)
    except (PackError, UnicodeError) as error:
        raise PackError(f"{proof_path(digest)}: {error}") from error


def _compare(row: Row, proof: Any, digest: str) -> list[str]:
    if not isinstance(proof, dict) or canonical_digest(proof) != digest:
        raise PackError("is not an object named by its canonical digest")
    gaps, wanted = [], bindings(row)
    for key, value in wanted.items():
        if key in _OPTIONAL and proof.get(key) is None:
            gaps.append(_OPTIONAL[key])
        elif key not in proof or proof[key] != value:
            raise PackError(f"its {key} does not match the row")
    targets = [wanted["expected_target"], proof["expected_target"]]
    if row["provenance"].get("label_authority") == LEGACY:
        targets.append(check_migration(proof))
    if len(set(map(canonical_digest, targets))) > 1:
        gaps.append("proofs_with_other_types")
    return gaps
