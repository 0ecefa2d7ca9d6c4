"""Runs one stage to its published result, in a process that does nothing else."""

import atexit
import gc
import logging
import math
import os
import platform
import shutil
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from hydrarig.engine.disk import Json, remove_tree, seal
from hydrarig.engine.environment import forget_checked, reveal
from hydrarig.engine.errors import Restart, Stopped, UserError, missing_extra, summarise
from hydrarig.engine.execution.context import Context, plain
from hydrarig.engine.execution.descendants import adopt_orphans, end_children
from hydrarig.engine.execution.frozen import FrozenCode
from hydrarig.engine.execution.handover import Inputs, prepare_outputs
from hydrarig.engine.execution.observe.observer import Observer
from hydrarig.engine.execution.observe.work import WorkRecord
from hydrarig.engine.execution.output import flush_output, send_output_to
from hydrarig.engine.execution.resume.generators import seed_globals
from hydrarig.engine.execution.reuse import acceptance_of, offer, settings_of
from hydrarig.engine.execution.stopping import on_stop, witness_signals
from hydrarig.engine.keys.code import Code, CodeIndex
from hydrarig.engine.masking import mask, masks
from hydrarig.engine.params.build import arguments_for, build, locate, seed_of
from hydrarig.engine.plan.node import Node
from hydrarig.engine.store.attempt import Attempt
from hydrarig.engine.store.contents import LOG, METRICS, PROVENANCE, describe
from hydrarig.engine.store.results import Store


@dataclass(frozen=True, kw_only=True)
class Job:
    store: Store
    node: Node
    device: str
    threads: int
    checkpoint_seconds: float
    tensorboard: bool
    debug: bool
    git: Json | None


class Refusal(NamedTuple):
    number: int  # of the check
    field: str | None
    problem: str


def run_stage(job: Job, send: Callable[..., None]) -> str:
    """Return `ran` or `resumed`, or `cached` if another process published first.

    `send` takes news for the launcher, as keywords.
    """
    store, work = job.store, job.store.work(job.node.ref)
    try:
        node = job.node.revealed()
    except UserError:
        send_output_to(work / LOG)
        raise
    own_masks = dict(masks)  # the record must not depend on what else the launch has read
    forget_checked()
    send_output_to(work / LOG, keep_terminal=job.debug)
    _prepare_for_people(job.debug)
    inputs = Inputs(store, node)
    begun = {"device": job.device, "threads": job.threads, "forced": bool(node.force)}
    attempt = Attempt.begin(work, begun | {"settings": settings_of(job.node, inputs.digests)})
    adopt_orphans()
    started = time.time()
    follow = _event_writer(job, attempt.out) if job.tensorboard else lambda: None
    code = store.thaw(node.source)
    index = CodeIndex(store.cache, code.sources)
    observer = Observer(store, index, attempt.folder / "journal", node.untracked)
    observer.accepts_code = bool(accepted := acceptance_of(work))
    work_record = WorkRecord(attempt, observer)
    work_record.check()
    frozen = FrozenCode(code, index, observer)
    frozen.install()
    observer.install(code, node.params, inputs.declared, work_record.hear_of)

    def on_flush(latest: Json) -> None:
        follow()
        work_record.keep()
        numbers = [item for item in latest.items() if type(item[1]) in (int, float)]
        if shown := {name[:40]: value for name, value in numbers[:6] if name != "step"}:
            send(values=shown)

    context = Context(
        attempt.out,
        inputs.paths | {alias: inputs.paths[stage] for alias, stage in node.aliases.items()},
        key=node.key,
        work=attempt.work,
        device=job.device,
        threads=job.threads,
        resources=node.resources,
        checkpoints=attempt.checkpoints,
        checkpoint_seconds=job.checkpoint_seconds,
        loads=observer,
        on_progress=lambda *progress: send(progress=progress),
        on_flush=on_flush,
        on_notice=lambda message: send(notice=summarise(UserError(message))),
        signals_received=witness_signals(),
    )
    on_stop(context.request_stop)
    try:
        try:
            metrics = _call(node, context)
            context.require_undisturbed()
        except BaseException as error:
            if not isinstance(error, Restart):
                context.require_undisturbed()  # the signal may be why it failed
            raise
        finally:
            on_stop(lambda _: None)  # what remains is short, and stopping now would lose the result
            atexit._run_exitfuncs()
            end_children(gently=True)
            if attempt.is_current():
                context.close()
            unforeseen = observer.finish()
        loaded = frozen.complete(unforeseen, [*inputs.paths.values()])
        inputs.hand_back(observer)
    except BaseException as error:
        if inputs.changed_files(observer):  # what it saved may hold a mix of both versions
            attempt.forget()
        elif isinstance(error, Restart):
            remove_tree(attempt.checkpoints)
        attempt.leave()
        raise

    gc.collect()  # closes files that the stage left open
    prepare_outputs(attempt.out, store, node)
    if is_more := loaded.sources.keys() != code.sources.keys():
        store.freeze(loaded)
    record = {
        **job.node.record(),
        "modules": code.reach.get("modules", code.modules),
        "libraries": code.reach.get("libraries", {}),
        "source": loaded.snapshot_digest if is_more else node.source,
        "unforeseen": unforeseen,
        "reads_records": observer.reads_records,
        **({"accepted": accepted} if accepted else {}),
        "inputs": inputs.digests,
        **describe(attempt.out),
        "notices": inputs.notices,
        "metrics": mask(metrics, own_masks),
        "git": job.git,
        "host": platform.node(),
        "python": platform.python_version(),
        "device": job.device,
        "threads": job.threads,
        "started": started,
        "seconds": context.elapsed,
        "cpu_seconds": time.process_time(),
        "checkpointing_seconds": context.checkpointing_seconds,
        "resumed_at": context.resumed_at,
        "notes": mask(context.notes),
    }
    (attempt.out / PROVENANCE).write_text(seal(record))
    flush_output()
    shutil.copyfile(work / LOG, attempt.out / LOG)
    if not attempt.is_current():
        raise Stopped
    if (
        store.result(node.ref).exists()
        and node.force
        and not node.is_met_by(store.readable(node.ref))
    ):
        store.set_aside(node.ref)  # only now, so that a failure would have cost nothing
    won = store.publish(node.ref, attempt.out)
    if won and not observer.reads_records:
        offer(store, job.node)
    store.discard(work)
    return "cached" if not won else "resumed" if context.resumed_at else "ran"


