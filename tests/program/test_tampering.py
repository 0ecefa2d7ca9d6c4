"""Change any one thing in a sealed pack, and verification fails."""

import json
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from hydrarig.packs.verify import verify_pack
from tests.program.handmade import Handmade

values = st.sampled_from(
    [None, True, 1, 1.0, -1, "", "x", "train", "0" * 64, [], [[]], {}, {"a": {}}]
)


def places(value):
    """Every (container, key) within a JSON value."""
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


def change_byte(draw, path, folder):
    data = bytearray(path.read_bytes())
    # The manifest's digest covers its values, not the spaces between them.
    spots = [i for i, byte in enumerate(data) if byte != 32 or path.name != "manifest.json"]
    data[draw(st.sampled_from(spots))] ^= draw(st.sampled_from([1, 2, 4, 8, 16, 64, 128]))
    path.write_bytes(data)


def link(draw, path, folder):
    path.symlink_to(path.rename(folder.parent / "elsewhere"))


def edit_manifest(edit):
    def change(draw, path, folder):
        manifest = json.loads((folder / "manifest.json").read_text())
        edit(draw, manifest, draw(st.sampled_from(manifest["samples"])))
        (folder / "manifest.json").write_text(json.dumps(manifest))

    return change


def change_value(draw, manifest, row):
    parent, key = draw(st.sampled_from(list(places(manifest))))
    parent[key] = draw(values.filter(lambda value: repr(value) != repr(parent[key])))


def change_split(draw, manifest, row):
    row["split"] = draw(st.sampled_from(sorted({"train", "validation", "test"} - {row["split"]})))


CHANGES = [
    change_byte,
    link,
    lambda draw, path, folder: link(draw, folder / "train", folder),
    lambda draw, path, folder: path.unlink(),
    lambda draw, path, folder: path.rename(path.with_name("renamed")),
    lambda draw, path, folder: path.with_name("added").write_bytes(b""),
    edit_manifest(change_value),
    edit_manifest(change_split),
    edit_manifest(lambda draw, manifest, row: manifest["samples"].remove(row)),
    edit_manifest(lambda draw, manifest, row: manifest["samples"].append(row)),
    edit_manifest(lambda draw, manifest, row: manifest["samples"].reverse()),
    edit_manifest(
        lambda draw, manifest, row: row.update(
            frames_sha256=dict(reversed(row["frames_sha256"].items()))
        )
    ),
]


@settings(max_examples=250)
@given(st.data())
def test_any_one_change_fails(data):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Handmade(Path(scratch) / "pack").seal()
        names = sorted(p.relative_to(folder) for p in folder.rglob("*") if p.is_file())
        change = data.draw(st.sampled_from(CHANGES))
        change(data.draw, folder / data.draw(st.sampled_from(names)), folder)
        assert not verify_pack(folder, "evaluation").ok


@settings(max_examples=150)
@given(st.data())
def test_a_resealed_row_with_a_wrong_value_is_reported(data):
    with tempfile.TemporaryDirectory() as scratch:
        pack = Handmade(Path(scratch) / "pack")
        row = pack.rows["a"]
        free = ("sample_id", "leakage_group_id", "source_media_sha256", "leakage_dimensions")
        bound = {key: row[key] for key in row if key not in (*free, "context", "provenance")}
        parent, key = data.draw(st.sampled_from([*places(bound), *places(row["provenance"])]))
        parent[key] = data.draw(
            values.filter(lambda v: v != parent[key] and (key, v) != ("human_reviewed", True))
        )
        row |= bound
        assert "a" in {problem.row for problem in verify_pack(pack.seal()).problems}
