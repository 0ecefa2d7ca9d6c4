"""Gives a stage a result that is stored under another key, where that is as good as running it.

That is so when its inputs came out the same although their keys changed, and when the user accepts
a result that differs only in code or libraries.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from hydrarig.engine.disk import (
    Json,
    canonical,
    children,
    digest_of,
    read_cache,
    remove_tree,
    seal,
    token,
    write_cache,
)
from hydrarig.engine.environment import reveal, without_secrets
from hydrarig.engine.errors import UserError
from hydrarig.engine.execution.placement import Placement
from hydrarig.engine.keys.code import CodeIndex
from hydrarig.engine.keys.dependencies import MEANWHILE, Probe, is_code
from hydrarig.engine.plan.changes import changes
from hydrarig.engine.plan.node import Node
from hydrarig.engine.store.attempt import Attempt
from hydrarig.engine.store.contents import LINK, PROVENANCE, copy_result
from hydrarig.engine.store.results import Damaged, Store, content_of
from hydrarig.engine.store.runs import open_runs

ACCEPTED = "accepted.json"


class Reuse:
    """For one node, whose parents are in the store."""

    def __init__(self, store: Store, node: Node, placement: Placement) -> None:
        self._store, self._node, self._placement = store, node, placement

    def require_current(self, record: Json) -> None:
        """For a result that another launch has made since this one was planned."""
        observed = {
            name: found for name, found in record["unforeseen"].items() if found != MEANWHILE
        }
        if observed and (changed := self._probe().changed(observed, self._node.untracked)):
            kind, _, name = min(changed).partition(":")
            raise UserError(f"another launch made it with another {kind} {name}; run this again")

    def take_equivalent(self) -> Json | None:
        """Publish an equivalent result under the node's key, if there is one."""
        store, node = self._store, self._node
        if node.force or node.pinned or not (node.accept or node.needs):
            return None
        if not (parents := _parents(store, node.needs)) and node.needs:
            return None
        keys = children(_index(store, node, parents))
        for record in self._sound(keys):
            if {*record["untracked"]} <= {*node.untracked} and not self._changed(
                record["unforeseen"]
            ):
                return self._publish(record, {})
        for record in self._sound(children(store.result(node.name))) if node.accept else ():
            data = {n: found for n, found in record["unforeseen"].items() if not is_code(n)}
            if self._has_same_settings(record, parents) and not self._changed(data):
                return self._publish(record, self._acceptance(record))
        return None

    def take_interrupted(self) -> None:
        """Have an accepting node continue from an attempt that differs only in code."""
        store, node = self._store, self._node
        if not node.accept or node.force or Attempt.latest(store.work(node.ref)):
            return
        settings = settings_of(
            node, {n: content_of(r) for n, r in _parents(store, node.needs).items()}
        )
        works = (store.work(f"{node.name}/{key}") for key in store.keyed(f"work/{node.name}"))
        for work in sorted(filter(Path.is_dir, works), key=lambda work: -work.stat().st_mtime):
            attempt = Attempt.latest(work)
            if attempt and (begun := attempt.binding_placement()):
                fits = (
                    begun["settings"] == settings
                    if "settings" in begun
                    else self._had_key(work.name)
                )
                with suppress(TimeoutError), store.lease(f"{node.name}/{work.name}"):
                    if fits:
                        remove_tree(store.work(node.ref))
                        write_cache(work / ACCEPTED, {"key": work.name, "interrupted": True})
                        work.rename(store.work(node.ref))
                        return

    def _had_key(self, key: str) -> bool:
        """Release 0.1.0 kept no record of an attempt, but its key can be worked out again."""
        store, node = self._store, self._node
        now = {name: content_of(record) for name, record in _parents(store, node.needs).items()}
        for run in open_runs(store.root):
            needs = {name: run.record["stages"].get(name, "") for name in node.needs}
            if run.record["stages"].get(node.name) != key:
                continue
            if {name: content_of(record) for name, record in _parents(store, needs).items()} != now:
                continue
            recipe = {"target": node.target, "params": reveal(node.params), "needs": needs}
            recipe["files"] = {name: file["digest"] for name, file in node.files.items()}
            for source in run.record["sources"]:
                with suppress(Damaged):
                    code = store.thaw(source)
                    libraries = dict(
                        item for found in code.imports.values() for item in found.items()
                    )
                    if key == digest_of(
                        recipe | {"code": digest_of(code.modules), "libraries": libraries}
                    ):
                        return True
        return False

    def _sound(self, keys: list[str]) -> Iterator[Json]:
        """Newest first."""
        records = (self._store.readable(f"{self._node.name}/{key}") for key in keys)
        for record in sorted(filter(None, records), key=lambda record: -record["started"]):
            if record["key"] != self._node.key and not record.get("left_out", {}).get("files"):
                yield record

    def _has_same_settings(self, record: Json, parents: Mapping[str, Json]) -> bool:
        node = self._node
        digests = {name: file["digest"] for name, file in node.files.items()}
        inputs = digests | {name: content_of(parent) for name, parent in parents.items()}
        if (record["target"], record["inputs"]) != (node.target, inputs):
            return False
        if "recipe" in record:
            return settings_of(Node.from_record(record), {}) == settings_of(node, {})
        # Release 0.1.0 sorted mappings, and kept the environment's values.
        return canonical(record["params"]) == canonical(reveal(node.params, lenient=True))

    def _acceptance(self, record: Json) -> Json:
        code, probe = self._store.thaw(self._node.source), self._probe()
        now = {name: probe.current(name, self._node.untracked) for name in record["unforeseen"]}
        fields = {"modules": code.reached, "libraries": code.libraries, "unforeseen": now}
        differences = [str(change) for change in changes(record, record | fields)]
        return fields | {"accepted": {"key": record["key"], "differences": differences}}

    def _publish(self, record: Json, changed: Json) -> Json | None:
        store, node = self._store, self._node
        old = f"{node.name}/{record['key']}"
        draft = store.result(node.name) / f".{node.key}.{token()}"
        try:
            _, found = store.require(old, old)
            copy_result(store.result(old), draft, found.added, link=True)
            outputs = _relinked(draft, record["outputs"], record["needs"], node.needs)
            own = node.record() | {"source": record["source"]}
            record = record | own | changed | {"outputs": outputs, "same_as": record["key"]}
            (draft / PROVENANCE).unlink()
            (draft / PROVENANCE).write_text(seal(record))
            store.publish(node.ref, draft)
        except (UserError, OSError):  # the stage runs after all
            return None
        finally:
            remove_tree(draft)
        if not record.get("reads_records"):
            offer(store, node)
        return store.readable(node.ref)

    def _changed(self, observed: dict[str, str]) -> bool:
        return bool(observed and self._probe().changed(observed, self._node.untracked))

    def _probe(self) -> Probe:
        sources = self._store.thaw(self._node.source).sources
        index = CodeIndex(self._store.cache, sources, self._placement.path)
        return Probe(index, self._store.cache, cwd=Path(self._placement.cwd))


