"""The graph of stages that a set of configs asks for, and each stage's key."""

import json
import re
import time
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from hydrarig.engine.disk import Json, canonical, digest_of, token
from hydrarig.engine.environment import absolute, real_path, reveal, without_secrets
from hydrarig.engine.errors import SettingError, UserError, allowed
from hydrarig.engine.keys.code import Code, CodeIndex, read_source
from hydrarig.engine.keys.dependencies import Probe
from hydrarig.engine.keys.digests import content_digest
from hydrarig.engine.params import build
from hydrarig.engine.params.typecheck import SettingsCheck, TypeChecker, targets_in
from hydrarig.engine.plan.node import Node, typed_keys_in
from hydrarig.engine.store.results import Store

_STAGE_NAME = re.compile(r"\w[\w-]*")
_STAGE_FIELDS = {
    "_target_": str,
    "needs": list,
    "files": dict,
    "params": dict,
    "resources": dict,
    "untracked": list,
}
_COUNTS = ("cpus", "gpus", "cache_megabytes")
_KIND_NAMES = {str: "a dotted name", list: "a list", dict: "a mapping"}


@dataclass(frozen=True)
class Unresolved:
    """Stands for a value that could not be resolved. It is an error only if a stage needs it."""

    error: SettingError


class Planner:
    """Turns resolved configs into nodes. Points share the nodes that they have in common."""

    def __init__(
        self,
        store: Store,
        *,
        read_only: bool = False,
        force: Collection[str] = (),
        accept: Collection[str] = (),
    ) -> None:
        """`force` and `accept` name stages, or all of them by `*`."""
        self.store = store
        self.index = CodeIndex(store.cache)
        self.nodes: dict[str, Node] = {}  # by ref, parents first
        self.code: dict[str, Code] = {}  # by `Node.source`
        self._checks: list[tuple[Node, SettingsCheck]] = []
        self._remember = not read_only or store.root.is_dir()
        self.probe = Probe(self.index, store.cache, remember=self._remember)
        self._checker = TypeChecker(self.index)
        self._named = {"force": force, "accept": accept}
        self._force_mark = token()
        self._versions: dict[tuple[tuple[str, ...], str], str] = {}
        self._by_recipe: dict[str, Node] = {}
        self._files: dict[str, Json] = {}

    def take_checks(self, but: Collection[str] = ()) -> list[tuple[Node, SettingsCheck]]:
        """The checks that planning has left for a worker to make, but for those of some refs."""
        taken = [pair for pair in self._checks if pair[0].ref not in but]
        self._checks = [pair for pair in self._checks if pair[0].ref in but]
        return taken

    def save_caches(self) -> None:
        if self._remember:
            self.index.save()

    def plan(self, config: Json) -> list[str]:
        """The refs that reaching `config["target"]` takes. Raises SettingError."""
        stages, target = config.get("stages") or {}, _real(("target",), config.get("target"))
        usable = [name for name, declaration in stages.items() if declaration is not None]
        if not isinstance(target, str) or stages.get(target) is None:
            state = (
                "switched off" if isinstance(target, str) and target in stages else "not a stage"
            )
            raise SettingError(("target",), f"is {target}, {state}. {allowed(str(target), usable)}")
        pins = {name: key for name, key in (config.get("use") or {}).items() if key is not None}
        for name in pins.keys() - usable:
            raise SettingError(("use", name), f"names no stage. {allowed(name, usable)}")
        self._require_named(usable)
        reached: dict[str, Node] = {}
        trail: dict[str, Json] = {}  # the stages that wait for the last, with their declarations
        pending = [target]
        while pending:
            if (name := pending[-1]) in reached:
                pending.pop()
            elif name in pins:
                reached[name] = self._pinned(name, str(_real(("use", name), pins[name])))
            elif name in trail:  # and all that it needs has been reached since
                declaration = trail.pop(name)
                keys = {need: reached[need].key for need in declaration["needs"]}
                reached[name] = self._node(name, declaration, keys)
            else:
                trail[name] = declaration = _declaration(name, stages[name])
                inputs = needed_inputs(name, declaration.get("needs", []), stages)
                declaration["needs"] = [*dict.fromkeys(inputs.values())]
                declaration["aliases"] = {k: stage for k, stage in inputs.items() if k != stage}
                for need in filter(trail.__contains__, declaration["needs"]):
                    circle = " -> ".join([*list(trail)[list(trail).index(need) :], need])
                    raise SettingError(("stages", name, "needs"), f"makes a circle: {circle}")
                pending += reversed(declaration["needs"])
        return [node.ref for node in reached.values()]

    def plan_alone(self, name: str, written: Json, code: Code, unkeyed: Json) -> Node:
        """A stage that needs no other, and whose parameters only its own code can check."""
        self._require_named([name])
        return self._node(name, _declaration(name, written), {}, code, unkeyed)

    def _require_named(self, usable: list[str]) -> None:
        for option, names in self._named.items():
            for name in {*names} - {*usable, "*"}:
                raise SettingError(
                    ("rig", option), f"has {name}, not a stage. {allowed(name, usable)}"
                )

    def _pinned(self, name: str, prefix: str) -> Node:
        refs = self.store.find(prefix, name) if prefix else []
        record = self.store.readable(refs[0]) if len(refs) == 1 else None
        if record is None:
            problem = "several stored results" if len(refs) > 1 else "no sound stored result"
            raise SettingError(("use", name), f"is {prefix}, which matches {problem} of {name}")
        return self.nodes.setdefault(refs[0], Node.from_record(record, pinned=True, force=None))

    def _node(
        self,
        name: str,
        declaration: Json,
        needs: dict[str, str],
        code: Code | None = None,
        unkeyed: Json | None = None,
    ) -> Node:
        target, params = declaration["_target_"], declaration.get("params", {})
        files = {
            label: self.file(("stages", name, "files", label), path)
            for label, path in declaration.get("files", {}).items()
            if (path.get("path", "") if isinstance(path, dict) else path) is not None
        }
        aliases = declaration.get("aliases", {})
        for label in files.keys() & {*needs, *aliases}:
            raise SettingError(("stages", name, "files", label), "has the name of a needed stage")
        contents = {
            label: [file["digest"], *file.get("empty", ())] for label, file in files.items()
        }
        untracked = declaration.get("untracked", [])
        text = json.dumps([name, target, params, needs, aliases, contents, untracked])
        text += repr(typed_keys := list(typed_keys_in(params)))
        if text not in self._by_recipe:
            function = reveal(target, lenient=True)
            targets = [function, *targets_in(reveal(params, lenient=True))]
            code = code or self.index.closure(targets, untracked)
            if not code.reach["takes_any_keyword"]:  # then it cannot tell their order
                params = dict(sorted(params.items(), key=str))
            written = json.dumps(params)
            keyed = [without_secrets(written), sorted(typed_keys, key=str), contents, aliases]
            recipe = digest_of([target, *keyed, code.fingerprint, self._builder])
            (*via, key), stored = self._step_past_stale(name, digest_of([recipe, needs]), untracked)
            node = Node(
                name=name,
                key=key,
                target=target,
                params=json.loads(written),
                needs=needs,
                aliases=aliases,
                files=files,
                source=code.snapshot_digest,
                resources=declaration["resources"],
                typed_keys=typed_keys,
                untracked=untracked,
                unkeyed=unkeyed or {},
                recipe=recipe,
                via=via,
                force=self._force_mark if {name, "*"} & {*self._named["force"]} else None,
                accept=bool({name, "*"} & {*self._named["accept"]}),
                is_new=not stored,
            )
            if not (stored or unkeyed):
                place = ("stages", name, "params")
                real = {key: _real((*place, key), value) for key, value in params.items()}
                checks = self._checker.check_stage(name, function, real)
                self._checks += [(node, check) for check in checks]
            self.code[node.source] = code
            if node.ref in self.nodes and self.nodes[node.ref].pinned:
                del self.nodes[node.ref]
            self._by_recipe[text] = self.nodes.setdefault(node.ref, node)
        return self._by_recipe[text]

    @cached_property
    def _builder(self) -> str:
        """The engine's own code stays out of keys, but for what turns parameters into objects."""
        return self.index.summary(read_source(Path(build.__file__))).digest

    def _step_past_stale(self, name: str, key: str, untracked: list[str]) -> tuple[list[str], bool]:
        """The keys of results whose undeclared inputs have changed, then the key to use."""
        keys = [key]
        while record := self.store.readable(f"{name}/{keys[-1]}"):
            changed = self.probe.changed(record["unforeseen"], untracked)
            # Nothing was recorded of what it left untracked.
            unknown = sorted({*record.get("untracked", ())} - {*untracked})
            if not (changed or unknown):
                return keys, True
            keys.append(digest_of([keys[-1], changed, unknown]))
        return keys, False

    def file(self, place: tuple[str, ...], written: Any) -> Json:
        """An entry of `Node.files`. Raises SettingError."""
        version = None
        if isinstance(written, dict):
            for key in written.keys() - {"path", "version"}:
                raise SettingError(
                    (*place, key), f"is unknown. {allowed(key, ('path', 'version'))}"
                )
            written, version = written.get("path"), written.get("version")
        if not isinstance(real := _real(place, written), str) or not real:
            raise SettingError(place, f"must be a path, got {canonical(written)}")
        if version is not None:
            if (other := self._versions.setdefault((place, str(version)), written)) != written:
                problem = f"is {version} for both {other} and {written}, which would share results"
                raise SettingError((*place, "version"), problem)
            _existing(place, written)
            digest = digest_of({"version": str(version)})
            return {"path": absolute(written), "digest": digest, "version": version}
        if written not in self._files:
            path, began = _existing(place, written), time.time_ns()
            if self.store.root.resolve().is_relative_to(path.resolve()):
                raise SettingError(place, f"is {written}, which holds the store; move one of them")
            empty: list[str] = []
            try:
                digest = content_digest(
                    path, self.store.cache, remember=self._remember, empty=empty
                )
            except OSError as error:
                raise SettingError(place, f"cannot be read: {error}") from error
            entry = {"path": absolute(written), "digest": digest, "digested": began}
            self._files[written] = entry | ({"empty": sorted(empty)} if empty else {})
        return self._files[written]


