"""Which kind each object is of."""

import io
import random
import struct
import threading
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from hydrarig.engine.execution.resume import (
    callables,
    containers,
    foreign,
    generators,
    memory,
    opaque,
    values,
)
from hydrarig.engine.execution.resume.kind import Kind, is_own_module, slots_of
from hydrarig.engine.execution.resume.streams import InMemory, OpenFile, raw_file

PLAIN = Kind()


class _Native(Kind):
    """A built-in class that holds only attributes."""

    def create(self, cls: Any, items: list[Any]) -> Any:
        return cls.__new__(cls)


_BY_CLASS: dict[type, Kind] = {
    **containers.KINDS,
    **generators.KINDS,
    **callables.KINDS,
    **values.KINDS,
    **opaque.KINDS,
    **dict.fromkeys((io.StringIO, io.BytesIO), InMemory()),
    SimpleNamespace: _Native(),
    random.SystemRandom: opaque.CONSTANT,
}
_BY_NAME: dict[str, Kind] = {
    **values.BY_NAME,
    **foreign.BY_NAME,
    "torch._C.Generator": generators.Torch(),
    "torch.storage.UntypedStorage": memory.STORAGE,
    "functools._lru_cache_wrapper": opaque.CACHE,
    "_csv.reader": opaque.ADAPTER,
    "_csv.writer": opaque.ADAPTER,
}
BUILT_IN = {cls.__qualname__: cls for cls in _BY_CLASS}
"""Among them classes that no module has a name for, such as that of functions."""
# The rest go by how the full name of the class, or of one of its ancestors, starts.
_FAMILIES = {
    opaque.BYSTANDER: """
        logging. loguru. structlog. tqdm. rich. alive_progress. progressbar. wandb. mlflow.
        tensorboard torch.utils.tensorboard comet_ml. neptune clearml. aim. dvclive. timeit.
        cProfile. _lsprof. torch.profiler. torch.autograd.profiler torch.cuda.streams. psutil.
        concurrent.futures.thread.
        hydrarig.engine.execution.resume.opaque.
    """,
    opaque.CONSTANT: """
        hydrarig.engine.execution.context.
        _thread.lock _thread.RLock multiprocessing.synchronize. typing.
        types.GenericAlias types.UnionType __future__. os._Environ ctypes.CDLL _ctypes.CFuncPtr
        numpy.ufunc numpy._ArrayFunctionDispatcher numba. operator. _operator. _csv.Dialect
        builtins.method_descriptor builtins.wrapper_descriptor builtins.member_descriptor
        builtins.getset_descriptor builtins.cython_function builtins.fused_cython_function
        builtins.frame builtins.traceback _collections._tuplegetter _abc. _contextvars.
        _thread._local weakref.finalize torch._ops. torch._dynamo. torch.distributed.
        numpy.lib.npyio.NpzFile
        torch._C._distributed torch.iinfo torch.finfo scipy.stats._distn_infrastructure.rv_generic
    """,
    opaque.HIDDEN: """
        threading.Thread queue.Queue _queue. subprocess.Popen concurrent.futures. asyncio.
        multiprocessing.process. multiprocessing.pool. multiprocessing.queues. itertools.
        multiprocessing.connection. multiprocessing.managers.
        hydrarig.engine.execution.resume.frames.
    """,
    opaque.SEALED: "pandas. polars. PIL. pyarrow. datasets. tokenizers. scipy.spatial._ckdtree",
}
_PREFIXES = {kind: tuple(names.split()) for kind, names in _FAMILIES.items()}
_MARKERS = ("typing.Generic", "typing.Protocol")
_POINTER = struct.calcsize("P")
_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9