def offer(store: Store, node: Node) -> None:
    """Let later nodes find this result by the contents of its inputs."""
    if node.recipe and (parents := _parents(store, node.needs)):
        with suppress(OSError):
            (folder := _index(store, node, parents)).mkdir(parents=True, exist_ok=True)
            (folder / node.key).touch()


def settings_of(node: Node, inputs: Mapping[str, str]) -> str:
    """A digest of all that makes a result, but for code and libraries."""
    files = {name: file["digest"] for name, file in node.files.items()}
    params = without_secrets(repr([node.params, node.typed_keys]))
    needs = {name: inputs.get(name) for name in node.needs}
    return digest_of([node.target, params, files, needs, node.aliases])


def acceptance_of(work: Path) -> Json:
    return read_cache(work / ACCEPTED)


def _parents(store: Store, needs: Mapping[str, str]) -> dict[str, Json]:
    """Empty unless all are there."""
    found = {
        name: record for name, key in needs.items() if (record := store.readable(f"{name}/{key}"))
    }
    return found if len(found) == len(needs) else {}


def _index(store: Store, node: Node, parents: Mapping[str, Json]) -> Path:
    outcomes = {name: [content_of(record), record["metrics"]] for name, record in parents.items()}
    return store.root / "equivalents" / node.name / digest_of([node.recipe, outcomes])


def _relinked(
    folder: Path, outputs: dict[str, str], old: Mapping[str, str], new: Mapping[str, str]
) -> dict[str, str]:
    """Links into a parent's result must lead to the parent that is kept with this one."""
    outputs = dict(outputs)
    for name, description in outputs.items():
        if description.startswith(LINK):
            for need, key in old.items():
                outputs[name] = outputs[name].replace(f"{need}/{key}", f"{need}/{new[need]}")
            if outputs[name] != description:
                (folder / name).unlink()
                os.symlink(outputs[name].removeprefix(LINK), folder / name)  # noqa: PTH211
    return outputs
