"""The two tables that a dataset may have: index.csv for films and stones.csv for stones."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from kubnode.datasets.case import Label, StoneNote
from kubnode.datasets.ct.case import ValueNote
from kubnode.datasets.errors import DatasetError, Problems
from kubnode.datasets.layout import SITES
from kubnode.datasets.options import check_spacing, plain_words
from kubnode.datasets.scan import FolderScan
from kubnode.datasets.table import CsvRow, read_table
from kubnode.findings import Site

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


@dataclass(frozen=True)
class IndexEntry:
    """What the index says of one film."""

    mask: Path | None = None
    patient: str | None = None
    spacing_mm: float | None = None
    label: Label | None = None
    site: Site | None = None


def read_index(path: Path, survey: FolderScan, problems: Problems) -> dict[Path, IndexEntry | None]:
    """An entry for each film that is listed; None where its row has a problem."""
    entries: dict[Path, IndexEntry | None] = {}
    for row in read_table(path, _INDEX_HEADINGS, problems):
        with problems.gathering():
            film = _film(row, survey)
            if film in entries:
                raise DatasetError.at(row.where, f"{survey.name(film)} is listed twice; keep one row")
            entries[film] = None
            entries[film] = _entry(row, survey)
    return entries


def read_notes(path: Path, survey: FolderScan, problems: Problems) -> dict[Path, list[StoneNote]]:
    notes = defaultdict(list)
    for row in read_table(path, _STONE_HEADINGS, problems):
        with problems.gathering():
            notes[_film(row, survey)].append(_note(row))
    return notes


def read_value_notes(path: Path, survey: FolderScan, problems: Problems) -> dict[Path, list[ValueNote]]:
    notes = defaultdict(list)
    for row in read_table(path, _VALUE_HEADINGS, problems):
        with problems.gathering():
            if (value := row.number("value")) is None or value != int(value):
                raise DatasetError.at(row.where, "needs the stone's value in its mask, or its segment number")
            sizes = _size(row, "long_axis_mm"), _size(row, "volume_mm3")
            notes[_film(row, survey)].append(
                ValueNote(row.where, int(value), row.choice("site", SITES), *sizes)
            )
    return notes


def _size(row: CsvRow, column: str) -> float | None:
    if (size := row.number(column)) is not None and size <= 0:
        raise DatasetError.at(row.where, f"{column} must be above 0, or empty")
    return size


def _film(row: CsvRow, survey: FolderScan) -> Path:
    if (written := row.text("file")) is None:
        raise DatasetError.at(row.where, "names no file")
    return survey.find(written, row.where, film=True)


def _entry(row: CsvRow, survey: FolderScan) -> IndexEntry:
    if (spacing_mm := row.number("mm_per_px")) is not None:
        check_spacing(row.where, spacing_mm)
    mask = row.text("mask")
    return IndexEntry(
        mask=survey.find(mask, row.where, film=False) if mask else None,
        patient=row.text("patient"),
        spacing_mm=spacing_mm,
        label=row.choice("label", _LABELS),
        site=row.choice("site", SITES),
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