class Catalogue:
    def __init__(self, out: Path) -> None:
        self._out = out.resolve()
        self._open_file = OpenFile(self._out)

    def kind_of(self, thing: Any) -> Kind:
        cls: Any = type(thing)
        if kind := kind_of_class(cls):
            return kind
        if issubclass(cls, np.ndarray):
            return memory.array_kind(thing, self._out)
        if issubclass(cls, type | ModuleType):
            name = thing.__module__ if issubclass(cls, type) else getattr(thing, "__name__", "")
            is_own = is_own_module(name) and not hasattr(thing, "_member_map_")
            return callables.NAMESPACE if is_own else opaque.CONSTANT
        if issubclass(cls, io.IOBase):
            return self._open_file if _is_on_disk(thing) else opaque.HIDDEN
        if cls.__module__.startswith("h5py."):
            is_writable = thing.id.valid and thing.file.mode != "r"
            return opaque.HIDDEN if is_writable else opaque.CONSTANT
        return memory.TENSOR if memory.is_ordinary(thing) else opaque.SEALED

    def named(self, name: str, cls: type) -> Kind:
        """The kind that a checkpoint recorded for an object of this class."""
        varying = memory.BLOCK, memory.VIEW, memory.OBJECTS, memory.TENSOR, self._open_file
        return kind_of_class(cls) or next(k for k in varying if type(k).__name__ == name)


def _is_on_disk(stream: Any) -> bool:
    try:
        raw = raw_file(stream)
    except ValueError:  # detached
        return False
    return bool(raw) and (stream.closed or stream.seekable() or not stream.readable())


def _names(cls: type) -> list[str]:
    return [f"{base.__module__}.{base.__qualname__}" for base in cls.__mro__]


@cache
def kind_of_class(cls: type) -> Kind | None:
    """None where it depends on the object."""
    names = _names(cls)
    if kind := _BY_CLASS.get(cls) or _BY_NAME.get(names[0]) or values.by_ancestor(cls):
        return kind
    if "torch.nn.modules.module.Module" not in names:
        for kind, prefixes in _PREFIXES.items():
            if any(n.startswith(prefixes) for n in names if n not in _MARKERS):
                return kind
    if not {"numpy.ndarray", "torch.Tensor", "h5py._hl.base.HLObject"}.isdisjoint(names):
        return None
    if issubclass(cls, type | ModuleType) or names[0].startswith("_io."):
        return None
    if hasattr(cls, "n_sequence_fields"):
        return _BY_CLASS[tuple]
    if cls is object:
        return opaque.CONSTANT  # a sentinel
    base: Any = cls
    while base not in _BY_CLASS and base is not object:
        if _adds_native_state(base):
            return opaque.HIDDEN if issubclass(cls, io.IOBase) else opaque.SEALED
        base = base.__base__
    return _BY_CLASS.get(base, PLAIN)


def _adds_native_state(cls: Any) -> bool:
    if not cls.__flags__ & _HEAP_TYPE or cls.__flags__ & _IMMUTABLE_TYPE:
        return True
    base = cls.__base__
    pointers = len(slots_of(cls)) - len(slots_of(base))
    pointers += cls.__dictoffset__ != base.__dictoffset__
    pointers += cls.__weakrefoffset__ != base.__weakrefoffset__
    return cls.__basicsize__ - base.__basicsize__ > pointers * _POINTER


@cache
def vouches(cls: type) -> bool:
    """Whether its `state_dict` is its author's word on what matters.

    torch's own leaves out too much: gradients, frozen layers, a counter that a subclass keeps.
    accelerate's wrappers only pass the question on.
    """
    if not all(callable(getattr(cls, name, None)) for name in ("state_dict", "load_state_dict")):
        return False
    if "torch.jit._script.ScriptModule" in _names(cls):
        return True
    author = getattr(cls.state_dict, "__module__", None) or ""  # type: ignore[attr-defined]
    return not author.startswith(("torch.nn.", "torch.optim.", "accelerate."))


def own_thread() -> str | None:
    """The name of a running thread that executes the user's code, if there is one."""
    for thread in threading.enumerate():
        target = getattr(thread, "_target", None) or type(thread).run
        target = getattr(target, "__func__", target)
        is_own = isinstance(target, FunctionType) and is_own_module(target.__module__)
        if is_own and thread is not threading.current_thread():
            return thread.name
    return None