def _existing(place: tuple[str, ...], written: str) -> Path:
    path = real_path(written).absolute()
    if not (path.is_file() or path.is_dir()):
        raise SettingError(place, f"must be an existing file or folder, got {written}")
    return path


def needed_inputs(name: str, needs: list[Any], stages: Json) -> dict[str, str]:
    """Stages by their name in `ctx.inputs`, less those that are switched off."""
    place, inputs = ("stages", name, "needs"), dict[str, str]()
    for need in needs:
        for label, entry in need.items() if isinstance(need, dict) else [(need, {"stage": need})]:
            if not isinstance(entry, dict) or entry.keys() != {"stage"}:
                form = "a stage's name, or NAME: {stage: STAGE}"
                raise SettingError(place, f"has {canonical(need)}, but takes {form}")
            if (stage := entry["stage"]) is None:
                continue
            if not isinstance(stage, str) or stage not in stages:
                usable = (name for name, declared in stages.items() if declared is not None)
                raise SettingError(
                    place, f"has {stage}, not a stage. {allowed(str(stage), usable)}"
                )
            if stages[stage] is not None and inputs.setdefault(str(label), stage) != stage:
                raise SettingError(place, f"calls both {inputs[str(label)]} and {stage} {label}")
    return inputs


def require_resolved(value: Any) -> Any:
    if isinstance(value, Unresolved):
        raise value.error
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            if not isinstance(item, str | int | float):
                require_resolved(item)
    return value


