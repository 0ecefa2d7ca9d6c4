from pathlib import Path

import torch
from fate import network, rows, strike, summary
from transformers import Trainer, TrainerCallback, TrainingArguments

from hydrarig.trainers.transformers import attach


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = network()

    def forward(self, x, labels):
        guess = self.net(x)
        return {"loss": (guess - labels).square().mean(), "logits": guess}


class Strikes(TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        strike(state.global_step)
        self.step = state.global_step


def run(ctx):
    data, model, strikes = rows(), Model(), Strikes()
    arguments = TrainingArguments(
        ctx.out / "trainer",
        per_device_train_batch_size=4,
        num_train_epochs=5,
        learning_rate=0.05,
        logging_steps=2,
        eval_strategy="epoch",
        save_strategy="epoch",
        save_total_limit=1,
        metric_for_best_model="distance",
        greater_is_better=False,
        report_to="none",
        use_cpu=True,
    )
    trainer = Trainer(
        model,
        arguments,
        train_dataset=data,
        eval_dataset=data,
        callbacks=[strikes],
        compute_metrics=lambda _: {"distance": abs(strikes.step - 7)},
    )
    attach(ctx, trainer)
    trainer.train()
    best = Path(trainer.state.best_model_checkpoint)
    return {
        "weights": summary(model.state_dict()),
        "best": f"{best.name} {sum((best / 'model.safetensors').read_bytes())}",
    }
