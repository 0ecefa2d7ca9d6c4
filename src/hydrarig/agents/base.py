"""What the `agent` and `data` stages ask of a learner."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from safetensors.torch import load_file, save_file
from torch import nn

from hydrarig.envs.base import Env, Vector
from hydrarig.envs.play import Controller

if TYPE_CHECKING:
    from hydrarig.agents.replay import Replay

WEIGHTS = "actor.safetensors"


class Agent(Protocol):
    """Built with the keywords `spec` (an `EnvSpec`), `seed` and `device`, besides its own."""

    @property
    def actor(self) -> nn.Module:
        """Everything that `act` needs without exploring: its state is the stage's result."""

    def act(self, observation: Vector, explore: bool) -> Vector:
        """An action [A], in the env's units, for an observation [S]."""

    def update(self, replay: "Replay") -> Mapping[str, Any]:
        """Learn from one batch. Returns scalars to log, as floats or tensors."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


def build(learner: Callable[..., Agent], env: Env, seed: int, device: str) -> Agent:
    """An agent that sees the whole observation, whatever the env hides from the policy."""
    spec = replace(env.spec, observation_shape=(len(env.full_observation),))
    return learner(spec=spec, seed=seed, device=device)


def controller(agent: Agent) -> Controller:
    return lambda env: agent.act(env.full_observation, explore=False)


def save_actor(agent: Agent, folder: Path) -> None:
    weights = {name: x.cpu().contiguous().clone() for name, x in agent.actor.state_dict().items()}
    save_file(weights, folder / WEIGHTS, metadata={"version": "1"})


def load_actor(agent: Agent, folder: Path) -> None:
    agent.actor.load_state_dict(load_file(folder / WEIGHTS))
