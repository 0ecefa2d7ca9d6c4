"""What the data settles about a policy: sizes, names and limits. It is saved with the weights."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hydrarig.codec.relative import followers, is_relative
from hydrarig.policy.demonstrations import Demonstrations
from hydrarig.policy.settings import PolicySettings


@dataclass(frozen=True, kw_only=True)
class Spec:
    state: int  # 0 without states
    scene_channels: int  # 0 without a carrier
    horizon: int
    relative: list[bool]  # for each action column
    followers: list[int] = field(default_factory=list)  # the state entry that tracks each, or -1
    cameras: dict[str, list[int]] = field(default_factory=dict)  # height and width
    backbone: dict[str, Any] | None = None  # a pretrained network's config
    words: list[str] = field(default_factory=list)  # empty unless instructions differ
    action_low: list[float] | None = None
    action_high: list[float] | None = None
    fps: float | None = None
    action_names: list[str] | None = None
    state_names: list[str] | None = None

    @property
    def width(self) -> int:
        return len(self.relative)


def words_of(instruction: str) -> list[str]:
    return re.findall(r"\w+", instruction.casefold())


def describe(
    data: Demonstrations,
    settings: PolicySettings,
    fps: float | None = None,
    meta: Mapping[str, Any] | None = None,
    codec: Any = None,
) -> Spec:
    """`meta` is a pack's: it may hold the actions' limits, and the columns' names."""
    meta, width, states = meta or {}, data.actions.shape[1], data.states.shape[1]
    following = followers(data.actions, data.states)
    if settings.relative is not None:
        relative = np.full(width, settings.relative)
    else:
        relative = following >= 0 if states else is_relative(np.split(data.actions, data.first[1:]))
    backbone = None
    if settings.backbone:
        from hydrarig.policy.inputs.pretrained import hub_config  # needs an extra

        if not data.images:
            raise ValueError("policy.backbone needs camera images: set data.video=true")
        backbone = hub_config(settings.backbone)
    low, high = data.actions.min(axis=0), data.actions.max(axis=0)
    # A codec may decode a rotation to its other sign or turn, which clipping would change.
    turning = getattr(codec, "rotation_columns", [])
    high[turning] = np.maximum(np.maximum(high, -low)[turning], np.pi)
    low[turning] = -high[turning]
    texts = set(data.instructions)
    return Spec(
        state=states,
        scene_channels=len(data.scene(0).features) if data.has_scenes else 0,
        horizon=data.horizon,
        relative=relative.tolist(),
        followers=following.tolist(),
        cameras={name: list(video.shape[1:3]) for name, video in data.images.items()},
        backbone=backbone,
        words=sorted({word for text in texts for word in words_of(text)}) if len(texts) > 1 else [],
        action_low=meta.get("action_low") or low.tolist(),
        action_high=meta.get("action_high") or high.tolist(),
        fps=fps,
        action_names=meta.get("action_names") or [f"action_{i}" for i in range(width)],
        state_names=meta.get("state_names") or [f"state_{i}" for i in range(states)],
    )
