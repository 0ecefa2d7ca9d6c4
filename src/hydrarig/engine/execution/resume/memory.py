"""Arrays and tensors, as views of blocks of memory, so that what shared memory still does."""

import ctypes
import math
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hydrarig.engine.errors import Restart
from hydrarig.engine.execution.resume.blobs import Blob, fingerprint
from hydrarig.engine.execution.resume.kind import Attributes, Bare, Constant, Items, Kind

_READ_WHOLE_BYTES = 1 << 28


def torch() -> Any:
    """torch, if the stage uses it. The engine never makes a stage pay for importing it."""
    return sys.modules.get("torch")


class Content:
    """An item that stands for the bytes of a block."""

    def __init__(self, block: Any) -> None:
        self._block = block
        self.size: int = block.nbytes if isinstance(block, np.ndarray) else block.nbytes()

    def bytes(self) -> np.ndarray:
        if isinstance(self._block, np.ndarray):
            return _bytes_of(self._block)
        # Through DLPack, since `.numpy()` would forbid resizing the storage from then on.
        return np.from_dlpack(_byte_tensor(self._block).cpu())

    @cached_property
    def digest(self) -> str:
        return fingerprint(self.bytes())


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return np.asarray(array).ravel("K").view(np.uint8)


def _byte_tensor(storage: Any) -> Any:
    return torch().empty(0, dtype=torch().uint8, device=storage.device).set_(storage)


def address_of(block: Any) -> int:
    return block.ctypes.data if isinstance(block, np.ndarray) else block.data_ptr()


def block_of(array: np.ndarray) -> Any:
    """The outermost array or the storage that `array` lies in."""
    block, base = array, array.base
    while base is not None:
        if torch() and isinstance(base, torch().Tensor):
            return base.untyped_storage()
        if isinstance(base, np.ndarray):
            block = base
        base = getattr(base, "base", None)
    return block


class _Array(Kind):
    is_container = False

    def attributes(self, thing: Any) -> Attributes:
        return {} if isinstance(thing, np.memmap) else super().attributes(thing)

    def set_attributes(self, thing: Any, attributes: Attributes) -> None:
        if not isinstance(thing, np.memmap):
            super().set_attributes(thing, attributes)


class Block(_Array):
    """An array with memory of its own."""

    def items(self, thing: Any) -> Items:
        # Strides decide the order of sums, so they are kept, less any gaps.
        strides = thing.strides if thing.flags.forc else np.empty_like(thing).strides
        return [thing.dtype, thing.shape, strides, thing.flags.writeable, Content(thing)]

    def can_create(self, thing: Any) -> bool:
        return not (isinstance(thing, np.memmap) and thing.filename)

    def create(self, cls: Any, items: Items) -> Any:
        dtype, shape, strides = items[:3]
        thing = np.ndarray.__new__(cls, shape, dtype, strides=strides)
        self.refill(thing, items)
        return thing

    def refill(self, thing: Any, items: Items) -> None:
        dtype, shape, _, writeable, content = items
        if thing.size != math.prod(shape):
            thing.resize(shape, refcheck=False)
        _reshape(thing, dtype, shape)
        if isinstance(content, Blob) and content.size:
            thing.flags.writeable = True
            if np.may_share_memory(raw := _bytes_of(thing), thing):
                content.read_into(raw)
            else:
                thing[...] = self.create(np.ndarray, items)
        thing.flags.writeable = writeable


class View(_Array):
    def items(self, thing: Any) -> Items:
        block = block_of(thing)
        offset = address_of(thing) - address_of(block) if thing.size else 0
        return [thing.dtype, thing.shape, thing.strides, thing.flags.writeable, offset, block]

    def can_create(self, thing: Any) -> bool:
        block = block_of(thing)
        is_dense = not isinstance(block, np.ndarray) or block.flags.forc or block.flags.owndata
        return is_dense and (isinstance(block, np.ndarray) or block.device.type == "cpu")

    def create(self, cls: Any, items: Items) -> Any:
        dtype, shape, strides, writeable, offset, block = items
        raw = _bytes_of(block) if isinstance(block, np.ndarray) else _byte_tensor(block).numpy()
        thing = np.ndarray.__new__(cls, shape, dtype, raw, offset, strides)
        if not writeable:
            thing.flags.writeable = False
        return thing

    def refill(self, thing: Any, items: Items) -> None:
        _reshape(thing, *items[:2])
        thing.flags.writeable = items[3]


def _reshape(array: Any, dtype: np.dtype, shape: tuple[int, ...]) -> None:
    if (array.dtype, array.shape) != (dtype, shape):
        array.dtype, array.shape = dtype, shape


class Objects(_Array):
    def items(self, thing: Any) -> Items:
        return [thing.shape, *thing.flat]

    def can_create(self, thing: Any) -> bool:
        return thing.dtype == object and thing.base is None

    def create(self, cls: Any, items: Items) -> Any:
        thing = np.ndarray.__new__(cls, items[0], object)
        self.refill(thing, items)
        return thing

    def refill(self, thing: Any, items: Items) -> None:
        for index, item in zip(np.ndindex(items[0]), items[1:]):
            thing[index] = item


