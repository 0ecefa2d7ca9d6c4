"""The Hugging Face Trainer inside a stage. After `attach(ctx, trainer)`, call `trainer.train`."""

import time
from functools import partial
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from hydrarig import Context
from hydrarig.engine.disk import remove_tree

_WAIT_SECONDS = 15.0


def attach(ctx: Context, trainer: Any) -> None:
    """Have the trainer continue from `ctx.work`, checkpoint on a stop signal, and log to `ctx`."""
    trainer.add_callback(_Callback(ctx, trainer.args))
    # It writes its state last, so a checkpoint that has one is whole.
    states = [path for path in ctx.work.glob("checkpoint-*/trainer_state.json") if _is_whole(path)]
    if states:
        last = max(states, key=lambda path: int(path.parent.name.partition("-")[2])).parent
        trainer.train = partial(trainer.train, resume_from_checkpoint=str(last))


def _is_whole(state: Path) -> bool:
    return state.read_bytes().rstrip().endswith(b"\n}")


class _Callback(TrainerCallback):
    def __init__(self, ctx: Context, args: Any) -> None:
        self._ctx, self._output_dir = ctx, args.output_dir
        self._saved_at = self._stepped_at = time.monotonic()
        self._is_extra = False
        self._extras: list[Path] = []

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        args.output_dir, self._ctx.defers_stops = str(self._ctx.work), True
        for line in state.log_history:
            self._log(line)

    def on_log(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._log({**given["logs"], "step": state.global_step})

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        ctx = self._ctx
        ctx.progress(state.global_step, state.max_steps)
        if ctx.stopping and ctx.is_spoiled():
            ctx.require_undisturbed()
        now, every = time.monotonic(), state.logging_steps * (args.logging_strategy == "steps")
        # The loss that it logs is a mean since the last line, which its checkpoints leave out.
        left = (now - self._stepped_at) * (-state.global_step % every if every else 0)
        self._stepped_at = now
        is_due = ctx.stopping or now - self._saved_at >= ctx.checkpoint_seconds
        if is_due and not 0 < left < _WAIT_SECONDS:
            self._is_extra, control.should_save = not control.should_save, True

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._saved_at = time.monotonic()
        for extra in self._extras:  # the user's settings keep only what they asked to have saved
            if (
                str(extra) != state.best_model_checkpoint
                and extra.name != f"checkpoint-{state.global_step}"
            ):
                remove_tree(extra)
        self._extras = [self._ctx.work / f"checkpoint-{state.global_step}"] * self._is_extra
        self._is_extra = False
        self._ctx.require_undisturbed()

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        args.output_dir, self._ctx.defers_stops = self._output_dir, False
        self._ctx.require_undisturbed()

    def _log(self, line: dict[str, Any]) -> None:
        # Timings differ from one execution to the next, and a result must not.
        timings = ("runtime", "per_second", "preparation_time", "train_loss")
        self._ctx.log(**{name: v for name, v in sorted(line.items()) if not name.endswith(timings)})
