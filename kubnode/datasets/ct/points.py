"""Stones of a series that are given as points, in points.csv. Each is outlined by its HU."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kubnode.datasets.case import Extent
from kubnode.datasets.ct.case import Indices
from kubnode.datasets.errors import DatasetError, Problems
from kubnode.datasets.scan import FolderScan
from kubnode.datasets.tables import read_table
from kubnode.findings import Volume

_AXES = ("x_mm", "y_mm", "z_mm")
_HEADINGS = {"file": ("filename", "file name", "path"), **dict.fromkeys(_AXES, ())}
_MISS_MM, _REACH_MM = 3.0, 25.0  # how far a point may be from its stone, and the stone's edge from the point
_MIN_HU, _TISSUE_HU, _HIGHEST_EDGE_HU = 100, 35, 600


@dataclass(frozen=True)
class SeriesPoints:
    path: Path
    places_mm: dict[str, tuple[float, ...]]  # DICOM's patient coordinates, by their line in the file

    extent = Extent.POINT

    def place(self, volume: Volume) -> Iterator[tuple[int, Indices]]:
        for value, (where, place_mm) in enumerate(self.places_mm.items(), start=1):
            yield value, _stone_at(np.array(place_mm), volume, where)


def read_points(path: Path, scan: FolderScan, problems: Problems) -> dict[Path, SeriesPoints]:
    places: dict[Path, dict[str, tuple[float, ...]]] = defaultdict(dict)
    for row in read_table(path, _HEADINGS, problems):
        with problems.gathering():
            place_mm = tuple(number for axis in _AXES if (number := row.number(axis)) is not None)
            if (file := row.text("file")) is None or len(place_mm) < len(_AXES):
                raise DatasetError.at(row.where, "needs a file, x_mm, y_mm and z_mm")
            places[scan.find(file, row.where, image=True)][row.where] = place_mm
    return {series: SeriesPoints(path, each) for series, each in places.items()}


def _stone_at(place_mm: np.typing.NDArray[np.float64], volume: Volume, where: str) -> Indices:
    from scipy import ndimage  # slow to import, and films do not need it

    normal = np.cross(volume.row_step_mm, volume.column_step_mm)
    at = int(np.abs((volume.corners_mm - place_mm) @ normal).argmin())
    steps_mm = np.array([volume.row_step_mm, volume.column_step_mm])
    voxel = np.array([at, *(place_mm - volume.corners_mm[at]) @ np.linalg.pinv(steps_mm)])
    sizes_mm = np.array([volume.slabs_mm[at], *volume.spacing_mm])
    first = np.clip(voxel - _REACH_MM / sizes_mm, 0, np.subtract(volume.hu.shape, 1)).astype(int)
    box = tuple(map(slice, first, first + np.ceil(2 * _REACH_MM / sizes_mm).astype(int) + 1))
    hu = volume.hu[box]
    places_mm = volume.places_mm(np.moveaxis(np.indices(hu.shape), 0, -1) + first)
    near = np.where(np.linalg.norm(places_mm - place_mm, axis=-1) <= _MISS_MM + sizes_mm.max() / 2, hu, -1024)
    if near.max() < _MIN_HU:
        raise DatasetError.at(
            where, "nothing dense is at this point; give millimetres towards the left, the back and the head"
        )
    edge_hu = min((int(near.max()) + _TISSUE_HU) / 2, _HIGHEST_EDGE_HU)
    pieces, _ = ndimage.label(hu >= edge_hu, np.ones((3, 3, 3)))
    return np.asarray(np.argwhere(pieces == pieces.flat[near.argmax()]) + first)
