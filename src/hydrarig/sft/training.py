"""Optimiser steps and held-out scores, on the assistant's tokens only."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from hydrarig.sft.encoding import EncodedSplit, Sample, collate
from hydrarig.sft.settings import SftSettings
from hydrarig.training.adam import Adam, gradient_norm
from hydrarig.training.order import EpochOrder
from hydrarig.training.schedules import cosine


def answer_logits(model: Any, samples: Sequence[Sample]) -> tuple[Tensor, Tensor]:
    """Logits [N, V] and true ids [N] of the samples' N answer tokens, in order."""
    inputs, answer = collate(samples, model.device)
    # A position predicts the next token; the vocabulary is projected nowhere else.
    logits = model(**inputs, logits_to_keep=answer.roll(-1, dims=1), use_cache=False).logits
    return logits.float(), inputs["input_ids"][answer]


class Trainer:
    """Samples and learning rate follow from the step number; only LoRA and Adam hold state."""

    def __init__(self, model: Any, samples: EncodedSplit, settings: SftSettings, seed: int) -> None:
        self._model = model
        self._samples = samples
        self._settings = settings
        self._order = EpochOrder(len(samples), seed)
        self._weights = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self._optimizer = Adam(self._weights.values())

    def step(self, step: int) -> float:
        """Take optimiser step number `step`; returns its mean loss per answer token."""
        settings = self._settings
        size = settings.batch_size * settings.accumulate
        samples = [self._samples[self._order[step * size + offset]] for offset in range(size)]
        tokens = sum(int(sample.answer.sum()) for sample in samples)
        self._optimizer.zero_grad()
        total = 0.0
        for start in range(0, size, settings.batch_size):
            logits, ids = answer_logits(self._model, samples[start : start + settings.batch_size])
            loss = cross_entropy(logits, ids, reduction="sum") / tokens
            loss.backward()
            total += loss.item()
        if not math.isfinite(norm := gradient_norm(self._weights.values())):
            raise FloatingPointError(f"training diverged at step {step}: lower sft.learning_rate")
        self._optimizer.step(settings.learning_rate * cosine(step, settings.steps), norm)
        return total

    def state_dict(self) -> dict[str, Any]:
        return {
            "weights": {name: weight.detach() for name, weight in self._weights.items()},
            "optimizer": self._optimizer.state_dict(),
        }

    @torch.no_grad()
    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, weight in self._weights.items():
            weight.copy_(state["weights"][name])
        self._optimizer.load_state_dict(state["optimizer"])


class Scorer:
    """Scores a split, a batch at a time.

    An answer matches exactly if each of its tokens, the end of the turn included, is the most
    likely one after those before it. Greedy decoding gives these tokens in just that case, so
    one forward pass replaces generation.
    """

    def __init__(self, model: Any, samples: EncodedSplit, batch_size: int) -> None:
        self._model = model
        self._samples = samples
        self._batch_size = batch_size
        self.batches = math.ceil(len(samples) / batch_size)
        self.rows: list[dict[str, Any]] = []

    @torch.no_grad()
    def step(self, batch: int) -> None:
        indices = range(len(self._samples))[batch * self._batch_size :][: self._batch_size]
        samples = [self._samples[index] for index in indices]
        logits, ids = answer_logits(self._model, samples)
        lengths = [int(sample.answer.sum()) for sample in samples]
        losses = cross_entropy(logits, ids, reduction="none").split(lengths)
        hits = (logits.argmax(dim=1) == ids).split(lengths)
        self.rows += [
            {"id": s.id, "tokens": len(loss), "loss": loss.mean().item(), "exact": bool(hit.all())}
            for s, loss, hit in zip(samples, losses, hits)
        ]

    @property
    def loss(self) -> float:
        """Mean cross-entropy per answer token, in nats."""
        tokens = sum(row["tokens"] for row in self.rows)
        return sum(row["loss"] * row["tokens"] for row in self.rows) / tokens

    @property
    def exact_match(self) -> float:
        return sum(row["exact"] for row in self.rows) / len(self.rows)

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows = list(state["rows"])
