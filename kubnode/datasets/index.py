"""The two tables that a dataset may have, as a spreadsheet saves them: index.csv and stones.csv."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from kubnode.datasets.case import Label, StoneNote, Use
from kubnode.datasets.ct.case import ValueNote
from kubnode.datasets.errors import DatasetError, Problems
from kubnode.datasets.layout import SITES
from kubnode.datasets.options import LABELS, check_spacing, whole_image_label
from kubnode.datasets.scan import FolderScan
from kubnode.datasets.tables import FILE_HEADINGS, CsvRow, read_table
from kubnode.findings import Site
from kubnode.spreadsheet import plain_words

_INDEX_HEADINGS = {
    "file": FILE_HEADINGS,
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
    "stone": (),
    "has_stone": (),
    "choice": (),
    "use": (),
    "labelled_by": ("labeled by",),
    "site": (),
}
_STONE_HEADINGS = {
    "file": FILE_HEADINGS,
    "row": ("y",),
    "column": ("col", "x"),
    "site": (),
    "long_axis_mm": ("longaxismm",),
    "contrast": (),
    "shape": (),
}
_VALUE_HEADINGS = {
    "file": FILE_HEADINGS,
    "value": ("segment", "segment number"),
    "site": (),
    "long_axis_mm": ("longaxismm",),
    "volume_mm3": ("volumemm3",),
}
_USES = {"training": Use.TRAINING, "train": Use.TRAINING, "test": Use.TEST}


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
        label=row.choice("label", LABELS) if "label" in row.cells else _answer(row),
        site=row.choice("site", SITES),
        use=row.choice("use", _USES),
        model_labelled=plain_words(row.text("labelled_by") or "") == "model",
    )


def _answer(row: CsvRow) -> Label | None:
    """Without a column of labels: Roboflow's column for the class, or Label Studio's for a choice."""
    answers = (whole_image_label(row.text(column) or "") for column in ("stone", "has_stone", "choice"))
    return next(filter(None, answers), None)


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
