"""What becomes of each node of a launch, and who hears of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from hydrarig.engine.disk import Json
from hydrarig.engine.plan.node import Node
from hydrarig.engine.store.results import Damaged, Store, require_made_from

State = Literal["cached", "ran", "resumed", "failed", "skipped", "planned"]


@dataclass(frozen=True)
class Outcome:
    state: State
    provenance: Json | None = None  # present exactly when the result is in the store
    error: str | None = None


class Observer:
    """Hears how a launch goes. This one says nothing."""

    def started(self, node: Node) -> None: ...

    def progressed(self, node: Node, step: int, total: int) -> None: ...

    def logged(self, node: Node, values: Json) -> None: ...

    def finished(self, node: Node, outcome: Outcome) -> None: ...

    def notice(self, message: str) -> None: ...


def reusable(
    store: Store, node: Node, outcomes: Mapping[str, Outcome], *, remember: bool = True
) -> Json | None:
    """The provenance of the node's stored result, given its parents' outcomes. Raises Damaged."""
    if node.force and not node.is_met_by(store.readable(node.ref)):
        return None
    if (record := store.verified(node.ref, remember=remember)) and not node.pinned:
        if "left_out" in record and (names := record["left_out"]["files"]):
            raise Damaged(f"it was imported without {', '.join(names[:5])}")
        require_made_from(record, lambda ref: outcomes[ref].provenance if ref in outcomes else None)
    return record
