"""A dataset's CSV files, as a spreadsheet saves them, read as rows of text and numbers."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from kubnode.datasets.errors import DatasetError, Problems, reading
from kubnode.spreadsheet import BLANKS, TableError, decode, plain_words, read_lines

FILE_HEADINGS = (
    "filename",
    "file name",
    "file path",
    "filepath",
    "path",
    "image",
    "image file",
    "image path",
    "film",
)

Value = TypeVar("Value")

_THOUSANDS = re.compile(r"([1-9])[\s.,'](\d{3})(?:[.,]0+)?")
_NUMBER = re.compile(r"([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d\d?)?)\s*(?:mm(?:/px)?)?")


@dataclass(frozen=True)
class CsvRow:
    where: str  # the file and line, for messages
    cells: Mapping[str, str]

    def text(self, column: str) -> str | None:
        value = self.cells.get(column, "")
        return None if value.casefold() in BLANKS else value

    def number(self, column: str) -> float | None:
        """With a decimal point or comma."""
        if (value := self.text(column)) is None:
            return None
        if not (match := _NUMBER.fullmatch(unicodedata.normalize("NFKC", value).casefold())):
            raise DatasetError.at(self.where, f"{column} is {value!r}, which is not a number")
        return float(match[1].replace(",", "."))

    def pixel(self, column: str) -> int | None:
        """A row or column. 1,204 is taken as over a thousand: no stone lies in a film's first ten pixels."""
        if thousands := _THOUSANDS.fullmatch(self.text(column) or ""):
            return int(thousands[1] + thousands[2])
        return None if (number := self.number(column)) is None else round(number)

    def choice(self, column: str, choices: Mapping[str, Value]) -> Value | None:
        if (value := self.text(column)) is None:
            return None
        if (words := plain_words(value)) not in choices:
            allowed = ", ".join(dict.fromkeys(map(str, choices.values())))
            raise DatasetError.at(self.where, f"{column} is {value!r}; it must be one of {allowed}")
        return choices[words]


def read_text(path: Path) -> str:
    with reading(path):
        return decode(path.read_bytes())


def read_table(path: Path, headings: Mapping[str, tuple[str, ...]], problems: Problems) -> list[CsvRow]:
    """The rows under the first line that has a `file` heading."""
    try:
        lines = read_lines(read_text(path), headings)
    except TableError as error:
        raise DatasetError.at(path, str(error)) from error
    rows = [CsvRow(f"{path}, line {line.number}", line.cells) for line in lines]
    for line, row in zip(lines, rows, strict=True):
        if line.has_extra_cells:
            problems.add(row.where, "has more cells than there are headings; put quotes round a comma")
    return rows
