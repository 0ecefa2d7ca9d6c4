"""What `reproduce` needs to run a stored stage again, when an archive may have left some out."""

import os
import re
import time
from dataclasses import replace
from pathlib import Path

from hydrarig.engine.disk import Json
from hydrarig.engine.environment import reveal
from hydrarig.engine.errors import UserError
from hydrarig.engine.keys.code import Code, CodeIndex
from hydrarig.engine.keys.dependencies import Probe
from hydrarig.engine.plan.node import Node
from hydrarig.engine.store.contents import LINK, copy_result, differing_files, restated
from hydrarig.engine.store.results import Store
from hydrarig.engine.store.runs import Run

_INTO_A_RESULT = re.compile(rf"{LINK}(?:\.\./)+([\w-]+/[0-9a-f]{{64}})")


class Rerun:
    """`missing` names what the stage had the first time, and has not now."""

    def __init__(self, run: Run, record: Json) -> None:
        self.missing: list[str] = []
        self.run, self.record = run, record

    def copy_to(self, scratch: Store, ref: str) -> None:
        """Take a result as it is, with any that it links to and that the run does not make."""
        store = self.run.store
        record, found = store.require(ref, str(store.result(ref)))
        copy_result(store.result(ref), scratch.result(ref), found.added)
        name = record["name"]
        self.missing += [f"{f} of {name}" for f in record.get("left_out", {}).get("files", [])]
        for path, description in found.outputs.items():
            if match := _INTO_A_RESULT.match(description):
                wanted = match[1] not in self.run.refs.values() and store.readable(match[1])
                if wanted and not scratch.result(match[1]).exists():
                    self.copy_to(scratch, match[1])
            if description.startswith(LINK) and not os.path.exists(store.result(ref) / path):  # noqa: PTH110
                self.missing.append(f"what lay behind the link {path} of {name}")

    def code(self, index: CodeIndex) -> Code:
        """The frozen source. A module that was left out is taken from here, if there is one."""
        code = self.run.store.thaw(self.record["source"])
        sources = dict(code.sources)
        for name in self.record.get("left_out", {}).get("modules", []):
            dependency = name if name.startswith("file:") else f"module:{name}"
            if source := index.loaded(dependency):
                sources[name] = source
            if not source or self._differs(name, index):
                self.missing.append(f"the module {name.removeprefix('file:')}")
        return replace(code, sources=sources)

    def _differs(self, module: str, index: CodeIndex) -> bool:
        record, node = self.record, Node.from_record(self.record)
        changed = Probe(index, None).changed(record["unforeseen"], node.untracked)
        if any(f"{name}:".startswith((f"{module}:", f"code:{module}:")) for name in changed):
            return True
        reached = index.closure(node.targets, node.untracked).reached
        return "recipe" in record and reached.get(module) != record["modules"].get(module)

    def files(self) -> dict[str, Json]:
        files = {}
        for label, file in self.record["files"].items():
            if "version" in file:
                files[label] = file
                continue
            path, digest, lacking = self.run.store.find_input(file["digest"], file["path"])
            imported = path and path == self.run.store.imported_input(file["digest"])
            if not imported:
                reveal(file["path"])  # refuses by name a variable that is unset or has changed
            if not path:
                why = "an archive leaves it out" if lacking else "export --inputs would bring it"
                raise UserError(
                    f"{self.record['name']} needs {file['path']}, which is missing or has "
                    f"changed; {why}"
                )
            files[label] = file | {
                "path": str(path) if imported else file["path"],
                "digest": digest,
                "digested": time.time_ns(),
            }
            self.missing += [f"{name} of the input {label}" for name in lacking]
        return files

    def differences(self, again: Json, folder: Path) -> list[str]:
        outputs = dict(again["outputs"])
        for label, file in again["files"].items():  # a link to an input that now lies elsewhere
            paths = reveal([file["path"], self.record["files"][label]["path"]], lenient=True)
            now, then = (LINK + path for path in paths)
            for name, description in outputs.items():
                if f"{description}/".startswith(f"{now}/"):
                    outputs[name] = then + description.removeprefix(now)
        expected = self.record["outputs"]
        if "modes" not in self.record:
            expected, outputs = restated(folder, expected), again["outputs"]
        return differing_files(expected, outputs)
