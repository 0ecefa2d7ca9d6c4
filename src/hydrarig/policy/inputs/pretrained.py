"""A frozen vision network from the Hugging Face hub, or from a folder."""

import math
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel

from hydrarig.policy.inputs.vision import SpatialSoftmax

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def hub_config(name: str) -> dict[str, Any]:
    """Enough to build the network again without the hub."""
    try:
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise ValueError(f"policy.backbone: cannot load {name}: {error}") from error
    if not hasattr(config, "num_channels"):
        raise ValueError(f"policy.backbone must be a vision model, got {config.model_type}")
    return config.to_diff_dict() | {"model_type": config.model_type}


class PretrainedCamera(nn.Module):
    """A convolutional network or a vision transformer, on images [B, 3, H, W] from 0 to 1."""

    size = SpatialSoftmax.size

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        built = AutoModel.from_config(AutoConfig.for_model(**config), dtype=torch.float32)
        self.backbone = built.eval().requires_grad_(False)
        staged = getattr(built.config, "hidden_sizes", None)
        self._patch = None if staged else built.config.patch_size
        self.points = SpatialSoftmax(staged[-1] if staged else built.config.hidden_size)

    def download(self, name: str) -> None:
        trained = AutoModel.from_pretrained(name, use_safetensors=True, trust_remote_code=False)
        self.backbone.load_state_dict(trained.state_dict())

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.eval()
        return self

    def forward(self, images: Tensor) -> Tensor:
        mean, spread = images.new_tensor(IMAGENET)[..., None, None]
        if self._patch is None:
            return self.points(self.backbone((images - mean) / spread).last_hidden_state)
        rows, columns = (math.ceil(side / self._patch) for side in images.shape[2:])
        size = rows * self._patch, columns * self._patch
        images = nn.functional.interpolate((images - mean) / spread, size, mode="bilinear")
        tokens = self.backbone(images, interpolate_pos_encoding=True).last_hidden_state
        return self.points(tokens[:, -rows * columns :].mT.unflatten(2, (rows, columns)))
