"""Fine-tuning beside a plain transformers and PEFT loop, on one thread, in CPU time.

    python -m benchmarks.sft

Both sides get the same weights, adapter, processor options, batches and optimiser. The job has the
default one's shape on two train and two validation rows: score, train four epochs, score again.
"""

import copy
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch

from hydrarig.envs.tabletop.reach import Reach
from hydrarig.packs.program.dataset import ProgramDataset
from hydrarig.packs.program.writer import ProgramWriter
from hydrarig.sft import model as models
from hydrarig.sft.encoding import EncodedSplit, Encoder, chat
from hydrarig.sft.example import ExampleSettings, scene_samples
from hydrarig.sft.settings import SftSettings
from hydrarig.sft.training import Scorer, Trainer
from hydrarig.training.order import EpochOrder
from hydrarig.training.schedules import cosine

EXAMPLE = ExampleSettings(train=1, validation=1, test=0, seed=1)
SETTINGS = SftSettings(steps=4, batch_size=2)


class Plain:
    """Pixels and labels into the model's forward pass, and `generate` for exact match."""

    def __init__(self, model: Any, processor: Any, train: ProgramDataset) -> None:
        self.model, self.processor, self.train = model, processor, train
        self.weights = [weight for weight in model.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.AdamW(self.weights, weight_decay=0.0, fused=True)

    def encode(self, chats: list[Any], side: str, prompt: bool = False) -> Any:
        return self.processor.apply_chat_template(
            chats,
            add_generation_prompt=prompt,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            processor_kwargs={"padding": True, "padding_side": side},
        )

    def loss(self, chats: list[Any]) -> torch.Tensor:
        inputs = self.encode(chats, "right")
        labels = torch.full_like(inputs["input_ids"], -100)
        for row, turns in enumerate(chats):
            answer = self.processor.tokenizer.encode(
                " " + turns[1]["content"][0]["text"], add_special_tokens=False
            )
            end = int(inputs["attention_mask"][row].sum()) - 1  # before the closing newline
            span = slice(end - len(answer) - 1, end)
            labels[row, span] = inputs["input_ids"][row, span]
        return self.model(**inputs, labels=labels, use_cache=False).loss

    def step(self, step: int) -> float:
        positions = range(step * SETTINGS.batch_size, (step + 1) * SETTINGS.batch_size)
        order = EpochOrder(len(self.train), 0)
        loss = self.loss([chat(self.train[order[p]]) for p in positions])
        self.optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.weights, 1.0)
        self.optimizer.param_groups[0]["lr"] = SETTINGS.learning_rate * cosine(step, SETTINGS.steps)
        self.optimizer.step()
        return loss.item()

    @torch.no_grad()
    def score(self) -> tuple[float, float]:
        validation = self.train.with_split("validation")
        chats = [chat(validation[index]) for index in range(len(validation))]
        prompts = self.encode([turns[:1] for turns in chats], "left", prompt=True)
        targets = [row["target"] for row in validation.rows]
        longest = max(len(self.processor.tokenizer.encode(target)) for target in targets) + 1
        ids = self.model.generate(**prompts, max_new_tokens=longest, use_cache=True)
        new = ids[:, prompts["input_ids"].shape[1] :]
        texts = self.processor.batch_decode(new, skip_special_tokens=True)
        hits = [text.strip() == target for text, target in zip(texts, targets)]
        return self.loss(chats).item(), sum(hits) / len(hits)


def compare(folder: str) -> None:
    writer, env = ProgramWriter(folder), Reach()
    for scene in range(len(EXAMPLE.splits)):
        for sample in scene_samples(env, scene, EXAMPLE):
            writer.add(sample)
    writer.seal()
    train = ProgramDataset(folder, "train")
    weights = models.download(SETTINGS.model, SETTINGS.revision)
    options = models.processor_options(weights, {})
    processor = models.load_processor(weights, options)
    base = models.load_base(weights, SETTINGS.dtype, "cpu")
    encoder = Encoder(base, processor)
    model = models.add_adapter(base, SETTINGS)
    plain = Plain(copy.deepcopy(model), processor, train)
    trainer = Trainer(model, EncodedSplit(train, encoder), SETTINGS, seed=0)
    validation = EncodedSplit(train.with_split("validation"), encoder)

    def score() -> tuple[float, float]:
        scorer = Scorer(model, validation, SETTINGS.batch_size)
        scorer.step(0)
        return scorer.loss, scorer.exact_match

    totals = [0.0, 0.0]

    def race(name: str, *sides: Callable[..., Any], arguments: tuple[int, ...] = ()) -> None:
        seconds, results = [], []
        for index, side in enumerate(sides):
            start = time.process_time()
            results.append(side(*arguments))
            seconds.append(time.process_time() - start)
            totals[index] += seconds[-1]
        print(f"{name:13} {seconds[0]:6.2f} s, plain {seconds[1]:6.2f} s; results {results}")

    race("score before", score, plain.score)
    for step in range(SETTINGS.steps):
        race(f"step {step}", trainer.step, plain.step, arguments=(step,))
    race("score after", score, plain.score)
    print(
        f"{'total':13} {totals[0]:6.2f} s, plain {totals[1]:6.2f} s: {totals[1] / totals[0]:.2f}x"
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        compare(scratch)
