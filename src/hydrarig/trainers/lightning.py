"""Lightning inside a stage. After `attach(ctx, trainer)`, call `trainer.fit` as usual."""

import shutil
import signal
import time
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from hydrarig import Context
from hydrarig.engine.execution.placement import STOP_SIGNALS
from hydrarig.engine.execution.resume.generators import capture_globals, restore_globals

_LAST = "hydrarig.ckpt"
# Lightning continues exactly only from the end of an epoch, so that is worth a short wait.
_WAIT_SECONDS = 15.0
_LONG_EPOCH_SECONDS = 600.0


def attach(ctx: Context, trainer: Any) -> None:
    """Have the trainer continue from `ctx.work`, checkpoint on a stop signal, and log to `ctx`."""
    # Lightning comes under two names, and a trainer takes only its own package's callbacks.
    package = next(c for c in type(trainer).__mro__ if c.__name__ == "Trainer").__module__
    checkpoint = import_module(package.replace("trainer.trainer", "callbacks")).Checkpoint
    trainer.callbacks.append(type("Hydrarig", (_Hooks, checkpoint), {})(ctx, trainer))
    if (last := ctx.work / _LAST).exists():
        trainer.ckpt_path = last


class _Hooks:
    def __init__(self, ctx: Context, trainer: Any) -> None:
        self._ctx = ctx
        self._lines: list[dict[str, float]] = []
        self._handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
        self._saved_at = self._epoch_began = time.monotonic()
        # `ctx.out` begins each attempt empty, so the best weights wait in `ctx.work`.
        self._moved: dict[Path, Path] = {}
        for number, callback in enumerate(trainer.checkpoint_callbacks):
            wanted, kept = getattr(callback, "dirpath", ""), ctx.work / f"checkpoints-{number}"
            if wanted and Path(wanted).is_relative_to(ctx.out.resolve()):
                self._moved[kept] = Path(wanted)
            if wanted is None or kept in self._moved:
                callback.dirpath = str(kept.resolve())

    def state_dict(self) -> dict[str, Any]:
        generators = capture_globals()
        numpy = generators["numpy"]["state"]
        numpy["key"] = numpy["key"].tolist()  # torch refuses to load an array
        return {"lines": self._lines, "generators": generators}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self._lines:  # weights are being loaded for a test, after the fit
            return
        for line in state["lines"]:
            self._log(line)
        restore_globals(state["generators"])

    def on_train_start(self, trainer: Any, module: Any) -> None:
        for number, handler in self._handlers.items():  # Lightning's would leave without saving
            signal.signal(number, handler)
        self._ctx.defers_stops = True

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        self._epoch_began = time.monotonic()

    def on_train_batch_end(self, trainer: Any, module: Any, *arguments: Any) -> None:
        done, now = arguments[-1] + 1, time.monotonic()
        if done % trainer.accumulate_grad_batches:
            return
        if trainer.log_every_n_steps and trainer.global_step % trainer.log_every_n_steps == 0:
            self._report(trainer)
        left = (now - self._epoch_began) / done * (trainer.num_training_batches - done)
        is_overdue = now - self._saved_at > max(_LONG_EPOCH_SECONDS, self._ctx.checkpoint_seconds)
        if left > _WAIT_SECONDS and (self._ctx.stopping or is_overdue):
            self._save(trainer)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        self._report(trainer)
        if self._ctx.stopping or time.monotonic() - self._saved_at >= self._ctx.checkpoint_seconds:
            self._save(trainer)

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self._ctx.defers_stops = False
        self._ctx.require_undisturbed()

    def on_fit_end(self, trainer: Any, module: Any) -> None:
        trainer.ckpt_path = None  # or `trainer.test` would load it
        for kept, wanted in self._moved.items():
            if kept.exists():
                shutil.copytree(kept, wanted, symlinks=True, dirs_exist_ok=True)

    def _report(self, trainer: Any) -> None:
        metrics = trainer.callback_metrics.items()
        values = {
            name: float(value) for name, value in metrics if torch.as_tensor(value).numel() == 1
        }
        line = {"step": trainer.global_step, "epoch": trainer.current_epoch, **values}
        if values and line not in self._lines[-1:]:
            self._log(line)
        self._ctx.progress(trainer.global_step, int(min(trainer.estimated_stepping_batches, 2**53)))

    def _log(self, line: dict[str, float]) -> None:
        self._lines.append(line)
        self._ctx.log(**line)

    def _save(self, trainer: Any) -> None:
        if not self._ctx.is_spoiled():
            draft = self._ctx.work / f".{_LAST}"
            trainer.save_checkpoint(draft)
            draft.replace(self._ctx.work / _LAST)
            self._saved_at = time.monotonic()
        self._ctx.require_undisturbed()
