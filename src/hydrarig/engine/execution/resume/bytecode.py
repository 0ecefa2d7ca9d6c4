"""What a function's bytecode says about one of its loops: which variables carry, and how."""

import dis
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from types import CodeType
from typing import NamedTuple

_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD")
_ENDS += ("JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")  # type: ignore[assignment]
_COLLECTS = ("LIST_APPEND", "SET_ADD", "MAP_ADD")
_JUMPS = frozenset(dis.hasjrel)
_VARIABLES = frozenset(dis.haslocal + dis.hasfree)


class Site(NamedTuple):
    """A place where a function asks an iterator for its next item."""

    mentioned: frozenset[str]  # the variables and globals that the loop's own code names
    carried: frozenset[str]  # read in the next turn before they are set
    wanted: frozenset[str]  # those, and any that are read if the loop ends here
    collects: bool  # its results pile up where no variable holds them


@cache
def site_at(code: CodeType, offset: int) -> Site:
    flow = _flow(code)
    here = flow.index(offset)
    step = flow.instructions[here]
    onward = [here + 1] if step.opname == "FOR_ITER" else flow.after[here]
    ahead = _reachable(onward, lambda index: () if index == here else flow.after[index])
    # The test of a `while` is compiled twice, so its first copy is not part of the cycle.
    is_for = step.opname == "FOR_ITER"
    body = ahead & _reachable([here], flow.before.__getitem__) if is_for else ahead
    mentioned = {name for index in body for name in _names(flow.instructions[index])}
    return Site(
        mentioned=frozenset(mentioned),
        carried=frozenset().union(*(flow.live[index] for index in onward)),
        wanted=flow.live[here],
        collects=flow.collects(here),
    )


def iterates_directly(code: CodeType, made_at: int, asked_at: int) -> bool:
    """Whether the loop at `asked_at` runs over the very result of the call at `made_at`."""
    flow = _flow(code)
    between = flow.instructions[flow.index(made_at) + 1 : flow.index(asked_at) + 1]
    return [i.opname for i in between if i.opname != "EXTENDED_ARG"] == ["GET_ITER", "FOR_ITER"]


@cache
def globals_named(code: CodeType) -> frozenset[str]:
    """More than enough: attributes' names are among them."""
    inner = (globals_named(const) for const in code.co_consts if isinstance(const, CodeType))
    return frozenset(code.co_names).union(*inner)


class _Flow:
    """The control-flow graph, and the variables that are live before each instruction."""

    def __init__(self, code: CodeType) -> None:
        self.instructions = list(dis.get_instructions(code))
        self._indices = {i.offset: index for index, i in enumerate(self.instructions)}
        handlers = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
        self.after: list[list[int]] = []
        self.before: dict[int, list[int]] = defaultdict(list)
        for index, step in enumerate(self.instructions):
            targets = [h.target for h in handlers if h.start <= step.offset < h.end]
            targets += [step.argval] * (step.opcode in _JUMPS)
            following = [self._indices[target] for target in targets]
            if step.opname not in _ENDS and index + 1 < len(self.instructions):
                following.append(index + 1)
            self.after.append(following)
            for successor in following:
                self.before[successor].append(index)
        self.live: list[frozenset[str]] = [frozenset()] * len(self.instructions)
        pending = list(range(len(self.instructions)))
        while pending:
            index = pending.pop()
            live = set().union(*(self.live[successor] for successor in self.after[index]))
            for name, is_set in reversed(list(_accesses(self.instructions[index]))):
                (live.discard if is_set else live.add)(name)
            if live != self.live[index]:
                self.live[index] = frozenset(live)
                pending += self.before[index]

    def index(self, offset: int) -> int:
        while offset not in self._indices:  # a frame can point into an instruction's cache
            offset -= 2
        # Python 3.11 makes a specialised call from the instruction before.
        return self._indices[offset] + (
            self.instructions[self._indices[offset]].opname == "PRECALL"
        )

    def collects(self, here: int) -> bool:
        step = self.instructions[here]
        if step.opname == "FOR_ITER":
            back = self.before[here - (self.instructions[here - 1].opname == "EXTENDED_ARG")]
            last = (i for index in back for i in self.instructions[max(index - 2, 0) : index])
            return any(i.opname in _COLLECTS for i in last)
        if step.opname == "SEND":  # yield from
            return False
        start = step.positions and step.positions[::2]
        return not step.opname.startswith("CALL") or not any(
            i.argval == "next" and i.positions and i.positions[::2] == start
            for i in self.instructions[:here]
        )


_flow = cache(_Flow)


def _accesses(step: dis.Instruction) -> Iterator[tuple[str, bool]]:
    """Each variable that the instruction touches, and whether it sets it."""
    if step.opcode in _VARIABLES and step.opname != "MAKE_CELL":
        names = step.argval if isinstance(step.argval, tuple) else [step.argval]
        verbs = [word for word in step.opname.split("_") if word in ("LOAD", "STORE", "DELETE")]
        yield from zip(names, (verb == "STORE" for verb in verbs))


def _names(step: dis.Instruction) -> Iterable[str]:
    if isinstance(step.argval, CodeType):
        return globals_named(step.argval)
    if step.opname.endswith(("_GLOBAL", "_NAME")):
        return [step.argval]
    return [name for name, _ in _accesses(step)]


def _reachable(starts: list[int], onward: Callable[[int], Iterable[int]]) -> set[int]:
    found, pending = set(), list(starts)
    while pending:
        if (index := pending.pop()) not in found:
            found.add(index)
            pending += onward(index)
    return found
