"""An object's own frame in a plane, found from its keypoints.

A push looks the same wherever the object lies, so a policy that reads its inputs and writes its
actions in that frame learns each push once. Points are complex numbers here: x + iy.
"""

import numpy as np
import torch
from torch import Tensor, nn

from hydrarig.policy.observation import Observation
from hydrarig.policy.spec import Spec


def _points(pairs: Tensor) -> Tensor:
    return torch.complex(pairs[..., 0::2], pairs[..., 1::2])


class ObjectFrame(nn.Module):
    """`keypoints` index the state. The first two action columns are a target in the same plane."""

    home: Tensor  # where the keypoints usually are, which ties the frame to the world

    def __init__(self, spec: Spec, keypoints: tuple[int, ...]) -> None:
        super().__init__()
        if max(keypoints) >= spec.state:
            raise ValueError(
                f"policy.keypoints must hold indices below the state's size {spec.state}, got "
                f"{list(keypoints)}; [] does without"
            )
        self.keypoints, self.tool = list(keypoints), spec.followers[:2]
        if spec.width < 2 or min(self.tool) < 0 or not all(spec.relative[:2]):
            raise ValueError(
                "policy.keypoints needs the first two action columns to be relative position "
                "targets that the state follows; [] does without"
            )
        self.others = np.setdiff1d(np.arange(spec.state), self.keypoints + self.tool).tolist()
        self.size = 2 * len(keypoints) + 2 + len(self.others) + sum(spec.relative)
        self._relative = np.flatnonzero(spec.relative).tolist()
        self.register_buffer("home", torch.zeros(len(keypoints)))

    def fit(self, observation: Observation) -> None:
        self.home.copy_(torch.as_tensor(np.median(observation.state[:, self.keypoints], axis=0)))

    def forward(self, state: Tensor, previous: Tensor) -> Tensor:
        """What takes the place of `state` [B, S] and `previous` [B, D]; [B, size]."""
        tool, home = _points(state[:, self.tool]), _points(self.home)
        centre = _points(state[:, self.keypoints]).mean(1, keepdim=True)
        arms = [tool - centre, _points(previous[:, :2]) - tool, home - centre, home - tool]
        local = torch.view_as_real(torch.cat(arms, 1) * self._heading(state).conj()).flatten(1)
        return torch.cat([local, state[:, self.others], previous[:, self._relative[2:]]], 1)

    def turn(self, state: Tensor, moves: Tensor, *, back: bool = False) -> Tensor:
        """Moves [B, T, D] from the world's axes to the object's, or `back`."""
        heading = self._heading(state)[..., None]
        turned = _points(moves[..., :2]) * (heading if back else heading.conj())
        return torch.cat([turned.real, turned.imag, moves[..., 2:]], -1)

    def _heading(self, state: Tensor) -> Tensor:
        first, second = _points(state[:, self.keypoints[:4]]).split(1, 1)
        return (first - second).sgn()
