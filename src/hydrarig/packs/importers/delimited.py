"""CSV and TSV as people and spreadsheets save them: finding the header, and reading numbers."""

import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hydrarig.packs.problems import PackError

Mark = Literal["point", "comma"]
HEADER_LINES = 200
_HEAD_BYTES = 4 << 20
_SIGNS = {"point": ".", "comma": ","}
_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,]*(e[-+]?\d+)?|true|false", re.IGNORECASE)


def looks_numeric(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip()) is not None


def clean_name(name: str) -> str:
    return "_".join(name.strip("#\ufeff \t").casefold().split())


@dataclass(frozen=True)
class Delimited:
    path: Path
    separator: str
    header: list[str]
    offset: int  # the first byte after the header
    sample: list[list[str]]  # the first rows

    @classmethod
    def find(cls, path: Path, is_episode: Callable[[str], bool]) -> "Delimited":
        """The header is the first line with an episode column and a like row of numbers below."""
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        raw = head.splitlines(keepends=True)[: -1 if len(head) == _HEAD_BYTES else None]
        try:
            lines = [line.decode("utf-8-sig") for line in raw[: 2 * HEADER_LINES]]
        except UnicodeError:
            raise PackError(
                f"{path} is neither parquet nor UTF-8 text: save it as CSV UTF-8"
            ) from None

        def rows(start: int, separator: str) -> Iterator[list[str]]:
            kept = (line for n, line in enumerate(lines[start:]) if not (n and line[0:1] == "#"))
            try:
                parsed = csv.reader(kept, delimiter=separator, skipinitialspace=separator != " ")
                yield from (row for row in parsed if any(map(str.strip, row)))
            except csv.Error:
                return

        fault = "has no header line with an episode column: name it with data.episode"
        for start, line in enumerate(lines[:HEADER_LINES]):
            for separator in (s for s in "\t;|, " if s in line and line.strip(f"{s} \r\n")):
                header, *sample = [*islice(rows(start, separator), 50)] or [[]]
                if len(header) < 2 or not any(is_episode(clean_name(name)) for name in header):
                    continue
                alike = [row for row in sample if len(row) == len(header)]
                below = sample[0] if sample else []
                if len(below) == len(header) and any(map(looks_numeric, below)):
                    offset = sum(map(len, raw[: start + 1]))
                    return cls(
                        path, separator, [clean_name(name) for name in header], offset, alike
                    )
                if separator != " ":
                    fault = (
                        f"has a header of {len(header)} columns on line {start + 1}, "
                        f"but the next row is not as many cells with numbers: {below[:12]}"
                    )
        raise PackError(f"{path} {fault}")

    def batches(self, columns: list[int], episode: int) -> Iterator[list[pa.Array]]:
        """The trimmed text of some columns, less blank rows and repeats of the header."""
        names = [str(number) for number in range(len(self.header))]
        ragged: list[str] = []

        def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
            if row.text.strip(f"{self.separator} \t\x1a") and not row.text.startswith("#"):
                ragged.append(f"a row of {row.actual_columns} cells: {row.text[:80]!r}")
                return "error"
            return "skip"

        with pa.OSFile(str(self.path)) as file:
            file.seek(self.offset)
            try:
                for batch in pyarrow.csv.open_csv(
                    file,
                    pyarrow.csv.ReadOptions(column_names=names, use_threads=False),
                    pyarrow.csv.ParseOptions(
                        delimiter=self.separator,
                        newlines_in_values=True,
                        invalid_row_handler=on_ragged,
                    ),
                    pyarrow.csv.ConvertOptions(
                        column_types=dict.fromkeys(names, pa.string()),
                        include_columns=[names[number] for number in {*columns, episode}],
                    ),
                ):
                    if len(batch := self._rows_only(batch, episode)):
                        yield [batch[names[number]] for number in columns]
            except pa.ArrowInvalid as error:
                reason = (
                    f"{len(names)} columns, but {ragged[0]}" if ragged else f"bad text: {error}"
                )
                raise PackError(f"{self.path} has {reason}") from None

    def _rows_only(self, batch: pa.RecordBatch, episode: int) -> pa.RecordBatch:
        labels = pc.utf8_trim_whitespace(batch[str(episode)])
        texts = pc.unique(labels).to_pylist()
        if repeats := [text for text in texts if clean_name(text) == self.header[episode]]:
            batch = batch.filter(pc.invert(pc.is_in(labels, pa.array(repeats))))
        if "" in texts:
            joined = pc.utf8_trim_whitespace(pc.binary_join_element_wise(*batch.columns, ""))
            batch = batch.filter(pc.not_equal(joined, ""))
        return batch


