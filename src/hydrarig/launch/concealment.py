"""Has OmegaConf resolve values from the environment to their stand-ins."""

import os
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from omegaconf import Container, OmegaConf, nodes

from hydrarig.engine.environment import (
    StandIn,
    call_resolvers_with,
    conceal,
    is_concealed,
    pieces,
    reveal,
)
from hydrarig.engine.errors import UserError

# Their first argument is a key, and they give what the config holds or a later argument as it is.
_SELECTING = ("omit", "unless", "oc.select", "oc.deprecated", "oc.dict.keys", "oc.dict.values")
# Converts as a typed field of that node class would. Here, because jobs call it too.
CONVERT = "hydrarig.convert"
OmegaConf.register_new_resolver(CONVERT, lambda kind, value: getattr(nodes, kind)(value)._value())


@contextmanager
def wrapped(owner: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Meanwhile the method calls `wrapper`, with the original as the first argument."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **named: wrapper(original, *args, **named))
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def concealing() -> Iterator[None]:
    """Replacing `oc.env` alone would not do: keys and other resolvers need the real value."""
    call_resolvers_with(call_resolver)
    with (
        wrapped(Container, "_resolve_node_interpolation", _look_up),
        wrapped(Container, "_evaluate_custom_resolver", _call),
    ):
        yield


def call_resolver(name: str, arguments: list[Any]) -> Any:
    """Apart from any config, as a job has to."""
    if not OmegaConf.has_resolver(name):
        from hydra.core.plugins import Plugins  # slow to import, and few jobs need it

        Plugins.instance()  # which is where a project registers resolvers of its own
    root = OmegaConf.create({"value": None})
    call: Any = OmegaConf._get_resolver(name)
    value = call(root, root, root._get_node("value"), arguments, tuple(map(str, arguments)))
    return _plain([value])[0]


def shell_word(text: str) -> str:
    """Quoted for bash, which reads the variables itself and stops at one that is unset."""
    words = []
    for piece in pieces(text):
        if not isinstance(piece, StandIn):
            words.append(shlex.quote(piece))
        elif piece.is_variable and re.fullmatch(r"[A-Za-z_]\w*", piece.name):
            words.append(f'"${{{piece.name}?}}"')
        else:
            raise UserError(f"a job's script cannot read {piece.name} through {piece.resolver}")
    return "".join(words)


def shell_line(line: str) -> str:
    return f"eval {shell_word(line)}" if is_concealed(line) else line


def _look_up(original: Callable[..., Any], config: Container, inter_key: str, memo: Any) -> Any:
    return original(config, str(reveal(inter_key)), memo)


def _call(original: Callable[..., Any], config: Container, **call: Any) -> Any:
    name, arguments = call["inter_type"], list(call["inter_args"])
    if name in _SELECTING:
        count = len(arguments) if name == "omit" else 1
        call["inter_args"] = (*reveal(arguments[:count]), *arguments[count:])
    elif name == "oc.env":
        if arguments and str(reveal(arguments[0])) in os.environ:
            return conceal(name, arguments[:1])
        call["inter_args"] = (*reveal(arguments[:1]), *arguments[1:])
    elif name == "secret" and len(arguments) in (1, 2):
        return conceal(name, arguments)
    elif OmegaConf.has_resolver(name) and is_concealed(plain := _plain(arguments)):
        value = conceal(name, plain) if name != "oc.create" or type(plain[0]) is str else plain[0]
        return OmegaConf.create(value) if isinstance(value, dict | list) else value
    return original(config, **call)


def _plain(arguments: list[Any]) -> list[Any]:
    return [
        OmegaConf.to_container(item, resolve=True) if OmegaConf.is_config(item) else item
        for item in arguments
    ]
