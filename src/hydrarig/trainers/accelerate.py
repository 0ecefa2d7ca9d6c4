"""accelerate inside a stage. Its loop is the user's own, so `ctx.steps` resumes it."""

from typing import Any

from accelerate.tracking import GeneralTracker

from hydrarig import Context


def attach(ctx: Context, accelerator: Any) -> None:
    """Have `accelerator.log` reach `ctx.log`."""
    accelerator.trackers.append(_Tracker(ctx))


class _Tracker(GeneralTracker):
    name, requires_logging_directory, tracker = "hydrarig", False, None

    def __init__(self, ctx: Context) -> None:
        super().__init__()
        self._ctx = ctx

    def log(self, values: dict[str, Any], step: int | None = None, **_: Any) -> None:
        self._ctx.log(**values | ({} if step is None else {"step": step}))
