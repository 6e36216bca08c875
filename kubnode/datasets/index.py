"""The two tables that a dataset may have, as a spreadsheet saves them: index.csv and stones.csv."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from kubnode.datasets.case import Label, StoneNote, Use
from kubnode.datasets.ct.case import ValueNote
from kubnode.datasets.errors import DatasetError, Problems, reading
from kubnode.datasets.layout import SITES
from kubnode.datasets.options import check_spacing
from kubnode.datasets.scan import FolderScan
from kubnode.findings import Site
from kubnode.spreadsheet import BLANKS, TableError, decode, plain_words, read_lines

_FILE = (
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
_INDEX_HEADINGS = {
    "file": _FILE,
    "mask": ("mask file", "mask path", "mask filename"),
    "patient": ("patient id", "patientid", "subject", "subject id"),
    "mm_per_px": (
        "mmperpx",
        "mm px",
        "mm per pixel",
        "spacing",
        "spacing mm",
        "pixel spacing",
        "pixelspacing",
    ),
    "label": (),
    "use": (),
    "labelled_by": ("labeled by",),
    "site": (),
}
_STONE_HEADINGS = {
    "file": _FILE,
    "row": ("y",),
    "column": ("col", "x"),
    "site": (),
    "long_axis_mm": ("longaxismm",),
    "contrast": (),
    "shape": (),
}
_VALUE_HEADINGS = {
    "file": _FILE,
    "value": ("segment", "segment number"),
    "site": (),
    "long_axis_mm": ("longaxismm",),
    "volume_mm3": ("volumemm3",),
}
_LABELS = {
    **dict.fromkeys(("stone", "stones", "positive", "yes", "true", "1"), Label.STONE),
    **dict.fromkeys(("normal", "no stone", "negative", "no", "false", "0"), Label.NORMAL),
    "unread": Label.UNREAD,
    **dict.fromkeys(("not kub", "skip"), Label.NOT_KUB),
}
_USES = {"training": Use.TRAINING, "train": Use.TRAINING, "test": Use.TEST}

Value = TypeVar("Value")

_THOUSANDS = re.compile(r"([1-9])[\s.,'](\d{3})(?:[.,]0+)?")
_NUMBER = re.compile(r"([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d\d?)?)\s*(?:mm(?:/px)?)?")


@dataclass(frozen=True)
class IndexEntry:
    """What the index says of one case."""

    mask: Path | None = None
    patient: str | None = None
    spacing_mm: float | None = None
    label: Label | None = None
    site: Site | None = None
    use: Use | None = None
    model_labelled: bool = False


def read_index(path: Path, scan: FolderScan, problems: Problems) -> dict[Path, IndexEntry | None]:
    """An entry for each case that is listed; None where its row has a problem."""
    entries: dict[Path, IndexEntry | None] = {}
    for row in read_table(path, _INDEX_HEADINGS, problems):
        with problems.gathering():
            source = _source(row, scan)
            if source in entries:
                raise DatasetError.at(row.where, f"{scan.name(source)} is listed twice; keep one row")
            entries[source] = None
            entries[source] = _entry(row, scan)
    return entries


def read_notes(path: Path, scan: FolderScan, problems: Problems) -> dict[Path, list[StoneNote]]:
    notes = defaultdict(list)
    for row in read_table(path, _STONE_HEADINGS, problems):
        with problems.gathering():
            notes[_source(row, scan)].append(_note(row))
    return notes


def read_value_notes(path: Path, scan: FolderScan, problems: Problems) -> dict[Path, list[ValueNote]]:
    notes = defaultdict(list)
    for row in read_table(path, _VALUE_HEADINGS, problems):
        with problems.gathering():
            if (value := row.number("value")) is None or value != int(value):
                raise DatasetError.at(row.where, "needs the stone's value in its mask, or its segment number")
            sizes = _size(row, "long_axis_mm"), _size(row, "volume_mm3")
            notes[_source(row, scan)].append(
                ValueNote(row.where, int(value), row.choice("site", SITES), *sizes)
            )
    return notes


def _size(row: CsvRow, column: str) -> float | None:
    if (size := row.number(column)) is not None and size <= 0:
        raise DatasetError.at(row.where, f"{column} must be above 0, or empty")
    return size


def _source(row: CsvRow, scan: FolderScan) -> Path:
    if (written := row.text("file")) is None:
        raise DatasetError.at(row.where, "names no file")
    return scan.find(written, row.where, image=True)


def _entry(row: CsvRow, scan: FolderScan) -> IndexEntry:
    if (spacing_mm := row.number("mm_per_px")) is not None:
        check_spacing(row.where, spacing_mm)
    mask = row.text("mask")
    return IndexEntry(
        mask=scan.find(mask, row.where, image=False) if mask else None,
        patient=row.text("patient"),
        spacing_mm=spacing_mm,
        label=row.choice("label", _LABELS),
        site=row.choice("site", SITES),
        use=row.choice("use", _USES),
        model_labelled=plain_words(row.text("labelled_by") or "") == "model",
    )


def _note(row: CsvRow) -> StoneNote:
    down, across, long_axis_mm = row.pixel("row"), row.pixel("column"), _size(row, "long_axis_mm")
    if down is None or across is None:
        raise DatasetError.at(row.where, "needs the row and column of a pixel in the stone")
    site, shape = row.choice("site", SITES), row.text("shape")
    return StoneNote(
        row.where,
        down,
        across,
        site,
        long_axis_mm,
        row.number("contrast"),
        shape and plain_words(shape),
    )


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
