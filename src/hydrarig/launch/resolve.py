"""Resolves the interpolations of a plain config tree as OmegaConf does, without its cost per node.

OmegaConf's parser reads each distinct string once. Whatever is not a reference by key or one of
the resolvers below is left to OmegaConf itself.
"""

import re
from collections.abc import Callable
from functools import cache, cached_property, reduce
from typing import Any

from omegaconf import Container, DictConfig, OmegaConf, grammar_parser
from omegaconf.errors import OmegaConfBaseException
from omegaconf.grammar_visitor import GrammarVisitor
from omegaconf.resolvers import oc

from hydrarig.engine.disk import Json
from hydrarig.engine.environment import is_concealed
from hydrarig.engine.errors import InterpolationError, SettingError
from hydrarig.engine.plan.planner import Unresolved
from hydrarig.launch.concealment import concealing

MISSING = "???"
Place = tuple[Any, ...]
Select = Callable[[str, list[str]], Any]
_REFERENCE = re.compile(r"\$\{(\w+(?:\.\w+)*)\}")
_WORD = r"(?!(?i:null|true|false|inf|nan)\b)[a-z][\w.]*"
_OMISSION = re.compile(rf"\$\{{omit:({_WORD}(?:,{_WORD})+)\}}")
_PASSED_ON = re.compile(r"\$\{(?:omit:|oc\.select:)?([\w.]+)(?:,(.*))?\}")
_LONGEST_CHAIN = 20
_INDEPENDENT = ("oc.env", "secret", "now")  # resolvers that do not look at the config
_parse = cache(grammar_parser.parse)


def _omit(select: Select, key: str, *names: str) -> Any:
    """`${omit:data,path}`: the node `data`, less its key `path`."""
    return select(key, list(names))


def _unless(select: Select, key: str, value: Any) -> Any:
    """`${unless:sft.pack,x}`: x while `sft.pack` is null, and otherwise null."""
    return value if select(key, []) is None else None


_RESOLVERS: dict[str, Callable[..., Any]] = {"omit": _omit, "unless": _unless}


def register_resolvers() -> None:
    def adapted(resolver: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, _root_: DictConfig) -> Any:
            def select(key: str, without: list[str]) -> Any:
                node = OmegaConf.select(_root_, key, throw_on_missing=True)
                if not (without and isinstance(node, DictConfig)):
                    return node
                kept = {name: node[name] for name in node if name not in without}
                return OmegaConf.create(_plain(kept))

            return resolver(select, *arguments)

        return call

    for name, resolver in _RESOLVERS.items():
        OmegaConf.register_new_resolver(name, adapted(resolver), replace=True)
    OmegaConf.register_new_resolver("secret", oc.env, replace=True)


def is_interpolation(value: Any) -> bool:
    return isinstance(value, str) and "${" in value


def resolve(tree: Json, *, shortcuts: bool = True) -> Json:
    """Values that cannot be resolved come back as `Unresolved`, and those from the environment
    as their stand-ins. Subtrees may be shared. The `shortcuts` assume hydrarig's resolvers."""
    with concealing():
        return _Resolution(tree, shortcuts).value((), tree)


def origin(tree: Json, path: tuple[str, ...]) -> str:
    """The key that users set to change `path`, which may only pass that key's value on."""
    for _ in range(_LONGEST_CHAIN):
        node: Any = tree
        for depth, name in enumerate(path, 1):
            node = _child(node, name)
            if source := _source_of(tree, node):
                path = (*source, *path[depth:])
                break
        else:
            break
    return ".".join(path)


def _child(node: Any, name: str) -> Any:
    if isinstance(node, list):
        node = {str(number): item for number, item in enumerate(node)}
    return node.get(name, MISSING) if isinstance(node, dict) else MISSING


def _source_of(tree: Json, value: Any) -> list[str] | None:
    if not (isinstance(value, str) and (match := _PASSED_ON.fullmatch(value))):
        return None
    source = match[1].split(".")
    if value.startswith("${oc.select") and reduce(_child, source, tree) == MISSING:
        return _source_of(tree, match[2])
    return source


def _plain(value: Any) -> Any:
    if isinstance(value, Container):
        return OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    return value