class Mapped(Constant):
    """A dataset on disk: not ours to write, and perhaps too large to read at each checkpoint."""

    def items(self, thing: Any) -> Items:
        if thing.mode == "r":
            return []
        if thing.nbytes < _READ_WHOLE_BYTES:
            return [Content(thing).digest]
        return [Path(thing.filename).stat().st_mtime_ns]


def array_kind(array: np.ndarray, out: Path) -> Kind:
    if array.dtype.hasobject:
        return OBJECTS
    if block_of(array) is not array:
        return VIEW
    if not (isinstance(array, np.memmap) and array.filename and array.mode in ("r", "r+")):
        return BLOCK
    is_own = array.mode == "r+" and Path(array.filename).resolve().is_relative_to(out)
    return BLOCK if is_own else _MAPPED


class Storage(Bare):
    """Where `torch.from_numpy` made one, its items end with an offset and the array."""

    def items(self, thing: Any) -> Items:
        return [
            thing.device,
            thing.nbytes(),
            None if thing.device.type == "meta" else Content(thing),
        ]

    def create(self, cls: Any, items: Items) -> Any:
        if len(items) == 4:
            _, size, offset, array = items
            return torch().from_numpy(_bytes_of(array)[offset : offset + size]).untyped_storage()
        thing = torch().UntypedStorage(items[1], device=items[0])
        self.refill(thing, items)
        return thing

    def refill(self, thing: Any, items: Items) -> None:
        _, size, content = items
        if thing.nbytes() != size:
            thing.resize_(size)
        if isinstance(content, Blob) and size:
            raw = _byte_tensor(thing)
            here = raw if raw.is_cpu else torch().empty_like(raw, device="cpu")
            content.read_into((ctypes.c_char * size).from_address(here.data_ptr()))
            if here is not raw:
                raw.copy_(here)


class Tensor(Kind):
    is_container = False

    def items(self, thing: Any) -> Items:
        if torch().nn.parameter.is_lazy(thing):
            return []
        if thing.is_sparse:
            data = [tuple(thing.shape), thing.is_coalesced(), thing._indices(), thing._values()]
        else:
            layout = thing.storage_offset(), tuple(thing.shape), thing.stride()
            data = [thing.dtype, thing.is_conj(), thing.untyped_storage(), *layout]
        gradient = thing.grad if thing.is_leaf else None
        return [thing.requires_grad, thing.is_leaf, gradient, *data]

    def create(self, cls: Any, items: Items) -> Any:
        requires_grad, is_leaf, gradient, *data = items
        thing = _tensor(data).requires_grad_(requires_grad)
        thing.grad = gradient
        thing = thing if is_leaf else _cut_off(thing)
        thing.__class__ = cls
        return thing

    def refill(self, thing: Any, items: Items) -> None:
        requires_grad, is_leaf, gradient, *data = items
        if len(data) == 4 or data != self.items(thing)[3:]:
            thing.data = _tensor(data)
        if thing.is_leaf and not is_leaf:  # as after `total += loss`
            with torch().enable_grad():
                thing.copy_(_cut_off(thing.detach().clone().requires_grad_()))
        elif is_leaf:
            if not thing.is_leaf:
                thing.detach_()
            thing.requires_grad, thing.grad = requires_grad, gradient


def _tensor(data: Items) -> Any:
    if len(data) == 4:
        shape, coalesced, indices, values = data
        return torch().sparse_coo_tensor(
            indices, values, shape, is_coalesced=coalesced, check_invariants=False
        )
    dtype, is_conjugate, storage, *layout = data
    tensor = torch().empty(0, dtype=dtype, device=storage.device).set_(storage, *layout)
    return tensor.conj() if is_conjugate else tensor


def _cut_off(tensor: Any) -> Any:
    """A result whose graph is gone: good for its value, but no gradient may flow into it."""

    class Lost(torch().autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(context: Any, leaf: Any) -> Any:
            return leaf.data

        @staticmethod
        def backward(context: Any, gradient: Any) -> None:
            raise Restart("a gradient flows into a step from before the checkpoint")

    with torch().enable_grad():
        return Lost.apply(tensor)


def is_ordinary(tensor: Any) -> bool:
    """Whether a tensor is no more than its storage, or than its indices and values."""
    if type(tensor).__torch_dispatch__ is not torch().Tensor.__torch_dispatch__:
        return False
    if torch().nn.parameter.is_lazy(tensor):
        return True
    special = tensor.is_quantized or tensor.is_nested or tensor.is_neg()
    return tensor.is_sparse or (tensor.layout == torch().strided and not special)


BLOCK, VIEW, OBJECTS, _MAPPED = Block(), View(), Objects(), Mapped()
STORAGE, TENSOR = Storage(), Tensor()
