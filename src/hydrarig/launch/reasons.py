"""Why a launch would compute each of its stages."""

from functools import cache

from hydrarig.engine.disk import Json
from hydrarig.engine.execution.outcomes import Outcome, reusable
from hydrarig.engine.masking import mask
from hydrarig.engine.plan.changes import Change, changes, features
from hydrarig.engine.plan.node import Node
from hydrarig.engine.store.attempt import failure_of
from hydrarig.engine.store.results import Damaged
from hydrarig.launch.session import Point, Session

Stored = list[tuple[Json, frozenset]]  # records, newest first, with their features


def print_reasons(session: Session, points: list[Point]) -> None:
    outcomes = session.survey(points)
    stored: dict[str, Stored] = {}
    for node in session.nodes(points):
        if outcomes[node.ref].provenance:
            print(f"{node.label}: {'taken by use.' + node.name if node.pinned else 'stored'}")
            continue
        if node.name not in stored:
            records = map(session.store.readable, session.store.find("", node.name))
            newest = sorted(filter(None, records), key=lambda record: -record["started"])
            stored[node.name] = [(record, features(record)) for record in newest]
        print(
            f"{node.label}: will run",
            *mask(_reasons(session, node, outcomes, stored[node.name])),
            sep="\n  ",
        )


def _reasons(
    session: Session, node: Node, outcomes: dict[str, Outcome], stored: Stored
) -> list[str]:
    if node.force:
        return ["rig.force names it"]
    try:
        reusable(session.store, node, outcomes)
    except Damaged as damage:
        return [f"its stored result is damaged: {damage}"]
    if session.store.work(node.ref).exists():
        failure = failure_of(session.store.work(node.ref))
        return [f"it failed last time: {failure}" if failure else "it has begun, but not finished"]
    if not stored:
        return [f"the store has no result of {node.name}"]
    code, probe = session.planner.code[node.source], session.planner.probe
    planned = vars(node) | {"modules": code.reached, "libraries": code.libraries}

    @cache
    def as_now(loaded: tuple[str, ...]) -> tuple[Json, frozenset]:
        """The planned result, if it loads at run time what a stored one did."""
        record = planned | {
            "unforeseen": {name: probe.current(name, node.untracked) for name in loaded}
        }
        return record, features(record)

    def distance(candidate: tuple[Json, frozenset]) -> int:
        return len(dict(candidate[1] ^ as_now(tuple(candidate[0]["unforeseen"]))[1]))

    nearest, _ = min(stored, key=distance)
    used = nearest["unforeseen"] | probe.changed(nearest["unforeseen"], node.untracked)
    found = changes(nearest, planned | {"unforeseen": used})
    lines = [str(_as_users_know_it(session, node, change)) for change in found]
    if not found:
        lines = ["the order of a mapping, `untracked`, or the way that hydrarig builds parameters"]
    elif all(change.kind == "input" for change in found):
        lines.append("it is reused after all if its inputs come out the same")
    return [f"compared with the nearest stored result, {nearest['key'][:8]}:", *lines]


def _as_users_know_it(session: Session, node: Node, change: Change) -> Change:
    sources = session.planner.code[node.source].sources
    if change.kind == "setting":
        return change._replace(name=session.origin(node, "params", *change.name.split(".")))
    if change.kind == "file" and change.name in node.files:
        return change._replace(name=f"{change.name} ({node.files[change.name]['path']})")
    if change.kind == "module" and change.name in sources:
        return change._replace(name=f"{change.name} ({sources[change.name].path})")
    return change
