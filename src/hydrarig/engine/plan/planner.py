"""The graph of stages that a set of configs asks for, and each stage's key."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field, fields, replace
from typing import Any

from hydrarig.engine.disk import Json, canonical, digest_of
from hydrarig.engine.environment import absolute, real_path, reveal, without_secrets
from hydrarig.engine.errors import SettingError, UserError, allowed
from hydrarig.engine.keys.code import Code, CodeIndex
from hydrarig.engine.keys.digests import content_digest
from hydrarig.engine.params.typecheck import SettingsCheck, TypeChecker, targets_in
from hydrarig.engine.store.results import Store

_STAGE_NAME = re.compile(r"\w[\w-]*")
_STAGE_FIELDS = {"_target_": str, "needs": list, "files": dict, "params": dict, "resources": dict}
_KIND_NAMES = {str: "a dotted name", list: "a list", dict: "a mapping"}


@dataclass(frozen=True, kw_only=True)
class Node:
    """One distinct stage. It holds all that a worker needs, as plain JSON values.

    Values from the environment are stand-ins here, so a node can be stored and shown.
    """

    name: str
    key: str
    target: str
    params: Json
    needs: dict[str, str]  # keys, by stage name
    files: dict[str, dict[str, str]]  # path and digest, by name
    source: str  # names the frozen code in the store
    resources: Json = field(default_factory=dict)
    via: list[str] = field(default_factory=list)  # earlier keys whose run-time code has changed
    pinned: bool = False  # taken from the store by `use`, never computed

    @property
    def ref(self) -> str:
        return f"{self.name}/{self.key}"

    @property
    def label(self) -> str:
        return f"{self.name} {self.key[:8]}"

    @property
    def targets(self) -> list[str]:
        """The stage's function, and its components."""
        return [self.target, *targets_in(self.params)]

    @property
    def parents(self) -> list[str]:
        return [] if self.pinned else [f"{name}/{key}" for name, key in self.needs.items()]

    def revealed(self) -> "Node":
        """With the environment's values, for computing only. Raises UserError."""
        files = {
            name: file | {"path": str(real_path(file["path"]))} for name, file in self.files.items()
        }
        return replace(self, target=reveal(self.target), params=reveal(self.params), files=files)

    @classmethod
    def from_record(cls, record: Json, **changes: Any) -> "Node":
        """From a provenance record, or from `vars(node)`."""
        return cls(**{f.name: record[f.name] for f in fields(cls) if f.name in record} | changes)


@dataclass(frozen=True)
class Unresolved:
    """Stands for a value that could not be resolved. It is an error only if a stage needs it."""

    error: SettingError


