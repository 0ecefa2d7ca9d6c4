"""A pretrained vision-language model, its processor, and the LoRA adapter on its decoder."""

import inspect
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from huggingface_hub import snapshot_download
from huggingface_hub.errors import RevisionNotFoundError
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from safetensors.torch import save
from transformers import PROCESSOR_MAPPING, AutoConfig, AutoModelForImageTextToText

from hydrarig.sft.settings import SftSettings

# By default these enlarge even a small image and cut it into as many as 17 tiles.
_TILING_MODELS = ("smolvlm", "idefics3")


class _NoVideo(NamedTuple):
    """What chat templating reads from a video processor even when a chat has no video."""

    num_frames: None = None
    fps: None = None


def download(name: str, revision: str) -> Path:
    """The folder of a Hub model at one commit: weights, configs and tokenizer, and no code."""
    patterns = ["*.json", "*.jinja", "*.txt", "*.model", "model*.safetensors"]
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns))
    except RevisionNotFoundError as error:
        raise ValueError(
            f"{name} has no commit {revision}: set sft.revision to a commit of that model"
        ) from error


def processor_options(folder: Path, chosen: Mapping[str, Any]) -> dict[str, Any]:
    """The `chosen` options, over those that show a tiling model each frame once, like video."""
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if config.model_type not in _TILING_MODELS or chosen.get("do_image_splitting"):
        return dict(chosen)
    # A smaller tile would run, and faster, but the vision tower then misses small objects.
    size = {"longest_edge": config.vision_config.image_size}
    return {"do_image_splitting": False, "size": size, **chosen}


def load_processor(folder: Path, options: Mapping[str, Any]) -> Any:
    """The model's own processor, less its video part, which would need torchvision."""
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if not hasattr(config, "vision_config") or type(config) not in PROCESSOR_MAPPING:
        raise ValueError(f"a {config.model_type} model is not a vision-language model")
    published: Any = PROCESSOR_MAPPING[type(config)]

    class ImagesOnly(published):
        def check_argument_for_proper_class(self, argument_name: str, argument: Any) -> None:
            if argument_name != "video_processor":
                super().check_argument_for_proper_class(argument_name, argument)

    processor = ImagesOnly.from_pretrained(
        folder,
        trust_remote_code=False,
        backend="pil",  # the default depends on what is installed, and changes the pixels
        video_processor=_NoVideo(),
        **options,
    )
    for name in options:
        if not any(hasattr(part, name) for part in (processor, processor.image_processor)):
            raise ValueError(f"{published.__name__} has no option {name!r}")
    return processor


def load_base(folder: Path, dtype: str, device: str) -> Any:
    model, report = AutoModelForImageTextToText.from_pretrained(
        folder,
        dtype=getattr(torch, dtype),
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
    )
    if missing := sorted(report["missing_keys"]):  # they would be random, and stay frozen
        raise ValueError(f"the model in {folder} lacks weights, such as {missing[0]}")
    if "mm_encoder_outputs" not in inspect.signature(model.forward).parameters:
        raise ValueError(f"{type(model).__name__} is not supported: it cannot reuse encoded frames")
    return model.to(device).eval()


def add_adapter(base: Any, settings: SftSettings) -> PeftModel:
    """Freeze `base` and add LoRA (Hu et al., 2021) to each linear layer of its text decoder."""
    decoder = base.get_decoder()
    path = next(name for name, module in base.named_modules() if module is decoder)
    layers = {
        name.rpartition(".")[2]
        for name, module in decoder.named_modules()
        if isinstance(module, torch.nn.Linear)
    }
    targets = rf"{re.escape(path)}\..*\.({'|'.join(sorted(layers))})"
    config = LoraConfig(r=settings.rank, lora_alpha=settings.alpha, target_modules=targets)
    # Without dropout, a step depends on nothing but the weights and its samples.
    return get_peft_model(base, config).eval()


def save_adapter(model: PeftModel, folder: Path, *, name: str | None, revision: str | None) -> None:
    """Write PEFT's own format, free of the local paths and set order that PEFT would put in."""
    folder.mkdir()
    config = model.peft_config["default"].to_dict()
    config |= {"base_model_name_or_path": name, "revision": revision, "inference_mode": True}
    text = json.dumps(config, indent=2, sort_keys=True, default=sorted)
    (folder / "adapter_config.json").write_text(text + "\n", encoding="utf-8")
    weights = get_peft_model_state_dict(model, save_embedding_layers=False)
    # `save_file` would make the file private to its owner, in a store that may be shared.
    (folder / "adapter_model.safetensors").write_bytes(save(weights, metadata={"format": "pt"}))
