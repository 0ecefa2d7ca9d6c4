"""Optimiser steps and held-out scores, on the assistant's tokens only."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy

from hydrarig.sft.encoding import EncodedSplit, Sample, collate
from hydrarig.sft.settings import SftSettings

WARMUP_SHARE = 0.1


def answer_logits(model: Any, samples: Sequence[Sample]) -> tuple[Tensor, Tensor]:
    """Logits [N, V] and true ids [N] of the samples' N answer tokens, in order."""
    inputs, answer = collate(samples, model.device)
    # A position predicts the next token; the vocabulary is projected nowhere else.
    logits = model(**inputs, logits_to_keep=answer.roll(-1, dims=1), use_cache=False).logits
    return logits.float(), inputs["input_ids"][answer]


def sample_index(position: int, count: int, seed: int) -> int:
    """The sample at `position` of an endless stream that is shuffled afresh each epoch."""
    epoch, offset = divmod(position, count)
    return int(_epoch_order(epoch, count, seed)[offset])


@lru_cache(maxsize=1)
def _epoch_order(epoch: int, count: int, seed: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch]).permutation(count)


def rate_share(step: int, steps: int) -> float:
    """The share of the peak learning rate: a linear rise, then half a cosine."""
    warmup = math.ceil(WARMUP_SHARE * steps)
    if step < warmup:
        return (step + 1) / warmup
    return (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2


class Trainer:
    """Samples and learning rate follow from the step number; only LoRA and AdamW hold state."""

    def __init__(self, model: Any, samples: EncodedSplit, settings: SftSettings, seed: int) -> None:
        self._model = model
        self._samples = samples
        self._settings = settings
        self._seed = seed
        self._weights = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self._optimizer = torch.optim.AdamW(self._weights.values(), weight_decay=0.0, fused=True)

    def step(self, step: int) -> float:
        """Take optimiser step number `step`; returns its mean loss per answer token."""
        settings = self._settings
        size = settings.batch_size * settings.accumulate
        samples = [
            self._samples[sample_index(position, len(self._samples), self._seed)]
            for position in range(step * size, (step + 1) * size)
        ]
        tokens = sum(int(sample.answer.sum()) for sample in samples)
        self._optimizer.zero_grad()
        total = 0.0
        for start in range(0, size, settings.batch_size):
            logits, ids = answer_logits(self._model, samples[start : start + settings.batch_size])
            loss = cross_entropy(logits, ids, reduction="sum") / tokens
            loss.backward()
            total += loss.item()
        if not torch.nn.utils.clip_grad_norm_(self._weights.values(), 1.0).isfinite():
            raise FloatingPointError(f"training diverged at step {step}: lower sft.learning_rate")
        rate = settings.learning_rate * rate_share(step, settings.steps)
        self._optimizer.param_groups[0]["lr"] = rate
        self._optimizer.step()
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