def preflight(store: Store, sources: list[str], checks: list[Json]) -> Refusal | None:
    """Import each check's `_target_`, and build it if it has `arguments`. Says which one fails."""
    send_output_to(Path(os.devnull))
    checks = reveal(checks, lenient=True)
    forget_checked()
    codes = [store.thaw(digest) for digest in sources]
    merged = {name: source for code in codes for name, source in code.sources.items()}
    index = CodeIndex(store.cache, merged)
    unheard = Observer(store, index, Path(os.devnull), ())
    FrozenCode(Code({}, {}, merged, frozenset()), index, unheard).install()
    for number, check in enumerate(checks):
        try:
            locate(check["_target_"])
        except Exception as error:
            if command := missing_extra(error):
                return Refusal(number, None, command)
            continue  # the stage will fail on its own, with the traceback in its log
        try:
            if "arguments" in check:
                build({"_target_": check["_target_"], **check["arguments"]})
        except (ValueError, TypeError, UserError) as error:
            # The convention for a settings class is to start its message with the field's name.
            field, _, rest = (message := summarise(error)).partition(" ")
            if field.partition(".")[0] in check["arguments"]:
                return Refusal(number, field, rest)
            return Refusal(number, None, f"is wrong: {message}")
    return None


def _prepare_for_people(debug: bool) -> None:
    """Python's `logging` reaches the log, unless the stage sets up handlers of its own."""
    logging.lastResort = handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("[%(asctime)s][%(name)s][%(levelname)s] %(message)s"))
    logging.root.setLevel(logging.INFO)

    def refuse(*_: Any, **__: Any) -> None:
        raise UserError("breakpoint() needs the terminal: add rig.debug=true")

    if not debug and os.environ.get("PYTHONBREAKPOINT") is None:
        sys.breakpointhook = refuse


def _event_writer(job: Job, out: Path) -> Callable[[], None]:
    from hydrarig.engine.metrics.events import EventFile  # needs an extra

    folder = job.store.tensorboard(job.node.ref)
    return EventFile(out / METRICS, folder).follow


def _call(node: Node, context: Context) -> Json:
    seed_globals(seed := seed_of(node.params))
    function = locate(node.target)
    seed_globals(seed)  # importing may have brought in torch
    returned = function(context, **arguments_for(function, node.params))
    if not isinstance(returned, Mapping | None):
        kind = type(returned).__name__
        raise TypeError(f"{node.target} must return a dict of metrics or None, not a {kind}")
    return _metrics(returned or {})


def _metrics(returned: Mapping[str, Any], prefix: str = "") -> Json:
    metrics: Json = {}
    for name, value in returned.items():
        if isinstance(value, Mapping):
            metrics |= _metrics(value, f"{prefix}{name}/")
            continue
        if hasattr(value, "tolist") and math.prod(value.shape) == 1:
            value = plain(value.reshape(()))
        if not isinstance(value, int | float | str | None):
            raise TypeError(
                f"the metric {prefix}{name} must be a number, not a {type(value).__name__}"
            )
        metrics[f"{prefix}{name}"] = value
    return metrics
