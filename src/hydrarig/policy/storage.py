"""A trained policy's folder: `policy.json` and `weights.safetensors`."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_model, save_model

from hydrarig.policy.base import Policy
from hydrarig.policy.settings import PolicySettings
from hydrarig.policy.spec import Spec

FORMAT = 2
FACTS, WEIGHTS = "policy.json", "weights.safetensors"


def save_policy(policy: Policy, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    save_model(policy, str(folder / WEIGHTS))
    facts = {"format": FORMAT, "settings": asdict(policy.settings), "spec": asdict(policy.spec)}
    (folder / FACTS).write_text(json.dumps(facts, indent=2) + "\n")


def read_json(path: Path, newest: int) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
        found = fields["format"]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise ValueError(f"cannot read {path}: {error}") from error
    if found not in range(1, newest + 1):
        raise ValueError(f"{path} has format {found}, and this release reads up to {newest}")
    return fields


def load_policy(
    factory: Callable[..., Policy], folder: Path, codec: Any, device: str = "cpu"
) -> Policy:
    facts = read_json(folder / FACTS, FORMAT)
    given: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in facts["settings"].items()}
    settings = PolicySettings(**given)
    if facts["format"] == 1:
        relative = [settings.relative] * codec.width
        facts["spec"] = facts["sizes"] | {"horizon": codec.horizon, "relative": relative}
    with torch.random.fork_rng(devices=[]):
        policy = factory(settings=settings, spec=Spec(**facts["spec"]), codec=codec)
    try:
        load_model(policy, folder / WEIGHTS)
    except (SafetensorError, RuntimeError) as error:
        raise ValueError(
            f"{folder} is damaged, or is another model's or codec's: {error}"
        ) from error
    return policy.to(device).eval().requires_grad_(False)
