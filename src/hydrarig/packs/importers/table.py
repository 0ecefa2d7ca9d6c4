"""CSV, TSV or parquet with one row a step and an episode column."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from hydrarig.packs.episode import Episode
from hydrarig.packs.importers import columns
from hydrarig.packs.importers.base import Importer, Names, Recording, listing, select, unsplit
from hydrarig.packs.importers.columns import Spool, open_parquet, to_matrix
from hydrarig.packs.importers.delimited import Delimited, Mark, Numbers, clean_name, looks_numeric
from hydrarig.packs.problems import PackError
from hydrarig.packs.shards import Array

_ID = r"([ _.-]?(id|index|idx|no|num|number))?"
_UNIT = r"(_?[(\[]?(s|sec|secs|seconds|ms|us|ns)[)\]]?)?"
# What a column is for, by its name. Of the first four, the earliest pattern that matches wins.
_ROLES = {
    "episode": [f"episode{_ID}", f"(ep|demo|traj|trajectory|rollout){_ID}"],
    "step": [f"(step|frame|timestep|time_step){_ID}"],
    "time": [f"(time|timestamp|t){_UNIT}"],
    "rewards": [r"(next\.)?reward"],
    "actions": [r"(actions?|act)([\W_\d].*)?"],
    "states": [r"(states?|obs|observations?)([\W_\d].*)?"],
    "ignored": [
        r"|unnamed:_\d+|__index_level_\d+__|id|idx|index|row|seed|split|fps|task_(index|id)"
        r"|(next[._])?(is_)?(done|terminal|terminated|truncated|success|first|last)|next_(obs|state).*"
    ],
}


def _having(role: str, names: list[str]) -> list[str]:
    return [name for pattern in _ROLES[role] for name in names if re.fullmatch(pattern, name)]


def _cleaned(names: Names) -> tuple[str, ...]:
    return tuple(map(clean_name, (names,) if isinstance(names, str) else names))


# Given the label columns and the number columns, yields the labels and the numbers [rows, width].
Batches = Callable[[list[str], list[str]], Iterator[tuple[list[pa.Array], dict[str, Array]]]]


@dataclass(frozen=True, kw_only=True)
class Table(Importer):
    episode: str | None = None
    actions: Names | None = None
    states: Names | None = None
    group_by: str | None = None
    decimal: Mark | None = None

    @contextmanager
    def open(self, path: Path) -> Iterator[Recording]:
        if not path.is_file():
            raise PackError(
                f"data.path must be one CSV, TSV or parquet file, not the folder {path}"
            )
        with path.open("rb") as file:
            is_parquet = file.read(4) == b"PAR1"
        header, numeric, batches = _parquet(path) if is_parquet else self._text(path)
        labelled, fields = self._choose(header, numeric)
        wanted = list(dict.fromkeys(name for names in fields.values() for name in names))
        if twice := [
            n for n, uses in Counter(header).items() if uses > 1 and n in labelled + wanted
        ]:
            raise PackError(f"{path} has more than one column named {listing(twice)}")
        episodes, group_names = _Labels(labelled[0]), _Labels(labelled[-1])
        groups: dict[str, str] = {}
        widths: dict[str, int] = {}
        with Spool.temporary() as spool:
            for labels, values in batches(labelled, wanted):
                names, codes = episodes.encode(labels[0])
                joined = {k: np.hstack([values[n] for n in chosen]) for k, chosen in fields.items()}
                spool.add(names, codes, joined)
                widths = {name: matrix.shape[1] for name, matrix in values.items()}
                if self.group_by is not None:
                    kinds, kind_codes = group_names.encode(labels[1])
                    for pair in np.unique(codes.astype(int) * len(kinds) + kind_codes).tolist():
                        name, kind = names[pair // len(kinds)], kinds[pair % len(kinds)]
                        if groups.setdefault(name, kind) != kind:
                            raise PackError(
                                f"data.group_by: {labelled[1]} changes in episode {name}"
                            )
            episodes.check_for_summary()
            ids = spool.episodes

            def load(number: int) -> Episode:
                name, read = ids[number], spool.read(ids[number])
                if "order" in read and (stalls := np.diff(read["order"][:, 0]) == 0).any():
                    counted = fields["order"] != fields.get("time")
                    if counted or stalls.sum() >= len(stalls) / 2:  # timestamps may repeat
                        raise PackError(
                            f"episode {name} repeats {fields['order'][0]} "
                            f"{read['order'][stalls.argmax(), 0]:g}: do two episodes share an id?"
                        )
                return unsplit(
                    name,
                    groups.get(name),
                    actions=read["actions"],
                    states=read.get("states"),
                    rewards=read["rewards"][:, 0] if "rewards" in read else None,
                )

            def named(key: str) -> list[str]:
                chosen = fields.get(key, ())
                return [n for c in chosen for n in columns.column_names(c, widths.get(c, 1))]

            yield Recording(
                groups=[groups.get(name, name) for name in ids],
                load=load,
                fps=self._rate(spool, fields["time"][0]) if "time" in fields else None,
                meta={"action_names": named("actions"), "state_names": named("states")},
            )

    def _episode_columns(self, names: list[str]) -> list[str]:
        if self.episode is None:
            return _having("episode", names)
        return [name for name in names if name == clean_name(self.episode)]

    def _choose(
        self, header: list[str], numeric: list[str]
    ) -> tuple[list[str], dict[str, list[str]]]:
        """The label columns (the episode, then any group), and the columns of each field."""
        labelled = self._episode_columns(header)[:1]
        if not labelled:
            raise PackError(f"no episode column among {listing(header)}: name it with data.episode")
        if self.group_by is not None:
            labelled += select("group_by", _cleaned(self.group_by), header)[:1]
        fields = {
            key: select(key, _cleaned(wanted), header)
            for key, wanted in (("actions", self.actions), ("states", self.states))
            if wanted is not None
        }
        taken = {*labelled, *(name for names in fields.values() for name in names)}
        free = [name for name in numeric if name not in taken]
        known = {name for role in _ROLES for name in _having(role, free)}
        fields.setdefault("states", _having("states", free))
        others = [name for name in free if name not in known]
        fields.setdefault("actions", _having("actions", free) or others)
        if not fields["actions"]:
            raise PackError(f"no action columns among {listing(header)}: set data.actions=[...]")
        fields |= {role: _having(role, free)[:1] for role in ("rewards", "time")}
        fields["order"] = _having("step", free)[:1] or fields["time"]
        used = {*labelled, *(name for names in fields.values() for name in names)}
        if unused := [name for name in header if name and name not in used]:
            print(f"Columns not imported: {listing(unused)}")
        return labelled, {key: names for key, names in fields.items() if names}

    def _rate(self, spool: Spool, column: str) -> float | None:
        rate = columns.measured_rate([spool.read(name)["time"] for name in spool.episodes[:20]])
        unit = re.search(r"(ms|us|ns)\W?$", column)
        if self.fps is not None or rate is None or (rate == 1 and not unit):  # a row counter
            return None
        rate *= {"ms": 1e3, "us": 1e6, "ns": 1e9}[unit[1]] if unit else 1
        if not 1 <= rate <= 10_000:
            raise PackError(f"column {column} gives {rate:g} Hz; is it not seconds? Set data.fps")
        return round(rate, 6)

    def _text(self, path: Path) -> tuple[list[str], list[str], Batches]:
        source = Delimited.find(path, lambda name: bool(self._episode_columns([name])))
        header = source.header
        # A column with any digit up front is meant as numbers, so its bad cells get reported.
        numeric = [
            name
            for name, cells in zip(header, zip(*source.sample))
            if any(looks_numeric(cell) or _BROKEN_NUMBER.fullmatch(cell.strip()) for cell in cells)
            or (not any(cells) and _having("actions", [name]))
        ]

        def batches(
            labelled: list[str], wanted: list[str]
        ) -> Iterator[tuple[list[pa.Array], dict[str, Array]]]:
            numbers, done = Numbers(source.separator, self.decimal), 0
            positions = [header.index(name) for name in labelled + wanted]
            for texts in source.batches(positions, positions[0]):
                values = {}
                for name, text in zip(wanted, texts[len(labelled) :]):
                    describe = partial(_describe, name, done)
                    values[name] = numbers.read(text, describe).to_numpy()[:, None]
                yield texts[: len(labelled)], values
                done += len(texts[0])
            numbers.check()

        return header, numeric, batches


_BROKEN_NUMBER = re.compile(r"[-+−('$€]?\d[\d.,' \u00a0\u202f]*[-)%]?|nan|[-+]?inf", re.IGNORECASE)


def _describe(column: str, before: int, row: int) -> str:
    return f"column {column} in data row {before + row + 1}"


def _parquet(path: Path) -> tuple[list[str], list[str], Batches]:
    with open_parquet(path) as file:
        schema = file.schema_arrow
    header = [clean_name(name) for name in schema.names]
    stored = dict(zip(header, schema.names))

    def batches(
        labelled: list[str], wanted: list[str]
    ) -> Iterator[tuple[list[pa.Array], dict[str, Array]]]:
        names = list({stored[name] for name in labelled + wanted})
        with open_parquet(path) as file:
            for batch in file.iter_batches(columns.BATCH_ROWS, columns=names, use_threads=False):
                values = {name: to_matrix(batch[stored[name]], f"column {name}") for name in wanted}
                yield [batch[stored[name]] for name in labelled], values

    return header, [n for n, t in zip(header, schema.types) if columns.is_numeric(t)], batches


class _Labels:
    """The names in one column, without regard to case, padding or a trailing .0."""

    def __init__(self, column: str) -> None:
        self._column = column
        self._spellings: dict[str, str] = {}

    def encode(self, column: pa.Array) -> tuple[list[str], Array]:
        """The distinct names in order of appearance, and each row's position among them."""
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        encoded = column.dictionary_encode(null_encoding="encode")
        positions: dict[str, int] = {}
        codes = []
        for value in encoded.dictionary.to_pylist():
            if value is None or not (spelling := str(value).strip()):
                raise PackError(f"column {self._column} has an empty cell: fill it in every row")
            name = re.sub(r"^(-?\d+)[.,]0+$", r"\1", spelling.casefold())
            if (first := self._spellings.setdefault(name, spelling)) != spelling:
                raise PackError(
                    f"column {self._column} is ambiguous: are {first!r} and {spelling!r} the same?"
                )
            codes.append(positions.setdefault(name, len(positions)))
        return list(positions), np.array(codes)[encoded.indices.to_numpy()]

    def check_for_summary(self) -> None:
        """A spreadsheet's totals would otherwise pass for an episode of one step."""
        words = [name for name in self._spellings if not looks_numeric(name)]
        summary = [w for w in words if re.fullmatch(r"(grand |sub)?total|sum|mean|average", w)]
        if odd := summary or (words if len(words) == 1 < len(self._spellings) else []):
            found = self._spellings[odd[0]]
            raise PackError(f"column {self._column} holds {found!r}, unlike an episode: remove it")