class Numbers:
    """Reads text as numbers, and decides from the whole file which mark is the decimal one."""

    def __init__(self, separator: str, decimal: Mark | None) -> None:
        self._decimal = decimal
        self._examples: dict[str, str] = {}  # mark -> where it first appeared
        # A decimal point is ambiguous only where semicolons suggest a locale with decimal commas.
        self._proven: set[str] = set() if separator == ";" else {"point"}

    def read(self, text: pa.Array, describe: Callable[[int], str]) -> pa.Array:
        """`describe` says where a row of this column is."""
        if self._decimal is None and "point" in self._proven and "point" in self._examples:
            try:
                return text.cast(pa.float64())
            except pa.ArrowInvalid:
                pass
        text = original = pc.utf8_trim_whitespace(text)
        if self._decimal is None:
            self._note_marks(text, describe)
        else:
            mark = _SIGNS[self._decimal]
            other = ".,".replace(mark, "")
            grouped = rf"^[-+]?[1-9]\d{{0,2}}([{other}]\d{{3}})+([{mark}]\d*)?$"
            # Anywhere but between thousands, the other mark must fail to parse.
            text = pc.if_else(
                pc.match_substring_regex(text, grouped),
                pc.replace_substring(text, other, ""),
                pc.replace_substring(text, other, "?"),
            )
        text = pc.replace_substring(text, ",", ".")
        try:
            return text.cast(pa.float64())
        except pa.ArrowInvalid:
            text = pc.utf8_lower(text)
        for spelling, plain in (("−", "-"), ("true", "1"), ("false", "0")):
            text = pc.replace_substring(text, spelling, plain)
        valid = pc.match_substring_regex(text, r"^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$")
        if (row := pc.index(valid, False).as_py()) >= 0:
            cell = original[row].as_py()
            hint = "; if it groups thousands, set data.decimal" if looks_numeric(cell) else ""
            raise PackError(f"{describe(row)} is {cell!r}, not a number{hint}")
        return text.cast(pa.float64())

    def _note_marks(self, text: pa.Array, describe: Callable[[int], str]) -> None:
        for mark, sign in _SIGNS.items():
            if mark in self._examples and mark in self._proven:
                continue
            marked = pc.match_substring(text, sign)
            if (row := pc.index(marked, True).as_py()) >= 0:
                self._examples.setdefault(mark, f"{describe(row)} is {text[row].as_py()!r}")
                doubtful = pc.match_substring_regex(text, rf"^[-+]?[1-9]\d{{0,2}}[{sign}]\d{{3}}$")
                if pc.any(pc.and_not(marked, doubtful)).as_py():
                    self._proven.add(mark)

    def check(self) -> None:
        """Call once every number has been read."""
        fix = "set data.decimal=point or data.decimal=comma"
        if len(self._examples) > 1:
            found = ", but ".join(self._examples.values())
            raise PackError(f"the decimal mark is ambiguous: {found}; {fix}")
        for mark in self._examples.keys() - self._proven:
            found = self._examples[mark]
            raise PackError(f"{found}: a decimal {mark} or a thousands mark is ambiguous; {fix}")
