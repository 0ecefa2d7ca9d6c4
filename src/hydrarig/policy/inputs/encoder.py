"""One feature vector from whatever an observation holds."""

import numpy as np
import torch
from torch import Tensor, nn

from hydrarig.policy.inputs.frame import ObjectFrame
from hydrarig.policy.inputs.vision import SmallCamera
from hydrarig.policy.layers import Standardise
from hydrarig.policy.observation import Observation
from hydrarig.policy.settings import PolicySettings
from hydrarig.policy.spec import Spec, words_of

WORD_SIZE = 32
MAGNIFY = 10.0
MOST_GAPS = 24


class Encoder(nn.Module):
    """Gives [B, `size`]. Numbers come twice: standardised, and magnified round their median,
    where a task's last few per cent are decided.

    Besides the state and the scene, the numbers are the last action in the `remembered` columns,
    and the gaps between those pairs of entries that keep closest together, such as a hand's x and
    an object's. Other past actions are withheld, as copying them is an easy, useless fit.
    """

    pairs: Tensor
    median: Tensor

    def __init__(
        self,
        settings: PolicySettings,
        spec: Spec,
        scene_size: int,
        *,
        remembered: list[bool] | None = None,
        frame: ObjectFrame | None = None,
    ) -> None:
        super().__init__()
        self.frame, self._backbone_name = frame, settings.backbone
        self._blind = not (spec.state or spec.cameras)
        self._remembered = np.logical_or(remembered or spec.relative, self._blind)
        known = spec.state + int(self._remembered.sum()) + self._blind * spec.width
        known = (frame.size if frame else known) + scene_size
        gaps = 0 if frame else min(MOST_GAPS, known * (known - 1) // 2, known)
        self.register_buffer("pairs", torch.zeros(2, gaps, dtype=torch.long))
        self.register_buffer("median", torch.zeros(known + gaps))
        self.numbers = Standardise(known + gaps)
        self._camera_names = sorted(spec.cameras)
        self.cameras = nn.ModuleList(_camera(spec) for _ in self._camera_names)
        self._ids = {word: index for index, word in enumerate(spec.words)}
        self.words = nn.Embedding(len(spec.words), WORD_SIZE) if spec.words else None
        self.size = 2 * (known + gaps) + len(self.cameras) * SmallCamera.size
        self.size += 2 * WORD_SIZE * bool(spec.words)

    def fit(self, observation: Observation) -> None:
        if self.frame:
            self.frame.fit(observation)
        known = self._known(observation)
        if self.pairs.numel():
            self.pairs.copy_(_closest_pairs(known, self.pairs.shape[1]))
        numbers = self._with_gaps(known)
        self.numbers.fit(numbers)
        self.median.copy_(self.numbers(numbers).median(0).values)
        for camera in self.cameras if self._backbone_name else ():
            camera.download(self._backbone_name)  # type: ignore[operator]

    def forward(self, observation: Observation) -> Tensor:
        numbers = self.numbers(self._with_gaps(self._known(observation)))
        parts = [numbers, (MAGNIFY * (numbers - self.median)).asinh() / 2]
        for name, camera in zip(self._camera_names, self.cameras):
            pixels = torch.as_tensor(observation.images[name], device=numbers.device)
            parts.append(3 * camera(pixels.permute(0, 3, 1, 2) / 255))
        if self.words:
            parts.append((self._bags(observation) @ self.words.weight).flatten(1))
        return torch.cat(parts, 1)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array).to(self.median)

    def _known(self, observation: Observation) -> Tensor:
        state, previous = observation.state, observation.previous
        if self.frame:
            local = self.frame(self._tensor(state), self._tensor(previous))
            return torch.cat([local, self._tensor(observation.scene)], 1)
        motion = [previous - observation.past[:, 0]] * self._blind
        parts = [state, previous[:, self._remembered], *motion, observation.scene]
        return self._tensor(np.hstack(parts))

    def _with_gaps(self, known: Tensor) -> Tensor:
        return torch.cat([known, known[:, self.pairs[0]] - known[:, self.pairs[1]]], 1)

    def _bags(self, observation: Observation) -> Tensor:
        """Each word's share [B, 2, W]: plain, and signed by its place, so that order counts."""
        bags = np.zeros((len(observation.instruction), 2, len(self._ids)), np.float32)
        for bag, text in zip(bags, observation.instruction):
            ids = [self._ids[word] for word in words_of(text) if word in self._ids]
            for index, place in zip(ids, np.linspace(-1, 1, len(ids))):
                bag[:, index] += np.array([1, place]) / len(ids) ** 0.5
        return self._tensor(bags)


def _camera(spec: Spec) -> nn.Module:
    if spec.backbone is None:
        return SmallCamera()
    from hydrarig.policy.inputs.pretrained import PretrainedCamera  # needs an extra

    return PretrainedCamera(spec.backbone)


def _closest_pairs(values: Tensor, count: int) -> Tensor:
    """The pairs [2, count] of columns of `values` [N, K] whose gap is usually smallest, for their
    spread. Constant columns and copies of an earlier one come last."""
    values = values[:512].double()
    size = values.shape[1]
    first, second = pairs = torch.triu_indices(size, size, 1, device=values.device)
    spread = values.std(0, correction=0)
    gaps = values[:, first] - values[:, second]
    varies = torch.minimum(spread[first], spread[second])
    looseness = gaps.abs().median(0).values / varies
    useless = (varies < 1e-9) | (gaps.std(0, correction=0) < 1e-9)
    return pairs[:, looseness.masked_fill(useless, torch.inf).argsort(stable=True)[:count]]