def _real(place: tuple[str, ...], value: Any) -> Any:
    require_resolved(value)
    try:
        return reveal(value)
    except UserError as error:
        raise SettingError(place, f"cannot be read: {error}") from None


def _declaration(name: str, written: Any) -> Json:
    place = ("stages", name)
    if not _STAGE_NAME.fullmatch(name):
        raise SettingError(place, "must be named with letters, digits, _ and - only")
    if not isinstance(require_resolved(written), dict) or written.get("_target_") is None:
        raise SettingError(place, "must be a mapping with a _target_, or null")
    declaration = {label: value for label, value in written.items() if value is not None}
    if "needs" in declaration:
        declaration["needs"] = _real((*place, "needs"), declaration["needs"])
    for label, value in declaration.items():
        if label not in _STAGE_FIELDS:
            raise SettingError((*place, label), f"is unknown. {allowed(label, _STAGE_FIELDS)}")
        if not isinstance(value, _STAGE_FIELDS[label]):
            kind = _KIND_NAMES[_STAGE_FIELDS[label]]
            raise SettingError((*place, label), f"must be {kind}, got {canonical(value)}")
    if not all(isinstance(entry, str) and entry for entry in declaration.get("untracked", ())):
        raise SettingError(
            (*place, "untracked"), "must list paths, modules, libraries or variables"
        )
    # The scheduler counts with these, and a result records its threads in any case.
    declaration["resources"] = resources = {
        label: _real((*place, "resources", label), value) if label in _COUNTS else value
        for label, value in declaration.get("resources", {}).items()
    }
    cpus = resources.get("cpus")
    if cpus is not None and (type(cpus) is not int or cpus < 1):
        raise SettingError((*place, "resources", "cpus"), f"must be at least 1, got {cpus}")
    if type(cache := resources.get("cache_megabytes", 0)) is not int or cache < 0:
        problem = f"must be a whole number, at least 0, got {cache}"
        raise SettingError((*place, "resources", "cache_megabytes"), problem)
    return declaration
