"""One module or folder a scheme: `set_bpe` defines `SetBpe`, a subclass of `base.Scheme`."""

from importlib import import_module
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from hydrarig.codec.schemes.base import Scheme

SchemeName = Literal[
    "ordered",
    "bins",
    "bpe",
    "set_bpe",
    "unified_set_bpe",
    "sparse_set_bpe",
    "search",
    "fast",
    "bspline",
    "uniform",
]


def scheme_class(name: SchemeName) -> "type[Scheme]":
    # Imported on use, so that a stage does not depend on the other schemes' code.
    return getattr(import_module(f"{__name__}.{name}"), name.title().replace("_", ""))