@cache
def _evaluate_alone(interpolation: str) -> Any:
    return OmegaConf.create({"value": interpolation}).value


class _BeyondShortcut(Exception):
    pass


class _Resolution:
    def __init__(self, tree: Json, shortcuts: bool) -> None:
        self._tree, self._shortcuts = tree, shortcuts
        self._done: dict[Place, Any] = {}
        self._open: set[Place] = set()

    def value(self, place: Place, raw: Any) -> Any:
        if raw == MISSING:
            key = tuple(map(str, place))
            return Unresolved(SettingError(key, f"is required: add {'.'.join(key)}=..."))
        if not (isinstance(raw, dict | list) or is_interpolation(raw)):
            return raw
        if place not in self._done:
            if place in self._open:
                raise _BeyondShortcut
            self._open.add(place)
            try:
                self._done[place] = self._compute(place, raw)
            finally:
                self._open.remove(place)
        return self._done[place]

    def _compute(self, place: Place, raw: Any) -> Any:
        if isinstance(raw, dict):
            return {name: self.value((*place, name), item) for name, item in raw.items()}
        if isinstance(raw, list):
            return [self.value((*place, number), item) for number, item in enumerate(raw)]
        try:
            if match := _REFERENCE.fullmatch(raw):
                return self._select(match[1], [], strict=False)
            if match := _OMISSION.fullmatch(raw):  # too common to go through the grammar
                return _omit(self._select, *match[1].split(","))
            return self._evaluate(place, raw)
        except (_BeyondShortcut, KeyError, TypeError, OmegaConfBaseException):
            return self._by_omegaconf(place)

    def _select(self, key: str, without: list[str], strict: bool = True) -> Any:
        """Raises KeyError if the key is certainly absent."""
        if not _REFERENCE.fullmatch(f"${{{key}}}"):
            raise _BeyondShortcut
        node: Any = self._tree
        place = tuple(key.split("."))
        for name in place:
            if not isinstance(node, dict):
                raise _BeyondShortcut
            node = node[name]
        if without and isinstance(node, dict):
            return {k: self.value((*place, k), v) for k, v in node.items() if k not in without}
        if without and node is not None:
            raise _BeyondShortcut
        if isinstance(selected := self.value(place, node), Unresolved) and strict:
            raise _BeyondShortcut
        return selected

    def _evaluate(self, place: Place, raw: str) -> Any:
        used = []

        def reference(key: str, memo: Any) -> Any:
            if dots := len(key) - len(key.lstrip(".")):
                if dots > len(place):
                    raise _BeyondShortcut
                key = ".".join([*map(str, place[:-dots]), key[dots:]])
            used.append(self._select(key, []))
            return used[-1]

        def call(name: str, args: tuple[Any, ...], args_str: tuple[str, ...]) -> Any:
            used.append(self._call(name, args, args_str))
            return used[-1]

        result = GrammarVisitor(reference, call, None).visit(_parse(raw))
        # Within text, OmegaConf spells a container with its interpolations unresolved.
        if isinstance(result, str) and any(isinstance(value, dict | list) for value in used):
            raise _BeyondShortcut
        return result

    def _call(self, name: str, args: tuple[Any, ...], args_str: tuple[str, ...]) -> Any:
        if is_concealed(args) or not self._shortcuts:
            raise _BeyondShortcut
        if name in _RESOLVERS:
            return _RESOLVERS[name](self._select, *args)
        if name in _INDEPENDENT and not is_interpolation(written := ",".join(args_str)):
            return _evaluate_alone(f"${{{name}:{written}}}")
        if name != "oc.select" or len(args) != 2:
            raise _BeyondShortcut
        try:
            return self._select(args[0], [])
        except KeyError:
            return args[1]

    @cached_property
    def _config(self) -> DictConfig:
        return OmegaConf.create(self._tree)

    def _by_omegaconf(self, place: Place) -> Any:
        try:
            node: Any = self._config
            for name in place:
                node = node[name]
            return _plain(node)
        except OmegaConfBaseException as error:
            problem = f"cannot be resolved: {str(error).splitlines()[0]}"
            return Unresolved(InterpolationError(tuple(map(str, place)), problem))
