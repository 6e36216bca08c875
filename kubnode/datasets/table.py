"""A CSV file as a spreadsheet saves it, read as rows of named cells."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import Path
from typing import TypeVar

from kubnode.datasets.errors import DatasetError, Problems, reading
from kubnode.datasets.options import plain_words

Value = TypeVar("Value")

_DELIMITERS = ",;\t|"
_BLANKS = frozenset({"", "-", "–", "—", "?", "na", "n/a", "#n/a", "nan", "null", "none", "unknown"})  # noqa: RUF001
_THOUSANDS = re.compile(r"([1-9])[\s.,'](\d{3})(?:[.,]0+)?")
_NUMBER = re.compile(r"([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d\d?)?)\s*(?:mm(?:/px)?)?")
_FIGURE = re.compile(r"[-+]?[\d.,][\d.,'\s]*(?:[eE][-+]?\d+)?\D{0,8}")  # with its unit, if it has one
_UNIT = re.compile(r"((units?|in|per|[cμu]?m|mm[23]?|px|pixels?|hu|text|id|name|path|number|years?)( |$))*")
_TOTAL = re.compile(r"(grand |sub ?)?(totals?|sum|count|mean|average|median|min|max)( \d+| films?| images?)*")


@dataclass(frozen=True)
class CsvRow:
    where: str  # the file and line, for messages
    cells: Mapping[str, str]

    def text(self, column: str) -> str | None:
        value = self.cells.get(column, "")
        return None if value.casefold() in _BLANKS else value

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
    """Bytes that are not UTF-8 are kept as escapes, so values that differ still do."""
    with reading(path):
        return path.read_text(encoding="utf-8-sig", errors="backslashreplace")


def read_table(path: Path, headings: Mapping[str, tuple[str, ...]], problems: Problems) -> list[CsvRow]:
    """The rows under the first line that has a `file` heading.

    `headings` gives each column's other names, in plain words. Other columns are passed over, and so are
    a row of units under the headings and rows of totals at the end.
    """
    names = {name: column for column, others in headings.items() for name in (plain_words(column), *others)}
    text = read_text(path)
    with reading(path):
        starts = [found for mark in _DELIMITERS if (found := _find_header(text, mark, names))]
        if not starts:
            raise DatasetError.at(path, 'no line has a heading "file"; add one, and save as "CSV UTF-8"')
        header, lines = max(starts, key=lambda start: len(start[0]))
        body = [(number, cells) for number, cells in lines if any(cells) and cells != header]
    if text.count('"') % 2 and body and "\n" in body[-1][1][-1]:
        raise DatasetError.at(
            path, "has a quotation mark that is never closed, and takes in the rows after it"
        )
    columns = [names.get(plain_words(heading)) for heading in header]
    if twice := sorted({column for column in columns if column and columns.count(column) > 1}):
        raise DatasetError.at(path, f"has more than one column for {' and '.join(twice)}; keep one")
    while body and _is_total(body[-1][1]):
        del body[-1]
    rows = []
    for number, cells in dropwhile(lambda line: _is_units(line[1]), body):
        where = f"{path}, line {number}"
        if any(cells[len(header) :]):
            problems.add(where, "has more cells than there are headings; put quotes round a comma")
        rows.append(CsvRow(where, {name: cell for name, cell in zip(columns, cells, strict=False) if name}))
    return rows


def _is_units(cells: Sequence[str]) -> bool:
    return all(_UNIT.fullmatch(plain_words(cell)) or cell.casefold() in _BLANKS for cell in cells)


def _is_total(cells: Sequence[str]) -> bool:
    """A word such as "Total", with nothing but figures beside it."""
    words = [cell for cell in cells if cell.casefold() not in _BLANKS and not _FIGURE.fullmatch(cell)]
    return len(words) == 1 and bool(_TOTAL.fullmatch(plain_words(words[0])))


def _find_header(
    text: str, delimiter: str, names: Mapping[str, str]
) -> tuple[list[str], Iterator[tuple[int, list[str]]]] | None:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    lines = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    for _, cells in lines:
        if any(names.get(plain_words(cell)) == "file" for cell in cells):
            return cells, lines
    return None
