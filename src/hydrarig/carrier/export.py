"""Scenes for people: pictures of renderings beside the truth, and PLY point clouds."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from hydrarig.carrier.geometry import transform
from hydrarig.carrier.render.volume import Scene
from hydrarig.carrier.scoring import Comparison

TILE, HEADER, GAP = 144, 16, 2
WORST_ERROR = 0.25
DEPTH_COLOURS = ((250, 230, 80), (50, 170, 140), (60, 80, 150), (40, 10, 70))
ERROR_COLOURS = ((0, 0, 0), (170, 30, 60), (250, 150, 30), (255, 255, 220))
TITLES = (
    *("true colour", "carrier", "true depth", "carrier", "reprojection"),
    *(f"carrier error, 0-{WORST_ERROR:.0%}", "reprojection error", "unseen pixels"),
)


def save_picture(comparisons: Sequence[Comparison], path: Path) -> None:
    """A row for the first query of each survey. Pixels that are not scored have no error."""
    height, width = comparisons[0].survey.queries.depth.shape[1:]
    tall = max(TILE * height // width, 1)
    size = len(TITLES) * (TILE + GAP), HEADER + len(comparisons) * (tall + GAP)
    sheet = Image.new("RGB", size, "white")
    for column, title in enumerate(TITLES):
        ImageDraw.Draw(sheet).text((column * (TILE + GAP) + 2, 2), title, fill="black")
    for row, comparison in enumerate(comparisons):
        for column, pixels in enumerate(_tiles(comparison)):
            tile = Image.fromarray(_bytes(pixels).reshape(height, width, 3))
            place = column * (TILE + GAP), HEADER + row * (tall + GAP)
            sheet.paste(tile.resize((TILE, tall), Image.Resampling.NEAREST), place)
    sheet.save(path)


def _tiles(comparison: Comparison) -> list[NDArray]:
    truth = comparison.truth[0]
    ours, theirs = (comparison.images[name][0] for name in ("carrier", "reprojection"))
    valid = truth[3] > 0
    near, far = truth[3, valid].min(), truth[3].max()
    depths = [
        _paint((image[3] - near) / (far - near + 1e-6), DEPTH_COLOURS) * valid[:, None]
        for image in (truth, ours, theirs)
    ]
    errors = [
        _paint(valid * abs(image[3] / np.maximum(truth[3], 1e-3) - 1) / WORST_ERROR, ERROR_COLOURS)
        for image in (ours, theirs)
    ]
    unseen = np.repeat((valid & ~comparison.seen[0])[:, None], 3, axis=1)
    return [truth[:3].T, ours[:3].T, *depths, *errors, unseen]


def _paint(values: NDArray, colours: tuple[tuple[int, int, int], ...]) -> NDArray:
    stops = np.linspace(0, 1, len(colours))
    return np.stack([np.interp(values, stops, channel) for channel in zip(*colours)], -1) / 255


def _bytes(colours: NDArray) -> NDArray[np.uint8]:
    return np.rint(255 * np.clip(colours, 0, 1)).astype(np.uint8, order="C")


def save_ply(scene: Scene, path: Path | str) -> int:
    """Write a coloured point, in world coordinates, wherever the field passes between two
    neighbouring voxels through the density at which one voxel stops half the light.

    Returns the number of points.
    """
    density = np.log(2) / scene.box.voxel_size
    level = scene.logit.detach().cpu().numpy() - (density + np.log(-np.expm1(-density)))
    centres = scene.box.centres().reshape(3, *level.shape)
    values = np.concatenate([level[None], centres, scene.colour.detach().cpu().numpy()])
    crossings = []
    for axis in (1, 2, 3):
        along = np.moveaxis(values, axis, 1)
        crosses = (along[0, :-1] > 0) != (along[0, 1:] > 0)
        before, after = along[:, :-1][:, crosses], along[:, 1:][:, crosses]
        crossings.append(before + (after - before) * before[0] / (before[0] - after[0]))
    found = np.concatenate(crossings, axis=1)
    vertices = np.empty(found.shape[1], [("place", "<f4", 3), ("colour", "u1", 3)])
    vertices["place"] = transform(np.linalg.inv(scene.box.from_world), found[1:4]).T
    vertices["colour"] = _bytes(found[4:].T)
    header = [
        *("ply", "format binary_little_endian 1.0", f"element vertex {len(vertices)}"),
        *(f"property float {name}" for name in "xyz"),
        *(f"property uchar {name}" for name in ("red", "green", "blue")),
        "end_header\n",
    ]
    Path(path).write_bytes("\n".join(header).encode() + vertices.tobytes())
    return len(vertices)
