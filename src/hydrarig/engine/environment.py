"""Stand-ins for values from the environment. Configs, keys and records hold only these.

    <oc.env:NAME=DIGEST>                    a variable, with a slow digest of its value
    <secret:NAME=hidden>                    a variable that is no part of a key
    <call=DIGEST:[resolver, args, keys]>    what a resolver makes of them, or an item of that

They are text, so they pass through interpolation. `reveal` puts the values back, in memory.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, reduce
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple

from hydrarig.engine.disk import digest_of
from hydrarig.engine.errors import UserError
from hydrarig.engine.masking import hide

_HIDDEN = "hidden"
_CHECK = rf"({_HIDDEN}|[0-9a-f]{{16}})"
_NAME = r"[\w.-]+"
_START = re.compile(rf"<(oc\.env|secret):({_NAME})={_CHECK}>|<call={_CHECK}:(?=\[)")
_SECRET = re.compile(rf"<secret:{_NAME}={_HIDDEN}>")
# Workers inherit what their launch has checked under these names. That spares each the slow
# digest, and holds for variables that the engine sets anew, such as OMP_NUM_THREADS.
CHECKED = "HYDRARIG_CHECKED_"
_call_resolver: Callable[[str, list[Any]], Any] | None = None


class StandIn(NamedTuple):
    resolver: str
    arguments: list[Any]
    check: str
    keys: list[str]

    @property
    def is_variable(self) -> bool:
        """Whether it is one variable as it is, with no default."""
        plain = len(self.arguments) == 1 and re.fullmatch(_NAME, str(self.arguments[0]))
        return self.resolver in ("oc.env", "secret") and bool(plain)

    @property
    def name(self) -> str:
        """Of the first variable that it reads."""
        inner = re.search(rf"<(?:oc\.env|secret):({_NAME})=", str(self.arguments))
        return inner[1] if inner else str(self.arguments[0])

    @property
    def copy(self) -> str:
        """The variable in which workers inherit its value."""
        return CHECKED + digest_of(repr(self[:3]))[:16]

    def __str__(self) -> str:
        if self.is_variable:
            return f"<{self.resolver}:{self.name}={self.check}>"
        return f"<call={self.check}:{json.dumps([self.resolver, self.arguments, self.keys])}>"


def call_resolvers_with(function: Callable[[str, list[Any]], Any]) -> None:
    """The engine knows no resolvers. Its workers inherit their values from a launch that does."""
    global _call_resolver
    _call_resolver = function


def conceal(resolver: str, arguments: list[Any]) -> Any:
    """What stands for a resolver's value. A mapping keeps its keys, and null stays null."""
    stand_in = StandIn(resolver, arguments, _HIDDEN, [])
    if resolver == "secret" or f"={_HIDDEN}" in str(arguments):
        with suppress(UserError):  # only a stage that has to run needs it
            _value(stand_in)
        return str(stand_in)
    value = _evaluate(stand_in)
    stand_in = stand_in._replace(check=slow_digest(stand_in.name, json.dumps(value)))
    _remember(stand_in, value)

    def items(part: Any, keys: list[str]) -> Any:
        if isinstance(part, dict):
            return {key: items(item, [*keys, key]) for key, item in part.items()}
        return None if part is None else str(stand_in._replace(keys=keys))

    return items(value, [])


def is_concealed(value: Any) -> bool:
    return bool(_START.search(str(value)))


def reveal(value: Any, *, lenient: bool = False) -> Any:
    """Raises UserError if a variable is unset or has changed; if `lenient`, leaves its stand-in."""
    if isinstance(value, dict):
        return {name: reveal(item, lenient=lenient) for name, item in value.items()}
    if isinstance(value, list):
        return [reveal(item, lenient=lenient) for item in value]
    if not (isinstance(value, str) and "<" in value):
        return value
    try:
        parts = [_value(p) if isinstance(p, StandIn) else p for p in pieces(value)]
    except UserError:
        if lenient:
            return value
        raise
    return parts[0] if len(parts) == 1 else "".join(map(str, parts))


