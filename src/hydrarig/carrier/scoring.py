"""Held-out scores of a carrier beside four controls, on seen and unseen pixels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from hydrarig.carrier.base import Carrier
from hydrarig.carrier.geometry import Floats, nearest_pixels, surface_points
from hydrarig.carrier.render.loss import colour_and_depth, target_of
from hydrarig.carrier.render.volume import Scene
from hydrarig.carrier.reprojection import PointCloud
from hydrarig.carrier.schedule import WriteMode
from hydrarig.carrier.surveys import Survey, Surveys

METHODS = ("carrier", "constant", "reprojection", "off", "other")
REGIONS = ("", "seen/", "unseen/")
# An observed pixel saw a query's point if their depths agree within this share.
SEEN_TOLERANCE = 0.05
RESAMPLES = 2000


class Comparison(NamedTuple):
    """One survey's Q queries. Images are colour and depth, [Q, 4, H * W]."""

    survey: Survey
    scene: Scene
    truth: Floats
    seen: NDArray[np.bool_]  # [Q, H * W]
    images: dict[str, Floats]


def seen_pixels(survey: Survey) -> NDArray[np.bool_]:
    """Which query pixels [Q, H * W] show a point that some observed frame measured."""
    observed, points = survey.observed, np.concatenate(surface_points(survey.queries), axis=1)
    seen = np.zeros(points.shape[1], bool)
    for intrinsics, pose, depth in zip(observed.lens, observed.pose, observed.depth):
        inside, pixel, distance = nearest_pixels(intrinsics, pose, points, depth.shape)
        seen[inside] |= np.abs(depth.ravel()[pixel] - distance) < SEEN_TOLERANCE * distance
    return seen.reshape(len(survey.queries), -1)


class Scorer:
    """Scores one survey a step. `fallback` is the `other` control if there is only one survey."""

    def __init__(
        self, carrier: Carrier, surveys: Surveys, trajectory: Sequence[WriteMode], fallback: Survey
    ) -> None:
        self.carrier, self.surveys = carrier, surveys
        self.trajectory, self._fallback = trajectory, fallback
        # For each survey, method and region (seen, unseen): pixels, then sums of three errors.
        self.sums = np.zeros((len(surveys), len(METHODS), 2, 4))

    def state_dict(self) -> dict[str, Any]:
        return {"sums": self.sums}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.sums = np.array(state["sums"])

    def step(self, index: int) -> None:
        _, _, truth, seen, images = self.compare(index)
        valid = truth[:, 3] > 0
        true = np.maximum(truth[:, 3], 1e-3)
        for row, method in zip(self.sums[index], METHODS):
            rgb, depth = images[method][:, :3], images[method][:, 3]
            close = (depth < 1.25 * true) & (true < 1.25 * depth)
            errors = (
                valid,
                np.abs(depth - true) / true,
                close,
                np.square(rgb - truth[:, :3]).mean(1),
            )
            row[:] = [
                [e[valid & region].sum(dtype=float) for e in errors] for region in (seen, ~seen)
            ]

    def compare(self, index: int) -> Comparison:
        survey = self.surveys[index]
        other = self.surveys[(index or len(self.surveys)) - 1] if len(self.surveys) > 1 else None
        scenes = {
            "carrier": self._build(survey, self.trajectory),
            "off": self._build(survey, [WriteMode.OFF] * len(self.trajectory)),
            "other": self._build(other or self._fallback, self.trajectory),
        }
        # The other scene is put in this one's box, or the queries might miss it altogether.
        scenes["other"] = replace(scenes["other"], box=scenes["carrier"].box)
        observed, queries = survey.observed, survey.queries
        cameras = [(*camera, queries.depth.shape[1:]) for camera in zip(queries.lens, queries.pose)]
        truth = np.stack([target_of(queries, query) for query in range(len(queries))])
        images = {
            name: np.stack([colour_and_depth(scene, *camera) for camera in cameras])
            for name, scene in scenes.items()
        }
        depths = observed.depth[observed.depth > 0]
        typical = [*observed.rgb.mean((0, 1, 2)) / 255, np.median(depths) if len(depths) else 1]
        images["constant"] = np.broadcast_to(np.array(typical, np.float32)[:, None], truth.shape)
        cloud = PointCloud(observed)
        views = (cloud.render(*camera) for camera in cameras)
        images["reprojection"] = np.stack(
            [images["constant"][0] if v is None else v for v in views]
        )
        return Comparison(survey, scenes["carrier"], truth, seen_pixels(survey), images)

    def metrics(self) -> dict[str, float]:
        """Means over pixels, as `[control/][region/]measure`; empty regions are left out."""
        metrics = {}
        for method, (seen, unseen) in zip(METHODS, self.sums.sum(0)):
            for region, (pixels, *sums) in zip(REGIONS, (seen + unseen, seen, unseen)):
                if pixels:
                    relative, close, squared = np.array(sums) / pixels
                    name = region if method == "carrier" else f"{method}/{region}"
                    metrics[f"{name}depth_abs_rel"] = relative
                    metrics[f"{name}depth_delta"] = close
                    metrics[f"{name}psnr"] = -10 * np.log10(max(squared, 1e-10))
        pixels = self.sums[:, 0, :, 0]
        metrics |= {"unseen_share": pixels[:, 1].sum() / pixels.sum(), "scenes": len(pixels)}
        return {name: float(value) for name, value in (metrics | self._ratios()).items()}

    def _ratios(self) -> dict[str, float]:
        """The carrier's AbsRel over each control's, with a 95% bootstrap interval over scenes."""
        errors, ratios = self.sums[..., 1].sum(2) + 1e-12, {}
        rng, count = np.random.default_rng(0), len(errors)
        drawn = np.array([errors[rng.integers(count, size=count)].sum(0) for _ in range(RESAMPLES)])
        for column, control in enumerate(METHODS[1:], 1):
            ratios[f"{control}/ratio"] = errors[:, 0].sum() / errors[:, column].sum()
            if count > 1:
                low, high = np.percentile(drawn[:, 0] / drawn[:, column], [2.5, 97.5])
                ratios |= {f"{control}/ratio_low": low, f"{control}/ratio_high": high}
        return ratios

    @torch.no_grad()
    def _build(self, survey: Survey, modes: Sequence[WriteMode]) -> Scene:
        return self.carrier.build(self.carrier.unroll(survey.observed, modes, self.surveys.bounds))