class Planner:
    """Turns resolved configs into nodes. Points share the nodes that they have in common."""

    def __init__(self, store: Store, *, read_only: bool = False) -> None:
        self.store = store
        self.index = CodeIndex(store.cache)
        self.nodes: dict[str, Node] = {}  # by ref, parents first
        self.code: dict[str, Code] = {}  # by `Node.source`
        self._checks: list[tuple[Node, SettingsCheck]] = []
        self._remember = not read_only or store.root.is_dir()
        self._checker = TypeChecker(self.index)
        self._by_recipe: dict[str, Node] = {}
        self._files: dict[str, dict[str, str]] = {}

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
        if target not in usable:
            state = (
                "switched off" if isinstance(target, str) and target in stages else "not a stage"
            )
            raise SettingError(("target",), f"is {target}, {state}. {allowed(str(target), usable)}")
        pins = {name: key for name, key in (config.get("use") or {}).items() if key is not None}
        for name in pins.keys() - usable:
            raise SettingError(("use", name), f"names no stage. {allowed(name, usable)}")
        reached: dict[str, Node] = {}

        def reach(name: str, trail: tuple[str, ...]) -> Node:
            if name in trail:
                circle = " -> ".join((*trail[trail.index(name) :], name))
                raise SettingError(("stages", trail[-1], "needs"), f"makes a circle: {circle}")
            if name in pins and name not in reached:
                reached[name] = self._pinned(name, str(_real(("use", name), pins[name])))
            elif name not in reached:
                declaration = _declaration(name, stages[name])
                needs = [need for need in declaration.get("needs", []) if need is not None]
                for need in needs:
                    if not isinstance(need, str) or need not in stages:
                        problem = f"has {need}, not a stage. {allowed(str(need), usable)}"
                        raise SettingError(("stages", name, "needs"), problem)
                keys = {n: reach(n, (*trail, name)).key for n in needs if n in usable}
                reached[name] = self._node(name, declaration, keys)
            return reached[name]

        reach(target, ())
        return [node.ref for node in reached.values()]

    def _pinned(self, name: str, prefix: str) -> Node:
        refs = self.store.find(prefix, name) if prefix else []
        record = self.store.readable(refs[0]) if len(refs) == 1 else None
        if record is None:
            problem = "several stored results" if len(refs) > 1 else "no sound stored result"
            raise SettingError(("use", name), f"is {prefix}, which matches {problem} of {name}")
        return self.nodes.setdefault(refs[0], Node.from_record(record, pinned=True))

    def _node(self, name: str, declaration: Json, needs: dict[str, str]) -> Node:
        target, params = declaration["_target_"], declaration.get("params", {})
        files = {
            label: self.file(("stages", name, "files", label), path)
            for label, path in declaration.get("files", {}).items()
            if path is not None
        }
        for label in files.keys() & needs.keys():
            raise SettingError(("stages", name, "files", label), "has the name of a needed stage")
        digests = {label: file["digest"] for label, file in files.items()}
        recipe = {"target": target, "params": params, "needs": needs, "files": digests}
        text = canonical([name, recipe])
        if text not in self._by_recipe:
            # Stages get their parameters as the key saw them: mappings sorted, names as text.
            recipe = json.loads(text)[1]
            function = reveal(target, lenient=True)
            code = self.index.closure([function, *targets_in(reveal(params, lenient=True))])
            keyed = json.loads(without_secrets(text))[1]
            key = digest_of({**keyed, "code": code.fingerprint, "libraries": code.libraries})
            (*via, key), stored = self._allow_for_unforeseen(name, [key])
            node = Node(
                name=name,
                key=key,
                target=target,
                params=recipe["params"],
                needs=needs,
                files=files,
                source=code.snapshot_digest,
                via=via,
                resources=declaration["resources"],
            )
            if not stored:
                place = ("stages", name, "params")
                real = {key: _real((*place, key), value) for key, value in node.params.items()}
                checks = self._checker.check_stage(name, function, real)
                self._checks += [(node, check) for check in checks]
            self.code[node.source] = code
            if node.ref in self.nodes and self.nodes[node.ref].pinned:
                del self.nodes[node.ref]
            self._by_recipe[text] = self.nodes.setdefault(node.ref, node)
        return self._by_recipe[text]

    def _allow_for_unforeseen(self, name: str, keys: list[str]) -> tuple[list[str], bool]:
        """Step past results that loaded code at run time which has changed since."""
        while record := self.store.readable(f"{name}/{keys[-1]}"):
            now = {
                dependency: self.index.current(dependency) for dependency in record["unforeseen"]
            }
            if now == record["unforeseen"]:
                return keys, True
            keys.append(digest_of([keys[-1], now]))
        return keys, False

    def file(self, place: tuple[str, ...], written: Any) -> dict[str, str]:
        """An entry of `Node.files`. Raises SettingError."""
        if not isinstance(real := _real(place, written), str) or not real:
            raise SettingError(place, f"must be a path, got {canonical(written)}")
        if written not in self._files:
            path = real_path(written).absolute()
            if not (path.is_file() or path.is_dir()):
                raise SettingError(place, f"must be an existing file or folder, got {written}")
            if self.store.root.resolve().is_relative_to(path.resolve()):
                raise SettingError(place, f"is {written}, which holds the store; move one of them")
            try:
                digest = content_digest(path, self.store.cache, remember=self._remember)
            except OSError as error:
                raise SettingError(place, f"cannot be read: {error}") from error
            self._files[written] = {"path": absolute(written), "digest": digest}
        return self._files[written]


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
    # The scheduler counts with these, and a result records its threads in any case.
    declaration["resources"] = resources = {
        label: _real((*place, "resources", label), value) if label in ("cpus", "gpus") else value
        for label, value in declaration.get("resources", {}).items()
    }
    cpus = resources.get("cpus")
    if cpus is not None and (type(cpus) is not int or cpus < 1):
        raise SettingError((*place, "resources", "cpus"), f"must be at least 1, got {cpus}")
    return declaration
