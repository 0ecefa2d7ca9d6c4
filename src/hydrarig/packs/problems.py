"""What can be wrong with a pack, and who may read which split."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

Split = Literal["train", "validation", "test"]
Purpose = Literal["training", "compatibility", "evaluation"]
SPLITS: tuple[Split, ...] = get_args(Split)
PURPOSES: tuple[Purpose, ...] = get_args(Purpose)


class PackError(ValueError):
    """A pack, or a dataset on its way into one, cannot be used."""


@dataclass(frozen=True)
class Problem:
    """One fault. `file` is relative to the pack; `row` is an episode's or a sample's id."""

    file: str
    message: str
    row: str | None = None

    def __str__(self) -> str:
        place = self.file if self.row is None else f"{self.file}, row {self.row}"
        return f"{place}: {self.message}"


@dataclass(frozen=True)
class Verdict:
    """Everything that verification found. `counts` are facts, not faults."""

    kind: Literal["episodes", "program", "unknown"]
    digest: str | None
    problems: list[Problem]
    counts: dict[str, int] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return not self.problems


def refuse(problems: Sequence[Problem]) -> None:
    """Raise the first of `problems`, if there are any."""
    if problems:
        more = f" (`hydrarig verify` lists {len(problems) - 1} more)" if problems[1:] else ""
        raise PackError(f"{problems[0]}{more}")


def check_purpose(purpose: str) -> None:
    if purpose not in PURPOSES:
        raise PackError(f"purpose must be one of {', '.join(PURPOSES)}, got {purpose!r}")


def check_access(split: str, purpose: str) -> None:
    """Only evaluation may read the test split."""
    check_purpose(purpose)
    if split not in SPLITS:
        raise PackError(f"split must be one of {', '.join(SPLITS)}, got {split!r}")
    if split == "test" and purpose != "evaluation":
        raise PackError(f"a pack opened for {purpose} cannot read its test split")


class Claim(NamedTuple):
    """A row's use of something that must stay within one split."""

    what: str  # as it reads in a message: "group 'kitchen'", "the pixels of a frame"
    key: Hashable  # claims with equal keys are about the same thing
    split: str
    file: str
    row: str


def find_leaks(claims: Iterable[Claim]) -> list[Problem]:
    """Report each claim whose key another split claimed first."""
    owners: dict[Hashable, Claim] = {}
    return [
        Problem(
            claim.file,
            f"{claim.split} shares {claim.what} with row {owner.row} of {owner.split}",
            claim.row,
        )
        for claim in claims
        if (owner := owners.setdefault(claim.key, claim)).split != claim.split
    ]
