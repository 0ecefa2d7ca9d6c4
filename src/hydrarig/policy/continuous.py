"""What the policies that write actions directly have in common."""

from typing import Any

from torch import Tensor

from hydrarig.policy.base import Policy
from hydrarig.policy.inputs.encoder import Encoder
from hydrarig.policy.inputs.frame import ObjectFrame
from hydrarig.policy.layers import Standardise
from hydrarig.policy.observation import Batch, Floats, Observation


class ContinuousPolicy(Policy):
    """Its networks see a chunk as `cells` standardised numbers: moves from the origin, along the
    object's axes if there are keypoints."""

    def __init__(self, **given: Any) -> None:
        super().__init__(**given)
        keypoints = self.settings.keypoints
        frame = ObjectFrame(self.spec, keypoints) if keypoints else None
        self.encoder = Encoder(self.settings, self.spec, self.scene_size, frame=frame)
        self.cells = self.spec.horizon * self.spec.width
        self.moves = Standardise(self.cells)

    def prepare(self, sample: Batch) -> None:
        self.encoder.fit(sample.observation)
        self.moves.fit(self._moves(sample))

    def targets(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The chunks, and which of their cells happened; both [B, cells]."""
        happened = self.tensor(batch.happened.repeat(self.spec.width, axis=1))
        return self.moves(self._moves(batch)), happened

    def actions(self, observation: Observation, cells: Tensor) -> Floats:
        """Chunks [B, T, D] from `cells` [B, cells]."""
        moves = (cells * self.moves.spread + self.moves.mean).unflatten(1, (self.spec.horizon, -1))
        if frame := self.encoder.frame:
            moves = frame.turn(self.tensor(observation.state), moves, back=True)
        return self.origin(observation) + moves.cpu().double().numpy()

    def _moves(self, batch: Batch) -> Tensor:
        moves = self.tensor(batch.actions - self.origin(batch.observation))
        if frame := self.encoder.frame:
            moves = frame.turn(self.tensor(batch.observation.state), moves)
        return moves.flatten(1)
