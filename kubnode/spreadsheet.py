"""Reads a table from CSV as a spreadsheet saves it: any delimiter, titles above it and totals below it."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import dropwhile

BLANKS = frozenset({"", "-", "–", "—", "?", "na", "n/a", "#n/a", "nan", "null", "none", "unknown"})  # noqa: RUF001

_DELIMITERS = ",;\t|"
_FIGURE = re.compile(r"[-+]?[\d.,][\d.,'\s]*(?:[eE][-+]?\d+)?\D{0,8}")  # with its unit, if it has one
_UNIT = re.compile(r"((units?|in|per|[cμu]?m|mm[23]?|px|pixels?|hu|text|id|name|path|number|years?)( |$))*")
_TOTAL = re.compile(r"(grand |sub ?)?(totals?|sum|count|mean|average|median|min|max)( \d+| films?| images?)*")


class TableError(Exception):
    """The message follows the file's name."""


class NoHeading(TableError):
    pass


@dataclass(frozen=True)
class Line:
    number: int
    cells: dict[str, str]  # by column
    has_extra_cells: bool


def plain_words(text: str) -> str:
    """Lower case, with one space for each run of punctuation."""
    return re.sub(r"[\W_]+", " ", unicodedata.normalize("NFKC", text).casefold()).strip()


def decode(content: bytes) -> str:
    """Bytes that are not UTF-8 are kept as escapes, so values that differ still do."""
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", "backslashreplace").read()


def read_lines(text: str, headings: Mapping[str, tuple[str, ...]]) -> list[Line]:
    """The rows under the first line that names the first of `headings`. Raises TableError.

    `headings` gives each column's other names, in plain words. Other columns are passed over, and so are
    a row of units under the headings and rows of totals at the end.
    """
    names = {name: column for column, others in headings.items() for name in (plain_words(column), *others)}
    key = next(iter(headings))
    try:
        starts = [found for mark in _DELIMITERS if (found := _find_header(text, mark, names, key))]
        if not starts:
            raise NoHeading(f'no line has a heading "{key}"; add one, and save as "CSV UTF-8"')
        header, lines = max(starts, key=lambda start: len(start[0]))
        body = [(number, cells) for number, cells in lines if any(cells) and cells != header]
    except csv.Error as error:
        raise TableError(f"cannot be read: {error}") from error
    if text.count('"') % 2 and body and "\n" in body[-1][1][-1]:
        raise TableError("has a quotation mark that is never closed, and takes in the rows after it")
    columns = [names.get(plain_words(heading)) for heading in header]
    if twice := sorted({column for column in columns if column and columns.count(column) > 1}):
        raise TableError(f"has more than one column for {' and '.join(twice)}; keep one")
    while body and _is_total(body[-1][1]):
        del body[-1]
    return [
        Line(
            number,
            {name: cell for name, cell in zip(columns, cells, strict=False) if name},
            any(cells[len(header) :]),
        )
        for number, cells in dropwhile(lambda line: _is_units(line[1]), body)
    ]


def _is_units(cells: Sequence[str]) -> bool:
    return all(_UNIT.fullmatch(plain_words(cell)) or cell.casefold() in BLANKS for cell in cells)


def _is_total(cells: Sequence[str]) -> bool:
    """A word such as "Total", with nothing but figures beside it."""
    words = [cell for cell in cells if cell.casefold() not in BLANKS and not _FIGURE.fullmatch(cell)]
    return len(words) == 1 and bool(_TOTAL.fullmatch(plain_words(words[0])))


def _find_header(
    text: str, delimiter: str, names: Mapping[str, str], key: str
) -> tuple[list[str], Iterator[tuple[int, list[str]]]] | None:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    lines = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    for _, cells in lines:
        if any(names.get(plain_words(cell)) == key for cell in cells):
            return cells, lines
    return None
