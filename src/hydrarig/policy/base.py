"""A policy is `loss` and `predict`. The base class adds the scene's readout and the training."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from hydrarig.carrier.deploy import SceneVolume
from hydrarig.policy.demonstrations import Demonstrations
from hydrarig.policy.inputs import scene
from hydrarig.policy.inputs.readout import GoalFinder, voxels
from hydrarig.policy.lesson import Lesson
from hydrarig.policy.observation import Batch, Floats, Observation
from hydrarig.policy.settings import PolicySettings
from hydrarig.policy.spec import Spec
from hydrarig.policy.stopping import EarlyStopping

FIT_STEPS, FIT_STEPS_WITH_IMAGES = 8192, 1024  # in the sample that `prepare` gets
VALIDATION_CHUNKS, VALIDATION_EPISODES = 512, 32


class Policy(nn.Module, ABC):
    """Turns an observation into the next chunk of actions. `codec` is None without that stage.

    Everything learned must end up in `state_dict`.
    """

    loss_name = "train"
    token_counts: Sequence[int] = ()  # in each row of the latest prediction, if it had tokens
    _anchor: Tensor

    def __init__(self, *, settings: PolicySettings, spec: Spec, codec: Any = None) -> None:
        super().__init__()
        self.settings, self.spec, self.codec = settings, spec, codec
        self.goal = list(settings.goal) if spec.scene_channels else []
        self.readout = scene.readout_for(spec, self.goal)
        self.scene_size = self.readout.size if self.readout else 0
        self.register_buffer("_anchor", torch.empty(0), persistent=False)

    @abstractmethod
    def loss(self, batch: Batch) -> Tensor:
        """One number to minimise. It may draw from torch's global generator."""

    @abstractmethod
    def predict(self, observation: Observation) -> Floats:
        """The next actions [B, T, D], in the data's units. No gradients are kept."""

    def prepare(self, sample: Batch) -> None:
        """Called once before training, to fit statistics on a large batch."""

    def tensor(self, array: ArrayLike) -> Tensor:
        """As float32, on the policy's device."""
        return torch.as_tensor(array, dtype=torch.float32, device=self._anchor.device)

    def origin(self, observation: Observation) -> Floats:
        """[B, 1, D]: the last action in the relative columns, and zero in the others."""
        return observation.previous[:, None] * self.spec.relative

    @torch.inference_mode()
    def perceive(self, volume: SceneVolume) -> Floats:
        """What to remember of a scene for the whole episode, [M]."""
        assert self.readout is not None
        return self.readout(*voxels([volume]))[0].cpu().numpy()

    def read_scenes(self, data: Demonstrations, episodes: Sequence[int]) -> Floats:
        """`perceive` of some episodes, [E, M]."""
        if not self.spec.scene_channels:
            return np.empty((len(episodes), 0))
        return np.array([self.perceive(volume) for volume in data.scenes(episodes)])

    def lessons(
        self, data: Demonstrations, seed: int, validation: Demonstrations | None = None
    ) -> list[Lesson]:
        """The training phases, in order: the goal finder's, if any, and then `loss`."""
        settings = self.settings
        data.percepts, lessons = scene.fit(self.readout, data, self.goal, settings, seed)
        count = FIT_STEPS_WITH_IMAGES if data.images else FIT_STEPS
        self.prepare(data.batch(np.random.default_rng([seed, 0]).integers(len(data), size=count)))

        def loss(step: int) -> Tensor:
            rng = np.random.default_rng([seed, 2, step])
            batch = data.batch(rng.integers(len(data), size=settings.batch_size))
            batch = data.jittered(batch, self.spec, settings.jitter, rng)
            with torch.autocast(self._anchor.device.type, torch.bfloat16, self._bfloat16()):
                return self.loss(batch)

        stopping = None
        if validation is not None and settings.stop_early:
            held_out = self._validation_batch(validation, seed)
            stopping = EarlyStopping(self, lambda: self._error(held_out, data), settings.steps)
        learned = [p for p in self.parameters() if p.requires_grad]
        options: dict[str, Any] = {"steps": settings.steps, "rate": settings.learning_rate}
        return [*lessons, Lesson(self.loss_name, loss, learned, stopping=stopping, **options)]

    def draft(self, observation: Observation) -> Floats:
        """What early stopping scores."""
        return self.predict(observation)

    def _bfloat16(self) -> bool:
        if self.settings.bfloat16 is not None:
            return self.settings.bfloat16
        if self._anchor.is_cuda:
            return torch.cuda.is_bf16_supported(including_emulation=False)
        abilities: Any = getattr(torch.cpu, "get_capabilities", dict)()
        return self._anchor.is_cpu and any(abilities.get(f"{n}_bf16") for n in ("amx", "avx512"))

    def _validation_batch(self, data: Demonstrations, seed: int) -> Batch:
        episodes = range(len(data.ids))
        if isinstance(self.readout, GoalFinder):
            data.percepts = data.states[data.last][:, self.goal]
        elif self.readout:
            episodes = episodes[:VALIDATION_EPISODES]
            data.percepts = self.read_scenes(data, episodes)
        order = np.random.default_rng([seed, 6]).permutation(data.last[episodes[-1]] + 1)
        return data.batch(order[:VALIDATION_CHUNKS])

    @torch.no_grad()
    def _error(self, batch: Batch, data: Demonstrations) -> float:
        self.eval()
        guess = self.draft(batch.observation)
        self.train()
        return float((abs(guess - batch.actions) @ data.column_weights)[batch.happened].mean())


class CodecPolicy(Policy):
    """A policy whose chunk is whatever its tokens decode to."""

    def __init__(self, *, settings: PolicySettings, spec: Spec, codec: Any = None) -> None:
        if codec is None:
            raise ValueError(f"{type(self).__name__} needs the codec stage, which is switched off")
        super().__init__(settings=settings, spec=spec, codec=codec)

    @abstractmethod
    def tokens(self, observation: Observation) -> list[list[int]]:
        """A complete, legal row of ids for each episode."""

    @abstractmethod
    def surprise(self, observation: Observation, rows: list[list[int]]) -> NDArray[np.float64]:
        """The negative log-likelihood of each row's tokens in nats, [B]."""

    def predict(self, observation: Observation) -> Floats:
        rows = self.tokens(observation)
        self.token_counts = [len(row) for row in rows]
        return self.codec.decode(rows, **observation.boundary(self.codec))