def pieces(text: str) -> Iterator[str | StandIn]:
    while match := _START.search(text):
        if match.start():
            yield text[: match.start()]
        if match[1]:
            yield StandIn(match[1], [match[2]], match[3], [])
            text = text[match.end() :]
        else:
            (resolver, arguments, keys), end = json.JSONDecoder().raw_decode(text, match.end())
            yield StandIn(resolver, arguments, match[4], keys)
            text = text[end + 1 :]
    if text:
        yield text


def without_secrets(text: str) -> str:
    """As a key sees it: even a secret's name is left out."""
    return _SECRET.sub("<secret>", text)


def real_path(written: str) -> Path:
    return Path(str(reveal(written))).expanduser()


def absolute(written: str) -> str:
    """A path that holds from any folder, with its stand-ins still in it."""
    if not is_concealed(written):
        return str(real_path(written).absolute())
    return written if real_path(written).is_absolute() else f"{Path.cwd()}/{written}"


def check_again() -> None:
    """In a job: have variables read anew. What its launch has read is kept only to be masked."""
    for copy in [name for name in os.environ if name.startswith(CHECKED)]:
        os.environ[copy.removesuffix("_EARLIER") + "_EARLIER"] = os.environ.pop(copy)


def forget_checked() -> None:
    """In a worker: mask all that its launch has read, and pass none of the copies on."""
    for copy in [name for name in os.environ if name.startswith(CHECKED)]:
        name, value, secret = json.loads(os.environ.pop(copy))
        hide(name, value, secret=secret)


def _value(stand_in: StandIn) -> Any:
    # A secret may have been replaced, so it is read again wherever it can be.
    fresh = stand_in.check == _HIDDEN and (stand_in.resolver == "secret" or _call_resolver)
    if not fresh and (copy := os.environ.get(stand_in.copy)):
        reveal(stand_in.arguments, lenient=True)  # so that they are masked too
        value = json.loads(copy)[1]
    else:
        value = _evaluate(stand_in)
        if stand_in.check != _HIDDEN and stand_in.check != slow_digest(
            stand_in.name, json.dumps(value)
        ):
            raise UserError(
                f"the environment variable {stand_in.name} differs from when the run was launched"
            )
    _remember(stand_in, value)
    return reduce(getitem, stand_in.keys, value)


def _remember(stand_in: StandIn, value: Any) -> None:
    name, secret = stand_in.name, stand_in.check == _HIDDEN
    if stand_in.resolver == "secret" and reveal(stand_in.arguments[0]) not in os.environ:
        return  # its default, which the config shows
    os.environ[stand_in.copy] = json.dumps([name, value, secret])
    hide(name, value, secret=secret)


@cache
def slow_digest(name: str, value: str) -> str:
    """Slow, against guessing. The salt is fixed, so that keys agree between stores."""
    salt = f"hydrarig:{name}".encode()
    return hashlib.scrypt(value.encode(), salt=salt, n=1 << 14, r=8, p=2, dklen=8).hex()


def _evaluate(stand_in: StandIn) -> Any:
    resolver, arguments = stand_in.resolver, reveal(stand_in.arguments)
    if resolver in ("oc.env", "secret"):
        name, *default = arguments
        if str(name) not in os.environ and not default:
            raise UserError(f"the environment variable {name} is not set")
        return os.environ.get(str(name), *(d if d is None else str(d) for d in default[:1]))
    if not _call_resolver:
        raise UserError(f"cannot pass the variable {stand_in.name} through {resolver} here")
    try:
        return reveal(json.loads(json.dumps(_call_resolver(resolver, arguments))))
    except Exception as error:  # its message may quote a part of the value
        problem = f"{resolver} raised {type(error).__name__} on the variable {stand_in.name}"
        raise UserError(problem) from None
