"""The stack around a loop: where to look for its state, and how to set its variables."""

import ctypes
import gc
import inspect
import logging
import sys
from collections.abc import Iterator
from types import FrameType, GeneratorType
from typing import Any, NamedTuple

from hydrarig.engine.execution.resume.bytecode import Site, iterates_directly, site_at
from hydrarig.engine.execution.resume.kind import Unrestorable, is_own_module, own_modules

_ENGINE = "hydrarig.engine."
_PROGRESS_BARS = ("tqdm.", "rich.progress", "click.", "alive_progress.", "progressbar.")


class Root(NamedTuple):
    name: str  # the same in every attempt; what follows the last colon is shown to users
    value: Any
    used: bool  # the loop's own code names it


class Stack:
    """The frames that drive a loop: any generators around it, then the function with the `for`."""

    def __init__(self, own: FrameType, made: tuple[FrameType, int]) -> None:
        """`own` runs the engine's generator, which the call at `made` created."""
        frames = list(_outwards(own))
        count = next(n for n, frame in enumerate(frames, 1) if not _is_generator(frame))
        self._chain, self._callers = frames[:count], frames[count:]
        self.places = tuple(map(_place, frames[1:]))
        self._sites = {
            depth: site_at(frame.f_code, frame.f_lasti)
            for depth, frame in enumerate(f for f in self._chain if _counts(f))
        }
        self._frames = [frame for frame in self._chain if _counts(frame)]
        maker, offset = made
        self._is_direct = self._frames == [maker] and all(
            _module(frame).startswith(_ENGINE) for frame in self._chain[:-1]
        )
        self._is_direct &= iterates_directly(maker.f_code, offset, maker.f_lasti)

    def require_resumable(self, own: FrameType) -> None:
        if any(site.collects for site in self._sites.values()):
            raise Unrestorable(
                "the loop collects its results where no variable holds them",
                "Write it as a for statement that appends to a list",
            )
        if tuple(map(_place, _outwards(own.f_back))) != self.places:
            raise Unrestorable("the loop is advanced from several places", "Use one for statement")

    def variables(self) -> Iterator[tuple[str, Any, bool]]:
        """Those that may be read again: name, value, and whether the loop cannot do without."""
        for depth, frame in enumerate(self._frames):
            site, code = self._sites[depth], frame.f_code
            for name, value in _locals(frame).items():
                if name in site.wanted or name in code.co_cellvars + code.co_freevars:
                    yield f"{depth}:{name}", value, name in site.carried

    def assign(self, name: str, value: Any) -> None:
        depth, _, variable = name.partition(":")
        frame = self._frames[int(depth)]
        values = frame.f_locals
        values[variable] = value
        if sys.version_info < (3, 13):
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), 0)
        _release(frame, values)

    def roots(self) -> Iterator[Root]:
        for name, value, carried in self.variables():
            number, _, variable = name.partition(":")
            yield Root(name, value, carried and variable in self._sites[int(number)].mentioned)
        for depth, frame in enumerate(self._frames):
            yield Root(f"{depth}:(code)", frame.f_code, False)
            if is_own_module(module := _module(frame)):
                yield from _globals(module, frame, self._sites[depth])
        if not self._is_direct:
            yield from self._wrappers()
        # The rest can change only through a reference that a library keeps, such as a hook.
        for depth, frame in enumerate(self._callers):
            if _module(frame).startswith(_ENGINE):
                break
            if is_own_module(_module(frame)) and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
                live = site_at(frame.f_code, frame.f_lasti).wanted.union(frame.f_code.co_cellvars)
                for name, value in _locals(frame).items():
                    if name in live:
                        yield Root(f"caller {depth}:{name}", value, False)
        yield from (Root(f"module:{name}", own, False) for name, own in own_modules().items())
        yield Root(":sys.stdout", sys.stdout, False)
        yield Root(":sys.stderr", sys.stderr, False)
        for name, logger in [("root", logging.root), *logging.root.manager.loggerDict.items()]:
            for count, handler in enumerate(getattr(logger, "handlers", ())):
                if isinstance(handler, logging.FileHandler):
                    yield Root(f"{count}:the file of the logger {name}", handler.stream, False)

    def _wrappers(self) -> Iterator[Root]:
        """Iterators such as `zip` around the loop, which only the interpreter's stack holds."""
        holders: list[Any] = gc.get_referrers(*self._chain)
        found: list[Any] = [
            o for o in holders if type(o) is GeneratorType and o.gi_frame in self._chain
        ]
        number = 0
        for inner in sorted(found, key=lambda generator: self._chain.index(generator.gi_frame)):
            while outer := _wrapper_of(inner):
                wrapper, members = outer
                number += 1
                # What comes before the loop in a zip has already given this turn's item.
                early = members and members[0] is not inner
                name = f"{number}:the {type(wrapper).__name__} around the loop"
                yield Root(name, _AHEAD if early else wrapper, True)
                inner = wrapper


class IteratorAheadOfTheLoop:
    """Stands for state that cannot be reached."""


_AHEAD = IteratorAheadOfTheLoop()


def _wrapper_of(inner: Any) -> tuple[Any, tuple[Any, ...]] | None:
    for holder in gc.get_referrers(inner):
        members = holder if type(holder) is tuple else ()
        for candidate in gc.get_referrers(holder) if members else [holder]:
            kind = type(candidate)
            is_adapter = kind in (zip, map, filter, enumerate) or kind.__module__ == "itertools"
            if is_adapter:
                return candidate, members
    return None


def _globals(module: str, frame: FrameType, site: Site) -> Iterator[Root]:
    for name in sorted(site.mentioned & frame.f_globals.keys()):
        yield Root(f"{module}:{name}", frame.f_globals[name], True)


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _place(frame: FrameType) -> tuple[Any, int]:
    return frame.f_code, frame.f_lineno


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")


def _is_generator(frame: FrameType) -> bool:
    """Or a method that stands for one."""
    code = frame.f_code
    return bool(code.co_flags & inspect.CO_GENERATOR) or code.co_name == "__next__"


def _counts(frame: FrameType) -> bool:
    return not _module(frame).startswith((_ENGINE, *_PROGRESS_BARS))


def _locals(frame: FrameType) -> dict[str, Any]:
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        return {}  # a module's variables are found through the module
    values = frame.f_locals
    found = dict(values)
    _release(frame, values)
    return found


def _release(frame: FrameType, values: Any) -> None:
    """Before 3.13 `f_locals` is a copy, which would keep the last batch or an open file alive."""
    if sys.version_info < (3, 13) and not {"locals", "vars", "exec"} & {*frame.f_code.co_names}:
        values.clear()
