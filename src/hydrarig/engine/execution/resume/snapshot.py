"""The state of one loop: found as it begins, saved between steps, and put back in place."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import reduce
from importlib import import_module
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from hydrarig.engine.disk import Json
from hydrarig.engine.execution.resume import callables, containers, opaque
from hydrarig.engine.execution.resume.blobs import BlobWriter
from hydrarig.engine.execution.resume.catalogue import Catalogue, kind_of_class, own_thread, vouches
from hydrarig.engine.execution.resume.decoding import Decoder
from hydrarig.engine.execution.resume.encoding import Blocked, Encoder, Origin, describe
from hydrarig.engine.execution.resume.frames import Root, Stack
from hydrarig.engine.execution.resume.generators import Process, global_generators
from hydrarig.engine.execution.resume.heap import Digest, Heap, Known, is_same
from hydrarig.engine.execution.resume.kind import Unrestorable, own_modules

# Unchanged arrays are checked rather than saved. But np.empty never gives the same bytes twice.
_SAVED_ANYWAY_BYTES, _LEAST_COST_BYTES = 1 << 20, 1 << 12


class Snapshot:
    def __init__(self, stack: Stack, objects: Json, ignore: Iterable[str], out: Path) -> None:
        """`objects` were passed to the loop, and `ignore` names what is no part of its state."""
        self._stack, self._catalogue = stack, Catalogue(out)
        self._skipped = set(ignore)
        self._process = Process()
        roots = [Root(f"passed:{name}", thing, True) for name, thing in objects.items()]
        roots += [Root(f"global:{n}", thing, False) for n, thing in global_generators().items()]
        roots += stack.roots()
        places = [place for name in self._skipped for place in _places(name, roots)]
        ignored = [getattr(owner, name, None) for owner, name in places]
        ignored += [root.value for root in roots if root.name.rpartition(":")[2] in self._skipped]
        roots = [root for root in roots if root.name.rpartition(":")[2] not in self._skipped]
        self._heap = Heap(self._catalogue, roots, ignored)
        self._ignored_attributes: dict[Known | None, list[str]] = defaultdict(list)
        for owner, name in places:
            self._ignored_attributes[self._heap.find(owner)].append(name)
        self._modules = set(own_modules())
        passed = [known for thing in objects.values() if (known := self._heap.find(thing))]
        self._asked = {known for known in passed if vouches(known.cls)}
        self._whole = set(_plain_containers(passed))

    def save(self, new_blobs: Callable[[], BlobWriter]) -> Json:
        """Raises Unrestorable if a resumed loop could come out differently."""
        if (name := own_thread()) and name not in self._skipped:
            mend = f'End it within the step, or name it in ctx.steps(..., ignore=["{name}"])'
            raise Unrestorable(f"the thread {name} is running the stage's code", mend)
        pyplot = sys.modules.get("matplotlib.pyplot")
        if pyplot and pyplot.get_fignums() and not self._skipped & {"plt", "pyplot"}:
            mend = 'Draw after the loop, close it in each step, or pass ignore=["plt"]'
            raise Unrestorable("a pyplot figure is open", mend)
        while True:
            optional = {name for name, _, needed in self._stack.variables() if not needed}
            try:
                return self._encode(new_blobs())
            except Blocked as blocked:
                known, label = blocked.origin
                if known and known.owner and known.owner not in self._heap.trusted:
                    self._heap.trusted.add(known.owner)
                elif not known and label in optional:
                    self._skipped.add(label)
                else:
                    raise

    def restore(self, state: Json, blobs: Path) -> None:
        """Raises any Exception if this attempt's objects do not fit, and may leave them spoiled."""
        heap = self._heap
        if not set(state["unchanged"]) <= {digest.text for digest in self._blocks().values()}:
            raise ValueError("an array that the loop reads differs from the earlier attempt's")
        for name in state["modules"]:
            import_module(name)
        decoder = Decoder(state["records"], self._catalogue, blobs, heap)
        copies = Decoder(state["copies"], self._catalogue, blobs)
        copies.fill()
        for owner, saved in state["vouched"]:
            decoder.value(owner).load_state_dict(copies.value(saved))
        decoder.fill()
        for name, value in state["variables"].items():
            self._stack.assign(name, decoder.value(value))
        for owner, name, value in state["late"]:
            setattr(decoder.value(owner), name, decoder.value(value))
        self._process.load_state_dict(copies.value(state["process"]))

    def _encode(self, blobs: BlobWriter) -> Json:
        heap = self._heap
        encoder, copies = Encoder(self._catalogue, blobs, heap), Encoder(self._catalogue, blobs)
        unchanged, vouched = self._encode_changes(encoder), []
        for known in heap.objects:
            if (known in heap.trusted or known in self._asked) and (
                thing := known.get()
            ) is not None:
                origin = Origin(None, f"{known.name}.state_dict()")
                try:
                    saved = thing.state_dict()
                except Exception as error:
                    raise Blocked(origin, f"raised {error!r}") from error
                vouched.append([encoder.value(thing, origin), copies.value(saved, origin)])
        encoder.finish()
        variables = {}
        # What the loop cannot do without comes first, so that a failure is laid at its door.
        for name, value, _ in sorted(self._stack.variables(), key=lambda found: not found[2]):
            is_new = name not in heap.roots or not is_same(value, heap.roots[name])
            if is_new and not self._skipped & {name, name.rpartition(":")[2]}:
                variables[name] = encoder.value(value, Origin(None, name))
                encoder.finish()
        modules = {n: module for n, module in own_modules().items() if n not in self._modules}
        late = [
            [encoder.value(owner, origin), name, encoder.value(value, origin)]
            for module in modules.values()
            for owner, name, value in _data_in(module)
            if name not in self._skipped and (origin := Origin(None, f"{owner.__name__}.{name}"))
        ]
        return {
            "variables": variables,
            "vouched": vouched,
            "modules": list(modules),
            "late": late,
            "unchanged": unchanged,
            "process": copies.value(self._process.state_dict(), Origin(None, "the process")),
            "records": encoder.finish(),
            "copies": copies.finish(),
        }

    def _encode_changes(self, encoder: Encoder) -> list[str]:
        """Returns the digests of the arrays that are left out because they have not changed."""
        heap, blocks, unchanged = self._heap, self._blocks(), []
        room = _SAVED_ANYWAY_BYTES
        for known in heap.objects:
            thing = known.get()
            if thing is None or known.kind is opaque.CONSTANT or known.owner in heap.trusted:
                continue
            if known.kind.is_hidden and known.used:
                problem = f"is a {describe(known.cls)}, whose state cannot be saved"
                raise Blocked(Origin(known), problem)
            try:
                state = heap.state_of(known, thing)
            except Exception as error:
                raise Blocked(Origin(known), f"cannot be read: {error!r}") from error
            for name in self._ignored_attributes.get(known, ()):
                state[1].pop(name, None)
                if name in known.attributes:
                    state[1][name] = known.attributes[name]
            whole = known.kind.is_whole or known in self._whole
            if whole or known in self._asked or heap.has_changed(known, *state):
                encoder.change(known, thing, state, whole)
            elif known.used and known in blocks:
                if (cost := max(blocks[known].size, _LEAST_COST_BYTES)) <= room:
                    room -= cost
                    encoder.change(known, thing, state, whole=True)
                else:
                    unchanged.append(blocks[known].text)
        return unchanged

    def _blocks(self) -> dict[Known, Digest]:
        last = ((known, known.items[-1]) for known in self._heap.objects if known.items)
        return {known: item for known, item in last if type(item) is Digest}


