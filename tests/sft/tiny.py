"""Randomly initialised models of real architectures, small enough to train in a test."""

import json

import numpy as np
import torch
import transformers as hf
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from hydrarig.packs.program.writer import ProgramSample, ProgramWriter

SPECIAL = [
    *("<pad>", "<end>", "<image>", "<fake_token_around_image>", "<global-img>"),
    *("<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"),
]
TEMPLATE = (
    "{% for m in messages %}{{ m.role[0] }}:{% for p in m.content %}"
    "{% if p.type == 'image' %}PLACEHOLDER{% else %}{{ p.text }}{% endif %}"
    "{% endfor %}<end>\n{% endfor %}{% if add_generation_prompt %}a:{% endif %}"
)
LAYERS = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}


def _tiling(family, text):
    vision = {**LAYERS, "num_hidden_layers": 1, "image_size": 32, "patch_size": 8}
    config = getattr(hf, f"{family}Config")(
        text_config={**text, "model_type": "llama"},
        vision_config=vision,
        scale_factor=2,
        image_token_id=SPECIAL.index("<image>"),
        pad_token_id=0,
    )
    images = {
        "image_processor_type": f"{family}ImageProcessor",
        "size": {"longest_edge": 64},
        "max_image_size": {"longest_edge": 32},
    }
    return config, "<image>", images


def _qwen(text):
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}
    patches = {"patch_size": 8, "temporal_patch_size": 2}
    config = hf.Qwen3VLConfig(
        text_config={**text, "head_dim": 16, "rope_parameters": rope},
        vision_config={
            **patches,
            **dict.fromkeys(("hidden_size", "intermediate_size", "out_hidden_size"), 32),
            "depth": 2,
            "num_heads": 2,
            "num_position_embeddings": 16,
            "deepstack_visual_indexes": [0, 1],
        },
        image_token_id=SPECIAL.index("<|image_pad|>"),
        video_token_id=SPECIAL.index("<|video_pad|>"),
        vision_start_token_id=SPECIAL.index("<|vision_start|>"),
    )
    images = {"image_processor_type": "Qwen2VLImageProcessor", **patches, "min_pixels": 256}
    return config, "<|vision_start|><|image_pad|><|vision_end|>", images


def save_model(folder, architecture="SmolVLM", seed=0):
    tokens = [*SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(SPECIAL)
    text = {
        **LAYERS,
        "num_hidden_layers": 2,
        "num_key_value_heads": 2,
        "vocab_size": len(tokens),
        "max_position_embeddings": 256,
        "initializer_range": 0.2,
    }
    config, placeholder, images = (
        _qwen(text) if architecture == "Qwen3VL" else _tiling(architecture, text)
    )
    torch.manual_seed(seed)
    model = hf.AutoModelForImageTextToText.from_config(config)
    # A frozen head must be able to give a confident answer.
    torch.nn.init.normal_(model.lm_head.weight, std=0.5)
    model.save_pretrained(folder)
    tokenizer = hf.PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", eos_token="<end>"
    )
    tokenizer.chat_template = TEMPLATE.replace("PLACEHOLDER", placeholder)
    tokenizer.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(images))
    (folder / "processor_config.json").write_text(json.dumps({"image_seq_len": 4}))
    return folder


def save_pack(folder, train=6, validation=4):
    """Dark and bright frames, one or two a sample, with prompts and answers of several lengths."""
    writer, rng = ProgramWriter(folder), np.random.default_rng(0)
    for index, split in enumerate(["train"] * train + ["validation"] * validation):
        bright = index % 2
        pixels = rng.integers(0, 20, (1 + index // 2 % 2, 32, 32, 3), np.uint8) + 230 * bright
        sample = ProgramSample(
            id=f"s{index}",
            split=split,
            frames={f"f{i}": Image.fromarray(frame) for i, frame in enumerate(pixels)},
            prompt="lit" + "?" * (index % 3),
            target="[1]" if bright else "0",
            group=str(index),
            profile="light",
            provenance={"label_authority": "deterministic_scene_ground_truth"},
            proof={"bright": bright},
        )
        writer.add(sample)
    writer.seal()
    return folder
