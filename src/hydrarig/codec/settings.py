"""The options of a fit."""

from dataclasses import dataclass
from typing import get_args

from hydrarig import ranges
from hydrarig.codec.profile import check_choice
from hydrarig.codec.schemes import SchemeName, scheme_class

# The trainer packs two ids and a lag into one integer.
MAX_VOCAB_SIZE = 1 << 16
MAX_LOOKAHEAD = 32
# Each applies to some schemes only.
OPTIONS = ("beam", "spatial_size", "repack", "depth", "bins", "control_points", "scale")


@dataclass(frozen=True, kw_only=True)
class FitSettings:
    """See docs/codec.md for each option."""

    scheme: SchemeName = "set_bpe"
    vocab_size: int = 4096
    horizon: int
    order: int | None = None
    lookahead: int | None = None
    beam: int | None = None
    spatial_size: int | None = None
    repack: bool = False
    depth: int | None = None
    bins: int | None = None
    control_points: int | None = None
    scale: float | None = None
    fit_actions: int = 300_000
    max_cell_bytes: int = 1 << 29

    def __post_init__(self) -> None:
        check_choice("scheme", self.scheme, get_args(SchemeName))
        check_choice("order", self.order, (0, 1, 2, None))
        ranges.between(self, 1, MAX_VOCAB_SIZE, "vocab_size", "horizon")
        ranges.between(self, 1, MAX_LOOKAHEAD, "lookahead")
        ranges.between(self, 1, 256, "beam")
        ranges.between(self, 1, 1 << 25, "fit_actions")
        ranges.between(self, 1, 1 << 31, "max_cell_bytes")
        ranges.between(self, 1, 64, "depth")
        ranges.at_least(self, 1, "control_points")
        ranges.positive(self, "scale")
        counts = ("lookahead", "beam", "spatial_size", "depth", "bins", "control_points")
        optional = [name for name in counts if getattr(self, name)]
        for name in ("vocab_size", "horizon", "fit_actions", "max_cell_bytes", *optional):
            if (value := getattr(self, name)) is None or value % 1:
                raise ValueError(f"{name} must be a whole number, got {value}")
            object.__setattr__(self, name, int(value))
        ranges.between(self, 1, self.vocab_size, "spatial_size")
        ranges.between(self, 2, max(2, self.vocab_size), "bins")
        for name in OPTIONS:
            if getattr(self, name) and name not in scheme_class(self.scheme).options:
                raise ValueError(f"{name} does not apply to the scheme {self.scheme}")


def check_arms(arms: int, scheme: SchemeName) -> None:
    check_choice("arms", arms, (1, 2))
    if arms > scheme_class(scheme).max_arms:
        raise ValueError(f"arms must be 1 with {scheme}, whose streams cannot interleave")
