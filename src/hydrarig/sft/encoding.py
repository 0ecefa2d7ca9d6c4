"""Dataset items as model inputs, with the frozen vision tower run once a sample."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

CACHE_BYTES = 2 * 2**30
# All that models read back from their vision tower's output.
_FEATURES = ("pooler_output", "deepstack_features")


@dataclass(frozen=True)
class Sample:
    id: str
    tokens: dict[str, Tensor]  # [1, L] each: input_ids and whatever else the model takes a token
    layout: dict[str, Tensor]  # [frames, ...] each, such as a frame's grid of patches
    vision: Any  # the vision tower's ModelOutput
    answer: Tensor  # bool [1, L], true on the assistant's tokens


def chat(item: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The item's two turns, with an image part for each frame of its video."""
    user, assistant = item["texts"]
    video, prompt = user["content"]
    images = [{"type": "image", "image": frame} for frame in video["video"]]
    return [{"role": "user", "content": [*images, prompt]}, assistant]


class Encoder:
    def __init__(self, base: Any, processor: Any) -> None:
        self._base = base
        self._processor = processor
        self._vision_inputs = set(inspect.signature(base.base_model.get_image_features).parameters)
        self._longest = base.config.get_text_config().max_position_embeddings
        added = processor.tokenizer.added_tokens_decoder
        self._special = {index for index, token in added.items() if token.special}
        self._reserved = [token.content for token in added.values() if token.content.strip()]

    def tokenize(self, turns: list[dict[str, Any]]) -> dict[str, Tensor]:
        """The processor's inputs for a chat. A control token typed in a text stays text."""
        texts = [part.get("text", "") for turn in turns for part in turn["content"]]
        inputs = self._processor.apply_chat_template(
            turns,
            add_generation_prompt=turns[-1]["role"] == "user",
            # Only where it matters, since Idefics3's processor fails with it.
            sanitize_control_tokens=any(word in text for word in self._reserved for text in texts),
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            processor_kwargs={"padding": False},
        )
        return dict(inputs)

    @torch.no_grad()
    def __call__(self, item: Mapping[str, Any]) -> Sample:
        name, turns = item["__key__"], chat(item)
        inputs = self.tokenize(turns)
        ids = inputs["input_ids"]
        if ids.shape[1] > self._longest:
            raise ValueError(
                f"sample {name} takes {ids.shape[1]} tokens; the model reads {self._longest}"
            )
        answer = self._answer_mask(name, ids, self.tokenize(turns[:1])["input_ids"])
        pictures = {key: inputs.pop(key) for key in self._vision_inputs & inputs.keys()}
        output = self._base.base_model.get_image_features(
            **_move(pictures, self._base.device), return_dict=True
        )
        vision = type(output)(**{k: _move(output[k], "cpu") for k in _FEATURES if k in output})
        layout = {key: value for key, value in pictures.items() if not key.startswith("pixel_")}
        return Sample(name, inputs, layout, vision, answer)

    def _answer_mask(self, name: str, ids: Tensor, prompt: Tensor) -> Tensor:
        """What generation would have to produce: from the prompt's end to the end-of-turn token."""
        start = prompt.shape[1]
        if not torch.equal(ids[:, :start], prompt):
            raise ValueError(
                f"cannot find the answer in sample {name}: with this model's chat template, the "
                "tokens of the conversation do not begin with those of the prompt"
            )
        ends = [at + 1 for at, token in enumerate(ids[0].tolist()) if token in self._special]
        stop = ends[-1] if ends and ends[-1] > start else None
        answer = torch.zeros_like(ids, dtype=torch.bool)
        answer[:, start:stop] = True
        return answer


class EncodedSplit:
    """A dataset's samples, encoded when first used and kept while they fit in `cache_bytes`.

    Each is encoded alone, so that its value does not depend on what is cached or batched.
    """

    def __init__(self, dataset: Any, encoder: Encoder, cache_bytes: int = CACHE_BYTES) -> None:
        self._dataset = dataset
        self._encoder = encoder
        self._room = cache_bytes
        self._cache: dict[int, Sample] = {}

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Sample:
        if index in self._cache:
            return self._cache[index]
        sample = self._encoder(self._dataset[index])
        if (size := _bytes([*sample.tokens.values(), *sample.vision.values()])) <= self._room:
            self._room -= size
            self._cache[index] = sample
        return sample


def collate(samples: Sequence[Sample], device: torch.device) -> tuple[dict[str, Any], Tensor]:
    """Keyword arguments of the model's forward pass, and the answer mask [B, L].

    Padding is on the right, where causal attention keeps it from every real token.
    """
    first = samples[0]
    inputs: dict[str, Any] = {
        key: pad_sequence([s.tokens[key][0] for s in samples], batch_first=True)
        for key in first.tokens
    }
    inputs |= {key: torch.cat([s.layout[key] for s in samples]) for key in first.layout}
    inputs = _move(inputs, device)
    features = {key: _join([s.vision[key] for s in samples]) for key in first.vision}
    inputs["mm_encoder_outputs"] = {"image": type(first.vision)(**_move(features, device))}
    return inputs, pad_sequence([s.answer[0] for s in samples], batch_first=True).to(device)


def _join(features: Sequence[Any]) -> Any:
    """Samples' features in one: each is a tensor, a list by image, or such lists by layer."""
    if isinstance(features[0], Tensor):
        return torch.cat(list(features))
    if isinstance(features[0][0], Tensor):
        return [image for sample in features for image in sample]
    return [_join(layer) for layer in zip(*features)]


def _move(value: Any, device: torch.device | str) -> Any:
    if isinstance(value, Tensor):
        return value.to(device)
    if isinstance(value, dict):
        return {key: _move(part, device) for key, part in value.items()}
    return [_move(part, device) for part in value]


def _bytes(value: Any) -> int:
    return value.nbytes if isinstance(value, Tensor) else sum(map(_bytes, value))
