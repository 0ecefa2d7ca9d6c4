"""The checks of a launch that have to import stage code, which a worker does."""

from tempfile import TemporaryDirectory

from hydrarig.engine.disk import Json
from hydrarig.engine.errors import SettingError, UserError
from hydrarig.engine.execution.scheduler import Scheduler
from hydrarig.engine.plan.node import Node
from hydrarig.engine.store.results import Store
from hydrarig.launch.session import Point, Session


def refuse_bad_settings(
    session: Session,
    points: list[Point],
    scheduler: Scheduler | None = None,
    *,
    with_torch: bool = True,
) -> None:
    """Make the checks that need stage code: settings' own rules, and missing extras.

    `scheduler` is the one that will run the stages, and is warmed for them meanwhile.
    """

    def is_checked(target: str) -> bool:
        code = None if with_torch else session.planner.index.closure([target])
        return not code or "torch" not in code.imports.keys() | code.sources.keys()

    settings = [pair for pair in session.planner.take_checks() if is_checked(pair[1].target)]
    doubtful = {
        node.source: node
        for node in session.nodes(points)
        if not (node.pinned or node.unkeyed)  # an app has made its imports already
        and session.planner.code[node.source].lacks_extra
        and not session.store.result(node.ref).exists()
    }
    # Imports come first, so that a missing extra is not blamed on a setting.
    imports: list[tuple[Node, Json]] = [
        (node, {"_target_": target})
        for node in doubtful.values()
        for target in filter(is_checked, node.targets)
    ]
    if not (checks := imports + [(node, check.call()) for node, check in settings]):
        return
    if not (refusal := scheduler.preflight(checks) if scheduler else _apart(session, checks)):
        return
    number, field, problem = refusal
    if number < len(imports):
        raise UserError(problem)
    node, check = settings[number - len(imports)]
    place = (*check.place, field) if field else check.place
    raise session.explain(node, SettingError(place, problem))


def _apart(session: Session, checks: list[tuple[Node, Json]]) -> tuple[int, str | None, str] | None:
    """With a store of its own, because a dry run writes nothing to the user's."""
    with TemporaryDirectory(prefix="hydrarig-") as folder:
        store = Store.at(folder)
        for source in {node.source for node, _ in checks}:
            store.freeze(session.planner.code[source])
        with Scheduler(store, session.options.placement, session.console) as scheduler:
            return scheduler.preflight(checks, warm=False)
