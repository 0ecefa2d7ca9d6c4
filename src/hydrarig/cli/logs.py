"""Print what a run's stages have printed, and with -f what they go on to print."""

import sys
import time
from contextlib import suppress

from hydrarig.cli.arguments import run_or_result, verb_parser
from hydrarig.engine.errors import UserError, allowed
from hydrarig.engine.store.contents import LOG
from hydrarig.engine.store.results import Store, split_ref
from hydrarig.engine.store.runs import open_run

_POLL_SECONDS = 0.2
_BETWEEN_STAGES_SECONDS = 5.0


def main(arguments: list[str]) -> int:
    parser = verb_parser("logs", __doc__)
    parser.add_argument("id", help="a prefix of a run's id or a stage's key")
    parser.add_argument("stage", nargs="?", help="only this one (default: all that have printed)")
    parser.add_argument("-f", "--follow", action="store_true", help="until the run is over")
    args = parser.parse_intermixed_args(arguments)
    store = Store.existing(args.store)
    run = run_or_result(store, args.id)
    refs = {split_ref(run)[0]: run} if isinstance(run, str) else run.refs
    if args.stage and args.stage not in refs:
        raise UserError(f"there is no stage {args.stage} in it. {allowed(args.stage, refs)}")
    shown = {ref: 0 for name, ref in refs.items() if args.stage in (None, name)}
    latest, busy_at = "", time.monotonic()
    while True:
        status = "complete" if isinstance(run, str) else open_run(run.name, store.root).status
        for ref in shown:
            if text := _read(store, ref, shown[ref]):
                if len(shown) > 1 and ref != latest:
                    sys.stdout.buffer.write(f"==> {split_ref(ref)[0]} <==\n".encode())
                sys.stdout.buffer.write(text)
                shown[ref], latest = shown[ref] + len(text), ref
        sys.stdout.buffer.flush()
        # A point that waits for its turn is planned, while others run.
        if status in ("running", "submitted") or (status == "planned" and _is_busy(store)):
            busy_at = time.monotonic()
        is_idle = time.monotonic() - busy_at > _BETWEEN_STAGES_SECONDS
        if not args.follow or is_idle or status in ("complete", "failed", "missing"):
            return 0
        time.sleep(_POLL_SECONDS)


def _read(store: Store, ref: str, offset: int) -> bytes:
    for folder in (store.work(ref), store.result(ref)):
        with suppress(FileNotFoundError), (folder / LOG).open("rb") as log:
            log.seek(offset)
            return log.read()
    return b""


def _is_busy(store: Store) -> bool:
    return any(map(store.is_running, store.refs("work")))
