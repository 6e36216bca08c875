"""Outlines of a series, from a NIfTI mask or a DICOM SEG. Both are laid on it by patient coordinates."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from kubnode.datasets.case import Extent
from kubnode.datasets.ct.case import Indices
from kubnode.datasets.errors import DatasetError, reading
from kubnode.datasets.nifti import read_nifti
from kubnode.datasets.options import StoneClasses
from kubnode.datasets.outlines import macro, segments_in, stone_segments
from kubnode.dicom import tags
from kubnode.dicom.read.files import read_file
from kubnode.dicom.write.origin import is_unedited_segmentation
from kubnode.findings import Volume

PlacesMm = NDArray[np.float64]

_TOLERANCE = 0.25  # of a voxel
_MAX_VOXELS = 5_000_000  # 150 ml of stone, in the finest voxels
_OFF_GRID = "does not lie on the voxels of its series; save it on the series' own grid, with the same affine"


@dataclass(frozen=True)
class NiftiMask:
    path: Path
    stone_values: frozenset[int] = frozenset()  # without any, all but 0

    extent = Extent.OUTLINE

    def place(self, volume: Volume) -> Iterator[tuple[int, Indices]]:
        mask = read_nifti(self.path)
        ends = np.array(list(product(*((0, size - 1) for size in mask.stored.shape))))
        if (np.ptp(_indices(self.path, mask.places_mm(ends), volume), axis=0) != ends[-1]).any():
            raise DatasetError.at(self.path, _OFF_GRID)
        found, count = defaultdict(list), 0
        for index in range(len(mask.stored)):
            values = np.round(np.nan_to_num(mask.values(index))).astype(int)
            stone = np.isin(values, list(self.stone_values)) if self.stone_values else values != 0
            if (count := count + int(np.count_nonzero(stone))) > _MAX_VOXELS:
                raise DatasetError.at(
                    self.path, "covers too much to show stones alone; name their values with --stone-class"
                )
            for value in np.unique(values[stone]).tolist():
                found[value].append(np.insert(np.argwhere(values == value), 0, index, axis=1))
        for value, parts in found.items():
            yield value, _indices(self.path, mask.places_mm(np.vstack(parts)), volume)


@dataclass(frozen=True)
class SeriesSeg:
    path: Path
    series_uid: str
    patient_id: str
    stone_segments: frozenset[int]
    unedited: bool  # the model's own output, which is no label

    extent = Extent.OUTLINE

    def place(self, volume: Volume) -> Iterator[tuple[int, Indices]]:
        found = defaultdict(list)
        with reading(self.path):
            seg = read_file(self.path)
            for number, frame in enumerate(seg.pixel_array.reshape(-1, seg.Rows, seg.Columns)):
                for segment, pixels in segments_in(seg, number, frame, self.stone_segments):
                    if pixels.any():
                        found[segment].append(self._places_mm(seg, number, pixels, volume))
        for segment, parts in found.items():
            yield segment, _indices(self.path, np.vstack(parts), volume)

    def _places_mm(self, seg: Dataset, frame: int, pixels: NDArray[np.bool_], volume: Volume) -> PlacesMm:
        position, directions, spacing_mm = (
            np.array([number for item in macro(seg, frame, group) for number in tags.numbers(item, keyword)])
            for group, keyword in (
                ("PlanePositionSequence", "ImagePositionPatient"),
                ("PlaneOrientationSequence", "ImageOrientationPatient"),
                ("PixelMeasuresSequence", "PixelSpacing"),
            )
        )
        if (len(position), len(directions), len(spacing_mm)) != (3, 6, 2):
            raise DatasetError.at(self.path, f"does not say where its frame {frame + 1} lies")
        if not np.allclose(sorted(spacing_mm), sorted(volume.spacing_mm), rtol=0.01):
            raise DatasetError.at(self.path, _OFF_GRID)
        steps_mm = directions.reshape(2, 3)[::-1] * spacing_mm[:, None]
        return np.asarray(position + np.argwhere(pixels) @ steps_mm)


def read_series_seg(path: Path, stone_classes: StoneClasses) -> SeriesSeg:
    with reading(path):
        seg = read_file(path)
        series = {
            tags.text(item, "SeriesInstanceUID") for item in tags.items(seg, "ReferencedSeriesSequence")
        }
        if len(series) != 1:
            raise DatasetError.at(path, "does not say which one series it lies on")
        stones = stone_segments(seg, path, stone_classes)
        return SeriesSeg(
            path, series.pop(), tags.text(seg, "PatientID"), stones, is_unedited_segmentation(seg)
        )


def _indices(path: Path, places_mm: PlacesMm, volume: Volume) -> Indices:
    """The voxels at these places. Outlines are never resampled: they may be of another reconstruction."""
    normal = np.cross(volume.row_step_mm, volume.column_step_mm)
    normal /= np.linalg.norm(normal)
    depths_mm = volume.depths_mm
    slices = np.searchsorted(
        (depths_mm[1:] + depths_mm[:-1]) / 2, (places_mm - volume.corners_mm[0]) @ normal
    )
    steps_mm = np.array([normal * volume.slabs_mm.min(), volume.row_step_mm, volume.column_step_mm])
    exact = (places_mm - volume.corners_mm[slices]) @ np.linalg.inv(steps_mm)
    indices = np.column_stack([slices, np.round(exact[:, 1:])]).astype(np.intp)
    if (
        np.abs(exact - indices * (0, 1, 1)).max() > _TOLERANCE
        or (indices < 0).any()
        or (indices >= volume.hu.shape).any()
    ):
        raise DatasetError.at(path, _OFF_GRID)
    return indices
