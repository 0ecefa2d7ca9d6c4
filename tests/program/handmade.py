"""Program packs built without hydrarig, as another writer of the format would build them."""

import hashlib
import io
import json

import numpy as np
from PIL import Image

SCENE = "deterministic_scene_ground_truth"
LEGACY = "deterministic_legacy_migration"


def sha(data):
    return hashlib.sha256(data).hexdigest()


def canonical(value):
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return sha(text.encode())


def picture(seed, size=(8, 6)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8))


def encoded(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format=format, **options)
    return buffer.getvalue()


def conversation(prompt, target):
    user = [{"type": "video", "video": "video_0"}, {"type": "text", "text": prompt}]
    return [
        {"role": "user", "content": user},
        {"role": "assistant", "content": [{"type": "text", "text": target}]},
    ]


class Handmade:
    """Rows a and b (train), c (validation) and d (test). Edit anything, then `seal`."""

    def __init__(self, folder):
        self.folder = folder
        self.files, self.rows, self.proofs = {}, {}, {}
        self.fields = {
            "schema_version": "tancho-observation-program-sft-pack-1.0",
            "training_samples": 2,
            "base_model": "some/model",
        }
        for index, split in enumerate(["train", "train", "validation", "test"]):
            name = "abcd"[index]
            self.rows[name] = {
                "sample_id": name,
                "split": split,
                "role": "reasoner",
                "mission_profile": "slope_failure_v1",
                "source_media_sha256": sha(name.encode()),
                "prompt": f"斜面 {name}?",
                "conversation": f"{split}/text/{name}.json",
                "frames": [f"{split}/frames/{name}/{id}.png" for id in ("late", "early")],
                "frames_sha256": {},
                "leakage_group_id": f"group-{name}",
                "leakage_dimensions": {"site_id": f"site-{name}"},
                "provenance": {
                    "human_reviewed": False,
                    "source_kind": "synthetic",
                    "label_authority": SCENE,
                },
                "context": {"unknown": [1.0, name]},
            }
            self.set_frame(name, "late", encoded(picture(2 * index)))
            self.set_frame(name, "early", encoded(picture(2 * index + 1)))
            self.set_target(name, {"priority": 1, "row": name})
            self.proofs[name] = {
                "split": split,
                "role": "reasoner",
                "profile": "slope_failure_v1",
                "expected_target": {"priority": 1, "row": name},
            }

    def set_frame(self, name, evidence, data):
        row = self.rows[name]
        self.files[f"{row['split']}/frames/{name}/{evidence}.png"] = data
        row["frames_sha256"][evidence] = sha(data)

    def set_target(self, name, target):
        row = self.rows[name]
        row["target"] = json.dumps(target)
        self.set_turns(name, conversation(row["prompt"], row["target"]))

    def set_turns(self, name, turns):
        self.files[self.rows[name]["conversation"]] = json.dumps({"conversations": turns}).encode()

    def set_provenance(self, name, **provenance):
        del self.proofs[name]
        self.rows[name]["provenance"] = provenance

    def seal(self):
        files = dict(self.files)
        for name, proof in self.proofs.items():
            self.rows[name]["provenance"].setdefault("label_authority_sha256", canonical(proof))
            digest = self.rows[name]["provenance"]["label_authority_sha256"]
            files[f"proofs/{digest}.json"] = json.dumps(proof, indent=2).encode()
        for name, data in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(data)
        manifest = {"samples": list(self.rows.values()), **self.fields}
        manifest["files"] = {name: sha(data) for name, data in files.items()}
        self.digest = manifest["manifest_sha256"] = canonical(manifest)
        (self.folder / "manifest.json").write_text(json.dumps(manifest))
        return self.folder
