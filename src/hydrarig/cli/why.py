"""Say which setting, file, module or library makes a command compute each stage.

Give it the command's own arguments: hydrarig why codec=bpe
"""

from hydrarig.cli.arguments import verb_parser
from hydrarig.cli.run import open_session
from hydrarig.engine.attempt import failure_of
from hydrarig.engine.changes import Change, changes
from hydrarig.engine.disk import Json
from hydrarig.engine.outcomes import Outcome, reusable
from hydrarig.engine.plan import Node
from hydrarig.engine.store import Damaged
from hydrarig.launch.compose import parse_flags
from hydrarig.launch.grid import plan_grid
from hydrarig.launch.overrides import quote
from hydrarig.launch.session import Session


def main(arguments: list[str]) -> int:
    parser = verb_parser("why", __doc__)
    parser.allow_abbrev = False
    parser.set_defaults(store=None)
    args, command = parser.parse_known_args(arguments)
    store = [f"store={quote(args.store)}"] if args.store else []
    session, config = open_session(parse_flags([*command, *store, "dry_run=true"]))
    points = plan_grid(session, config)
    outcomes = session.survey(points)
    stored: dict[str, list[Json]] = {}
    for node in session.nodes(points):
        if outcomes[node.ref].provenance:
            print(f"{node.label}: {'taken by use.' + node.name if node.pinned else 'stored'}")
            continue
        if node.name not in stored:
            records = map(session.store.readable, session.store.find("", node.name))
            stored[node.name] = sorted(filter(None, records), key=lambda record: -record["started"])
        print(
            f"{node.label}: will run",
            *_reasons(session, node, outcomes, stored[node.name]),
            sep="\n  ",
        )
    return 0


def _reasons(
    session: Session, node: Node, outcomes: dict[str, Outcome], stored: list[Json]
) -> list[str]:
    try:
        reusable(session.store, node, outcomes)
    except Damaged as damage:
        return [f"its stored result is damaged: {damage}"]
    if session.store.work(node.ref).exists():
        failure = failure_of(session.store.work(node.ref))
        return [f"it failed last time: {failure}" if failure else "it has begun, but not finished"]
    if not stored:
        return [f"the store has no result of {node.name}"]
    nearest, found = min(
        ((record, _changes_since(session, node, record)) for record in stored),
        key=lambda pair: len(pair[1]),
    )
    return [f"compared with the nearest stored result, {nearest['key'][:8]}:", *map(str, found)]


def _changes_since(session: Session, node: Node, record: Json) -> list[Change]:
    code, index = session.planner.code[node.source], session.planner.index
    planned = vars(node) | {"modules": code.modules, "libraries": code.libraries}
    planned["unforeseen"] = {name: index.current(name) for name in record["unforeseen"]}

    def as_users_know_it(change: Change) -> Change:
        if change.kind == "setting":
            return change._replace(name=session.origin(node, "params", *change.name.split(".")))
        if change.kind == "file" and change.name in node.files:
            return change._replace(name=f"{change.name} ({node.files[change.name]['path']})")
        if change.kind == "module" and change.name in code.sources:
            return change._replace(name=f"{change.name} ({code.sources[change.name].path})")
        return change

    return [as_users_know_it(change) for change in changes(record, planned)]
