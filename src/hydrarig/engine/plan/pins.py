"""Where a result that `use` takes was made with other settings than a point has."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from hydrarig.engine.disk import Json, canonical
from hydrarig.engine.environment import reveal, without_secrets
from hydrarig.engine.errors import SettingError
from hydrarig.engine.plan.planner import Planner, needed_inputs, require_resolved
from hydrarig.engine.store.results import split_ref
from hydrarig.engine.store.runs import flatten_settings

Difference = tuple[tuple[str, ...], str]  # a place in the config, and what the result had there


class Pins:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._record: Callable[[str], Json | None] = cache(planner.store.readable)

    def differences(self, config: Json, ref: str) -> Iterator[Difference]:
        """Of a stored result and of all that it was made from. Code may differ."""
        queue = [ref]
        for current in queue:
            name = split_ref(current)[0]
            declaration, record = config["stages"].get(name), self._record(current)
            if not (record and isinstance(declaration, dict)):
                continue
            yield from self._own(("stages", name), declaration, record)
            needs = reveal(declaration.get("needs") or [], lenient=True)
            wanted: set[str] = set()
            with suppress(SettingError):  # a point need not declare what it does not compute
                wanted.update(needed_inputs(name, list(needs), config["stages"]).values())
            if wanted != record["needs"].keys():
                yield ("stages", name, "needs"), _contrast(sorted(record["needs"]), sorted(wanted))
            for need, key in record["needs"].items():
                pin = reveal((config.get("use") or {}).get(need), lenient=True)
                if pin is not None and not key.startswith(str(pin)):
                    yield ("use", need), f"={key[:8]}, not {pin}"
                elif need in wanted and f"{need}/{key}" not in queue:
                    queue.append(f"{need}/{key}")

    def _own(self, place: tuple[str, ...], declaration: Json, record: Json) -> Iterator[Difference]:
        old, new = (
            _settings(record["target"], record),
            _settings(declaration.get("_target_"), declaration),
        )
        for key in old | new:
            with suppress(SettingError):  # a point need not set what it does not compute
                pair = old.get(key), require_resolved(new.get(key))
                if len({without_secrets(canonical(value)) for value in pair}) > 1:
                    yield (*place, *key.split(".")), _contrast(*pair)
        files = declaration.get("files") or {}
        for label in record["files"] | files if isinstance(files, dict) else ():
            with suppress(SettingError):  # nor have its files at hand
                where, path = (*place, "files", label), files.get(label)
                now = None if path is None else self._planner.file(where, path)["digest"]
                if now != record["files"].get(label, {}).get("digest"):
                    yield where, " holding other data"


def _settings(target: Any, stage: Json) -> Json:
    params = stage.get("params")
    flat = flatten_settings(params if isinstance(params, dict) else {}, "params.")
    return {"_target_": target, **dict(flat)}


def _contrast(then: Any, now: Any) -> str:
    return f"={canonical(then)}, not {canonical(now)}"
