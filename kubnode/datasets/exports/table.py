"""A spreadsheet with one row for each stone: a point, or a box."""

from collections import defaultdict
from pathlib import Path

from kubnode.datasets.case import Extent, Label
from kubnode.datasets.errors import DatasetError, Problems
from kubnode.datasets.exports.annotation import Annotation, Region, box
from kubnode.datasets.options import StoneClasses
from kubnode.datasets.tables import FILE_HEADINGS, CsvRow, read_table

POINTS = "points.csv"
TABLES = (POINTS, "boxes.csv", "_annotations.csv")  # the last is Roboflow's

_HEADINGS = {
    "file": FILE_HEADINGS,
    "class": ("label", "category"),
    "x": ("column", "col", "x px"),
    "y": ("row", "y px"),
    "xmin": ("x min", "x1", "left"),
    "ymin": ("y min", "y1", "top"),
    "xmax": ("x max", "x2", "right"),
    "ymax": ("y max", "y2", "bottom"),
}


def read_places(path: Path, stone_classes: StoneClasses, problems: Problems) -> list[Annotation]:
    """A row of another class, such as normal, needs no coordinates."""
    regions: dict[str, list[Region]] = defaultdict(list)
    for row in read_table(path, _HEADINGS, problems):
        with problems.gathering():
            if (file := row.text("file")) is None:
                raise DatasetError.at(row.where, "names no file")
            is_stone = stone_classes.is_stone(row.text("class") or "", path)
            drawn = [_region(row, point=path.name.lower() == POINTS)] if is_stone else []
            regions[file] += drawn
    return [
        Annotation(path, file, tuple(own), None if own else Label.NORMAL) for file, own in regions.items()
    ]


def _region(row: CsvRow, point: bool) -> Region:
    columns = ("x", "y") if point else ("xmin", "ymin", "xmax", "ymax")
    values = [value for column in columns if (value := row.pixel(column)) is not None]
    if len(values) < len(columns):
        raise DatasetError.at(row.where, f"needs {', '.join(columns)}, in pixels from the top left")
    if point:
        return Region.of(Extent.POINT, [value + 0.5 for value in values])
    return Region.of(Extent.BOX, box(*values))
