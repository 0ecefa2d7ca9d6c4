"""What a fine-tuning run can be told."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from hydrarig import ranges


@dataclass(frozen=True, kw_only=True)
class SftSettings:
    model: str = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
    revision: str = "9cda5c165b28c68a52e9bb542d2b89f0f6963709"
    dtype: Literal["float32", "bfloat16"] = "float32"
    processor: dict[str, Any] = field(default_factory=dict)
    pack_sha256: str | None = None
    strict: bool = False
    steps: int = 24
    batch_size: int = 4
    accumulate: int = 1
    learning_rate: float = 1e-3
    rank: int = 8
    alpha: float = 16.0

    def __post_init__(self) -> None:
        ranges.at_least(self, 1, "steps", "batch_size", "accumulate", "rank")
        ranges.positive(self, "learning_rate", "alpha")
        if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", self.model):
            raise ValueError(
                f"model must be a Hugging Face name such as owner/model, got {self.model!r}; "
                "give a local folder as model_path"
            )
        if not re.fullmatch("[0-9a-f]{40}", self.revision):
            raise ValueError(
                f"revision must be a full 40-digit commit of {self.model}, got {self.revision!r}: "
                "a branch or tag can move, which would leave results stale"
            )
        if self.revision == SftSettings.revision and self.model != SftSettings.model:
            raise ValueError(f"revision must be set too, to a commit of {self.model}")
        if self.pack_sha256 is not None and not re.fullmatch("[0-9a-fA-F]{64}", self.pack_sha256):
            raise ValueError(f"pack_sha256 must be 64 hexadecimal digits, got {self.pack_sha256!r}")
