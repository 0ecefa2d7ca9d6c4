"""Verifying a pack of either kind."""

from pathlib import Path

from hydrarig.packs.audit import check_episodes
from hydrarig.packs.problems import PackError, Problem, Verdict, check_purpose
from hydrarig.packs.program.checks import check_program
from hydrarig.packs.program.rows import SCHEMA as PROGRAM_SCHEMA
from hydrarig.packs.seal import MANIFEST, SELF_DIGEST, check_files, is_digest, read_manifest
from hydrarig.packs.shards import SCHEMA


def verify_pack(
    folder: Path | str,
    purpose: str = "training",
    expected_digest: str | None = None,
    *,
    strict: bool = False,
) -> Verdict:
    """List everything that makes a pack unfit for `purpose`.

    `strict` also enforces what a program pack otherwise only has counted.
    """
    check_purpose(purpose)
    folder = Path(folder)
    if not folder.is_dir():
        raise PackError(f"{folder} is not a folder")
    manifest, problems = read_manifest(folder, expected_digest)
    if manifest is None:
        return Verdict("unknown", None, problems)
    digest = manifest[SELF_DIGEST] if is_digest(manifest.get(SELF_DIGEST)) else None
    version = manifest.get("schema_version")
    if version == SCHEMA:
        found, counts = check_episodes(folder, manifest, purpose)
        return Verdict("episodes", digest, problems + found, counts)
    if version == PROGRAM_SCHEMA:
        found, counts = check_program(folder, manifest, purpose, strict=strict)
        return Verdict("program", digest, problems + found, counts)
    known = f"has schema_version {version!r}, not {SCHEMA!r} or {PROGRAM_SCHEMA!r}"
    problems += [Problem(MANIFEST, known), *check_files(folder, manifest["files"])]
    return Verdict("unknown", digest, problems)
