"""What the stages need from a policy, and the folder that one is kept in."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import nn

from hydrarig import ranges
from hydrarig.carrier.deploy import SceneVolume
from hydrarig.codec import ActionCodec
from hydrarig.policy.demonstrations import Demonstrations, Floats, Situation
from hydrarig.policy.lesson import Lesson

FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class PolicySettings:
    steps: int = 1000
    batch_size: int = 256
    learning_rate: float = 5e-3
    width: int = 128
    relative: bool = True
    goal: tuple[int, ...] = ()
    goal_scenes: int = 64

    def __post_init__(self) -> None:
        ranges.at_least(self, 0, "steps")
        ranges.at_least(self, 1, "batch_size", "width", "goal_scenes")
        ranges.positive(self, "learning_rate")
        if self.goal and (len(set(self.goal)) < max(3, len(self.goal)) or min(self.goal) < 0):
            raise ValueError(
                "goal must be empty or list distinct state indices, starting with a world x, y "
                f"and z, got {list(self.goal)}"
            )


@dataclass(frozen=True, kw_only=True)
class Sizes:
    state: int  # 0 without states
    scene_channels: int  # 0 without a carrier


class Policy(nn.Module, ABC):
    """Turns a situation into the codec's tokens for the next chunk of actions."""

    def __init__(self, *, settings: PolicySettings, codec: ActionCodec, sizes: Sizes) -> None:
        super().__init__()
        self.settings, self.codec, self.sizes = settings, codec, sizes

    @abstractmethod
    def lessons(self, demonstrations: Demonstrations, seed: int) -> list[Lesson]:
        """The training phases, in order. Everything learned must end up in `state_dict`."""

    @abstractmethod
    def perceive(self, scene: SceneVolume) -> Floats:
        """What to remember of a scene for the whole episode, [M]."""

    @abstractmethod
    def tokens(self, situation: Situation) -> list[list[int]]:
        """A complete, legal token stream for each row."""

    @abstractmethod
    def surprise(self, situation: Situation, rows: list[list[int]]) -> NDArray[np.float64]:
        """The negative log-likelihood of each row's tokens in nats, [B]."""

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        save_file(self.state_dict(), folder / "weights.safetensors")
        facts = {"format": FORMAT, "settings": asdict(self.settings), "sizes": asdict(self.sizes)}
        (folder / "policy.json").write_text(json.dumps(facts, indent=2) + "\n")


def read_json(path: Path, version: int) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
        found = fields["format"]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise ValueError(f"cannot read {path}: {error}") from error
    if found != version:
        raise ValueError(f"{path} has format {found}, and this release reads {version}")
    return fields


def load_policy(
    factory: Callable[..., Policy], folder: Path, codec: ActionCodec, device: str = "cpu"
) -> Policy:
    facts = read_json(folder / "policy.json", FORMAT)
    settings = PolicySettings(**facts["settings"] | {"goal": tuple(facts["settings"]["goal"])})
    with torch.random.fork_rng(devices=[]):
        policy = factory(settings=settings, codec=codec, sizes=Sizes(**facts["sizes"]))
    try:
        policy.load_state_dict(load_file(folder / "weights.safetensors"))
    except (SafetensorError, RuntimeError) as error:
        raise ValueError(
            f"{folder} is damaged, or is another model's or codec's: {error}"
        ) from error
    return policy.to(device).eval().requires_grad_(False)
