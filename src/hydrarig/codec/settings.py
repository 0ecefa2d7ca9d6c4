"""The options of a fit, and what sets each token scheme apart."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

from hydrarig.codec.profile import check_choice

Scheme = Literal["bins", "bpe", "set_bpe", "unified_set_bpe", "sparse_set_bpe", "search"]

# The trainer packs two ids and a lag into one integer.
MAX_VOCAB_SIZE = 1 << 16
MAX_LOOKAHEAD = 32


@dataclass(frozen=True, kw_only=True)
class FitSettings:
    """See docs/codec.md for each option."""

    scheme: Scheme = "set_bpe"
    vocab_size: int = 4096
    horizon: int
    order: int | None = None
    lookahead: int | None = None
    beam: int | None = None
    spatial_size: int | None = None
    repack: bool = False
    fit_actions: int = 300_000
    max_cell_bytes: int = 1 << 29

    def __post_init__(self) -> None:
        check_choice("scheme", self.scheme, get_args(Scheme))
        check_choice("order", self.order, (0, 1, 2, None))
        ceilings = {
            "vocab_size": MAX_VOCAB_SIZE,
            "horizon": 1 << 16,
            "lookahead": MAX_LOOKAHEAD,
            "beam": 256,
            "spatial_size": self.vocab_size,
            "fit_actions": 1 << 25,
            "max_cell_bytes": 1 << 31,
        }
        for name, ceiling in ceilings.items():
            value = getattr(self, name)
            if value is None and name in ("lookahead", "beam", "spatial_size"):
                continue
            if value is None or not 1 <= value <= ceiling or value % 1:
                raise ValueError(f"{name} must be a whole number from 1 to {ceiling}, got {value}")
            object.__setattr__(self, name, int(value))
        if self.spatial_size is not None and self.scheme not in ("set_bpe", "sparse_set_bpe"):
            raise ValueError(f"spatial_size is for set_bpe and sparse_set_bpe, not {self.scheme}")
        if self.repack and self.scheme != "set_bpe":
            raise ValueError(f"repack is for set_bpe, not {self.scheme}")
        if self.beam is not None and self.scheme != "search":
            raise ValueError(f"beam is for search, not {self.scheme}")

    @property
    def reach(self) -> int:
        """The most frames that a token may span."""
        return self.lookahead or (MAX_LOOKAHEAD if self.scheme == "search" else 8)

    @property
    def linear(self) -> bool:
        """Whether a token is a run of consecutive cells, rather than a set with gaps."""
        return self.scheme in ("bins", "bpe", "search")

    @property
    def marks_frames(self) -> bool:
        """Whether an extra column holds the end-of-frame atom."""
        return self.scheme in ("unified_set_bpe", "sparse_set_bpe")

    @property
    def sparse(self) -> bool:
        return self.scheme == "sparse_set_bpe"
