"""Checkpoints on disk.

Each is a folder `<loop>-<step>` of `state.json`, `objects.json`, `data/` and `files/`. It appears
by one rename and carries digests of its parts, so a damaged one is passed over.
"""

import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from threading import Thread
from typing import Any, NamedTuple

from hydrarig.engine.disk import Json, children, read_sealed, remove_tree, seal, sync_tree, token
from hydrarig.engine.errors import UserError
from hydrarig.engine.execution.resume.blobs import BlobWriter, file_fingerprint
from hydrarig.engine.execution.resume.outputs import Outputs, link_mark
from hydrarig.engine.keys.digests import file_digest
from hydrarig.engine.masking import masks

VERSION = 2
_KEPT = 2
_MARK = "<hydrarig-mark:"
RECORD, OBJECTS, DATA, FILES = "state.json", "objects.json", "data", "files"


class Checkpoint(NamedTuple):
    step: int
    folder: Path
    record: Json


class Checkpoints:
    def __init__(self, folder: Path, **places: Path) -> None:
        """`places` are folders that may lie elsewhere in the next attempt."""
        self._folder, self._places = folder, places
        self._latest: Path | None = None
        self._syncing: Thread | None = None
        self._buffers: list[Any] = []

    def save(
        self,
        loop: int,
        step: int,
        encode: Callable[[Callable[[], BlobWriter]], Json],
        outputs: Outputs,
        facts: Json,
    ) -> None:
        """`encode` may ask for a writer more than once, and the last one counts."""
        self.wait()
        draft, final = self._folder / f".{token()}", self._folder / f"{loop}-{step}"
        writers: list[BlobWriter] = []

        def new_blobs() -> BlobWriter:
            for abandoned in writers:
                abandoned.close()
            remove_tree(draft / DATA)
            earlier = self._latest and self._latest / DATA
            writers.append(BlobWriter(draft / DATA, earlier, self._buffers))
            return writers[-1]

        try:
            draft.mkdir()
            try:
                state = encode(new_blobs)
            finally:
                for writer in writers:
                    writer.close()
            state["files"], copies = outputs.save(draft / FILES, final / FILES)
            (draft / OBJECTS).write_text(self._as_text(state | {"facts": facts}))
            parts = {f"{FILES}/{name}": digest for name, digest in copies.items()}
            parts |= {f"{DATA}/{name}": digest for name, digest in writers[-1].digests.items()}
            parts[OBJECTS] = file_fingerprint(draft / OBJECTS)
            (draft / RECORD).write_text(seal({"version": VERSION, "parts": parts}))
            remove_tree(final)
            if not (staged := writers[-1].staged):
                draft.rename(final)
        except BaseException:
            remove_tree(draft)
            raise
        self._latest, self._buffers = final, list(staged.values())
        # Training goes on while the disk catches up; older checkpoints stay until it has.
        self._syncing = Thread(target=self._finish, args=(loop, staged, draft, final))
        self._syncing.start()

    @property
    def is_writing(self) -> bool:
        """Whether a large checkpoint is still on its way to the disk."""
        return bool(self._buffers and self._syncing and self._syncing.is_alive())

    def wait(self) -> None:
        if self._syncing:
            self._syncing.join()

    def latest(self, loop: int, usable: Callable[[Json], bool]) -> Checkpoint | None:
        """The latest sound checkpoint of `loop` whose facts are `usable`."""
        for step in reversed(self.steps(loop)):
            folder = self._folder / f"{loop}-{step}"
            try:
                record = self._read(folder)
                if not usable(record["facts"]):
                    raise ValueError("something that the stage had read has changed")
            except (FileNotFoundError, ValueError) as error:
                print(f"passing over the checkpoint at step {step}: {error}", file=sys.stderr)
                remove_tree(folder)
                continue
            self._latest = folder
            return Checkpoint(step, folder, record)
        return None

    def steps(self, loop: int) -> list[int]:
        pairs = (name.partition("-") for name in children(self._folder))
        return sorted(int(step) for number, _, step in pairs if number == str(loop))

    def discard(self, loop: int) -> None:
        self.wait()
        for step in self.steps(loop):
            remove_tree(self._folder / f"{loop}-{step}")

    def _read(self, folder: Path) -> Json:
        record = read_sealed(folder / RECORD)
        if (version := record.get("version", 1)) > VERSION:
            raise UserError(f"{folder} has version {version}; upgrade hydrarig to read it")
        digest_of = file_digest if version == 1 else file_fingerprint
        for name, digest in record["parts"].items():
            if digest != link_mark(folder / name) and digest != digest_of(folder / name):
                raise ValueError(f"{name} has changed")
        if version == 1:
            return record
        text = (folder / OBJECTS).read_text()
        state = json.loads(text)
        if _MARK in text:
            state = _replaced(state, {mark: real for real, mark in self._marks()})
            if _MARK in json.dumps(state):
                raise ValueError("it needs a variable that the stage has not been given")
        return record | state

    def _marks(self) -> Iterator[tuple[str, str]]:
        """What is written in place of a folder that may move, or a value from the environment."""
        for name, folder in self._places.items():
            yield str(folder), f"{_MARK}{name}>"
        for name in set(masks.values()):
            texts = [text for text, mask in masks.items() if mask == name]
            texts.sort(key=lambda text: (text != os.environ.get(name[2:-1]), len(text), text))
            yield from ((text, f"{_MARK}{name}{number}>") for number, text in enumerate(texts))

    def _as_text(self, state: Json) -> str:
        text = json.dumps(state, separators=(",", ":"))
        marks = {real: mark for real, mark in self._marks() if json.dumps(real)[1:-1] in text}
        return json.dumps(_replaced(state, marks), separators=(",", ":")) if marks else text

    def _finish(self, loop: int, staged: dict[Path, Any], draft: Path, final: Path) -> None:
        try:
            for path, buffer in staged.items():
                path.write_bytes(buffer)
            if staged:
                draft.rename(final)
            sync_tree(final)
        except OSError as error:
            remove_tree(draft)
            print(f"no checkpoint {final.name}: {error}", file=sys.stderr)
            return
        for step in self.steps(loop)[:-_KEPT]:
            remove_tree(self._folder / f"{loop}-{step}")


def _replaced(tree: Any, table: dict[str, str]) -> Any:
    pattern = re.compile("|".join(map(re.escape, sorted(table, key=len, reverse=True))))

    def visit(value: Any) -> Any:
        if type(value) is str:
            return pattern.sub(lambda match: table[match[0]], value)
        if isinstance(value, dict):
            return {name: visit(item) for name, item in value.items()}
        return list(map(visit, value)) if isinstance(value, list | tuple) else value

    return visit(tree)
