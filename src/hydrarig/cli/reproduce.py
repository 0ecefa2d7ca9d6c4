"""Run a stored run again, from its stored config and source, and compare the bytes."""

import tempfile
from dataclasses import replace
from pathlib import Path

from hydrarig.cli.arguments import verb_parser
from hydrarig.engine.disk import canonical, children, remove_tree
from hydrarig.engine.environment import call_resolvers_with
from hydrarig.engine.errors import UserError
from hydrarig.engine.execution.outcomes import Outcome
from hydrarig.engine.execution.placement import Placement
from hydrarig.engine.execution.scheduler import Scheduler
from hydrarig.engine.keys.code import CodeIndex, make_importable
from hydrarig.engine.keys.dependencies import Probe, is_code
from hydrarig.engine.plan.node import Node
from hydrarig.engine.store.results import Store
from hydrarig.engine.store.runs import open_run
from hydrarig.launch.concealment import call_resolver
from hydrarig.launch.console import Console
from hydrarig.report.rerun import Rerun
from hydrarig.report.text import table

_SAME = ("identical", "taken as it is, by use")


def main(arguments: list[str]) -> int:
    parser = verb_parser("reproduce", __doc__)
    parser.add_argument("id")
    parser.add_argument("--scratch", help="an empty folder to run in (default: a temporary one)")
    parser.add_argument("--device", help="default: the one that the target ran on")
    args = parser.parse_args(arguments)
    run = open_run(args.id, args.store)
    records = {name: record for name in run.refs if (record := run.provenance(name))}
    if missing := [name for name in run.refs if name not in records]:
        raise UserError(f"run {run.id} is not complete: the store has no sound {missing[0]}")
    if args.scratch and children(Path(args.scratch)):
        raise UserError(f"--scratch must be empty, but {args.scratch} is not")
    scratch = Store.at(args.scratch or tempfile.mkdtemp(prefix="hydrarig-"))
    cwd = Path(run.record["cwd"]) if Path(run.record["cwd"]).is_dir() else Path.cwd()
    make_importable(cwd)
    call_resolvers_with(call_resolver)
    console = Console()
    reruns = {name: Rerun(run, record) for name, record in records.items()}
    try:
        nodes = [_prepare(rerun, scratch, console, cwd) for rerun in reruns.values()]
    except UserError:
        if not args.scratch:
            remove_tree(scratch.root)
        raise
    placement = Placement(device=args.device or records[nodes[-1].name]["device"], cwd=str(cwd))
    # An app's script has its own folder on the search path, and often adds others.
    placement.path[:0] = [p for p in nodes[-1].unkeyed.get("path", []) if p not in placement.path]
    try:
        with Scheduler(scratch, placement, console) as scheduler:
            scheduler.add(nodes)
            outcomes = scheduler.run()
    finally:
        console.close()
    verdicts = {n.name: _verdict(n, reruns[n.name], outcomes[n.ref], scratch) for n in nodes}
    print(table(["stage", "result"], verdicts.items()))
    if same := all(verdict in _SAME for verdict in verdicts.values()):
        if not args.scratch:
            remove_tree(scratch.root)
    else:
        for name, rerun in reruns.items():
            if rerun.missing:
                print(f"\n{name} lacked {', '.join(rerun.missing)}, which the archive left out")
        print(f"\nThe second results are in {scratch.root}")
    return 0 if same else 1


def _prepare(rerun: Rerun, scratch: Store, console: Console, cwd: Path) -> Node:
    node = Node.from_record(
        rerun.record,
        resources=rerun.record["resources"] | {"cpus": rerun.record["threads"]},
        force=None,
    )
    if rerun.run.settings.get(f"use.{node.name}"):
        rerun.copy_to(scratch, node.ref)
        return replace(node, pinned=True)
    node = replace(node, files=rerun.files())
    node.revealed()  # refuses a variable that is unset or has changed, before anything runs
    code = rerun.code(index := CodeIndex())
    installed = {module: index.library(module) for module in code.imports}
    for module, versions in code.imports.items():
        if installed[module] != versions:
            console.notice(f"{node.name} ran with {versions}, but here it has {installed[module]}")
    used = {name: found for name, found in rerun.record["unforeseen"].items() if not is_code(name)}
    for name in Probe(index, None, cwd=cwd).changed(used):
        console.notice(f"{node.name} used {name.partition(':')[2]}, which has changed since")
    code = replace(code, imports=installed)
    scratch.freeze(code)
    return replace(node, source=code.snapshot_digest)


def _verdict(node: Node, rerun: Rerun, outcome: Outcome, scratch: Store) -> str:
    if not (again := outcome.provenance):
        return f"failed: {outcome.error}" if outcome.error else outcome.state
    for record in (rerun.record, again) if node.unkeyed else ():
        for name in record["notes"]["hydras_files"]:  # which hold times and paths
            record["outputs"].pop(name, None)
    differences = rerun.differences(again, scratch.result(node.ref))
    if canonical(rerun.record["metrics"]) != canonical(again["metrics"]):
        differences.append("its metrics have changed")
    return "differs: " + ", ".join(differences) if differences else _SAME[node.pinned]
