"""A small program pack from tabletop surveys: is the target visible, and if not, where to look?"""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from hydrarig import ranges
from hydrarig.envs.seeds import episode_seed
from hydrarig.envs.tabletop.reach import Reach
from hydrarig.frames import Frames, SurveyLayout
from hydrarig.packs.program.labels import SCENE
from hydrarig.packs.program.writer import ProgramSample

PROMPT = "Is the red cube visible? If not, should the camera move left or right?"
# Query frames circle the table evenly and show the scene as it ends up.
RING = SurveyLayout(warmup=1, stream=0, queries=12)
CLEAR_SHARE = 0.25  # of the cube's pixels in the ring's best view; distant views have fewer
ATTEMPTS = 64  # not every scene hides the cube from some view


@dataclass(frozen=True, kw_only=True)
class ExampleSettings:
    """Scenes in each split. A scene gives two samples: one with the cube in sight, one without."""

    train: int = 12
    validation: int = 6
    test: int = 6
    image_size: int = 256
    seed: int = 0

    def __post_init__(self) -> None:
        ranges.at_least(self, 1, "train", "validation")
        ranges.at_least(self, 0, "test", "seed")
        ranges.at_least(self, 64, "image_size")

    @property
    def splits(self) -> list[str]:
        """The split of each scene, held-out ones first so that `train` does not change them."""
        return ["validation"] * self.validation + ["test"] * self.test + ["train"] * self.train


def target_pixels(frames: Frames, place: list[float]) -> NDArray[np.int64]:
    """How many pixels of each frame, by their depth, lie on the 4 cm cube at (x, y, yaw)."""
    rows, columns = np.indices(frames.depth.shape[1:], dtype=np.float32)
    pixels = np.stack([columns, rows, np.ones_like(rows)]).reshape(3, -1)
    rays = np.linalg.inv(frames.lens[0]) @ pixels
    rays /= np.linalg.norm(rays, axis=0)
    counts = []
    for depth, pose in zip(frames.depth, frames.pose):
        x, y, z = pose[:3, :3] @ (rays * depth.ravel()) + pose[:3, 3:]
        # The margins allow for depth noise, and keep the table out.
        near = (x - place[0]) ** 2 + (y - place[1]) ** 2 < 0.035**2
        counts.append(np.count_nonzero(near & (z > 0.012) & (z < 0.055)))
    return np.array(counts)


def answers(ring: Frames, pixels: NDArray[np.int64]) -> dict[int, dict[str, Any]]:
    """The answer for each view that has a clear one: glimpses and ties are left out."""
    clear = pixels >= max(CLEAR_SHARE * pixels.max(), 1)
    found: dict[int, dict[str, Any]] = {int(v): {"visible": True} for v in np.flatnonzero(clear)}
    for view in np.flatnonzero(pixels == 0).tolist():
        for distance in range(1, len(ring) // 2):
            ends = [v for v in np.add(view, [distance, -distance]) % len(ring) if clear[v]]
            if len(ends) == 1:
                move = ring.pose[ends[0], :3, 3] - ring.pose[view, :3, 3]
                side = "right" if move @ ring.pose[view, :3, 0] > 0 else "left"
                found[view] = {"visible": False, "move": side}
            if ends:
                break
    return found


def scene_samples(env: Reach, index: int, settings: ExampleSettings) -> list[ProgramSample]:
    """The two samples of scene number `index`, labelled from where the simulator put the cube."""
    for attempt in range(ATTEMPTS):
        seed = episode_seed("record", index * ATTEMPTS + attempt, settings.seed)
        env.reset(seed)
        ring = env.survey(RING, settings.image_size)[RING.observed :]
        place = env.describe()["target"]
        pixels = target_pixels(ring, place)
        found = answers(ring, pixels)
        sides = [[v for v in found if found[v]["visible"] is seen] for seen in (True, False)]
        if all(sides):
            break
    else:
        raise RuntimeError(f"none of {ATTEMPTS} scenes hides the cube from a view")
    rng = np.random.default_rng(seed)
    return [
        ProgramSample(
            id=f"scene{seed}-view{view}",
            split=settings.splits[index],
            frames={"frame-1": Image.fromarray(ring.rgb[view])},
            prompt=PROMPT,
            target=json.dumps(found[view], separators=(",", ":")),
            group=f"scene{seed}",
            profile="tabletop_search_v1",
            provenance={"label_authority": SCENE, "training_allowed": True},
            proof={
                "schema_version": "hydrarig-tabletop-visibility-proof-1.0",
                "episode_seed": seed,
                "target_place": place,
                "view": view,
                "target_pixels_by_view": pixels.tolist(),
            },
        )
        for view in (int(rng.choice(views)) for views in sides)
    ]