def _places(dotted: str, roots: list[Root]) -> Iterator[tuple[Any, str]]:
    """The modules or objects whose attribute `dotted` may mean, each with the attribute's name."""
    *path, last = dotted.split(".")
    starts = [(module, path) for module in own_modules().values()]
    starts += [(r.value, path[1:]) for r in roots if [r.name.rpartition(":")[2]] == path[:1]]
    for start, rest in starts:
        with suppress(AttributeError):
            yield reduce(getattr, rest, start), last


def _plain_containers(passed: list[Known]) -> Iterator[Known]:
    """Those that were passed, and those within. They keep even what the loop never changed."""
    pending, seen = list(passed), set()
    while pending:
        if (known := pending.pop()) not in seen and isinstance(known.kind, containers.Sequence):
            seen.add(known)
            pending += [item for item in known.items if type(item) is Known]
            yield known


def _data_in(owner: Any) -> Iterator[tuple[Any, str, Any]]:
    """The variables of a module that a step imported, which has no earlier state to compare."""
    for name, value in callables.NAMESPACE.attributes(owner).items():
        if isinstance(value, type):
            if value.__module__ == owner.__name__ and not hasattr(value, "_member_map_"):
                yield from _data_in(value)
        elif not (isinstance(value, ModuleType | FunctionType) or _is_fixed(value)):
            yield owner, name, value


def _is_fixed(value: Any) -> bool:
    return kind_of_class(value.__class__) in {opaque.CONSTANT, opaque.BYSTANDER, opaque.HOLDER}
