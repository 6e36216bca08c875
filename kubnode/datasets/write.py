"""Writes a dataset that `read_dataset` or `read_ct_dataset` reads. Its images have no header."""

from __future__ import annotations

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from kubnode.datasets.case import Label
from kubnode.datasets.exports.table import POINTS
from kubnode.findings import Film, Volume
from kubnode.geometry import Mask, Orientation, Outline

Row = dict[str, object]

COLUMNS = ("file", "mask", "patient", "mm_per_px", "label", "use", "labelled_by")

_MAX_UNEVEN = 0.25  # of the distance between slices
_DENSE_HU = 100


class UnevenSlices(Exception):
    pass


class DatasetWriter:
    """Each image goes to disk at once. The folder is no dataset until `finish` has written its index.

    A stone of one pixel is a point. `stones` is None where an image has a stone, and it is not known where.
    `cells` are the index's other columns.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.rows: list[Row] = []
        self._points: list[Row] = []

    def add_film(
        self, name: str, film: Film, upright: Orientation, stones: Sequence[Mask] | None, **cells: str
    ) -> None:
        """A picture has no header to say how it lies, so it is turned upright, with square pixels."""
        side = min(film.pixel_size)
        down, across = (size / side for size in film.pixel_size)
        rows, columns = round(film.shape[0] * down), round(film.shape[1] * across)

        def save(path: str, pixels: NDArray[Any], interpolation: int, *options: int) -> str:
            square = cv2.resize(pixels, (columns, rows), interpolation=interpolation)
            self._new_file(path).write_bytes(cv2.imencode(".png", upright.apply(square), options)[1].data)
            return path

        # A refit decodes each film twice, and a compressed one takes four times as long.
        uncompressed = cv2.IMWRITE_PNG_COMPRESSION, 0
        row: Row = {"file": save(f"images/{name}.png", film.pixels, cv2.INTER_LINEAR, *uncompressed)}
        drawn = np.zeros(film.shape, np.uint8)
        for mask in stones or ():
            if mask.area > 1:
                drawn[mask.box][mask.pixels] = 255
            else:
                pixel = Mask(int(mask.centre[0] * down), int(mask.centre[1] * across), np.ones((1, 1), bool))
                point = upright.apply_to_mask(pixel, (rows, columns))
                self._points.append({"file": row["file"], "x": point.left, "y": point.top})
        if drawn.any():
            row["mask"] = save(f"masks/{name}.png", drawn, cv2.INTER_NEAREST_EXACT)
        self.rows.append(row | {"mm_per_px": film.spacing_mm and side, "label": _label(stones), **cells})

    def add_series(self, name: str, volume: Volume, stones: Sequence[Outline] | None, **cells: str) -> None:
        """The outlines are on the volume's own slices. Raises UnevenSlices."""
        import nibabel  # slow to import, and films do not need it

        affine = _affine(volume)

        def save(path: str, voxels: NDArray[Any]) -> str:
            image: Any = nibabel.Nifti1Image(voxels.T, affine)  # type: ignore[no-untyped-call]
            image.header.set_xyzt_units("mm")
            image.to_filename(self._new_file(path))
            return path

        row: Row = {"file": save(f"images/{name}.nii.gz", volume.hu)}
        values = np.zeros(volume.hu.shape, np.min_scalar_type(len(stones or ())))
        for value, outline in enumerate(stones or (), start=1):
            (index, first), *others = outline.items()
            voxel = index, *map(round, first.centre)
            # A point with nothing dense at it would be refused, so that one stays a voxel of the mask.
            if first.area == 1 and not others and volume.hu[voxel] >= _DENSE_HU:
                place = zip(("x_mm", "y_mm", "z_mm"), volume.places_mm(voxel).round(2).tolist(), strict=True)
                self._points.append({"file": row["file"], **dict(place)})
            else:
                for index, mask in outline.items():
                    values[index][mask.box][mask.pixels] = value
        if values.any():
            row["mask"] = save(f"masks/{name}.nii.gz", values)
        self.rows.append(row | {"label": _label(stones), **cells})

    def finish(self, about: str) -> None:
        self._new_file("about.txt").write_text(about + "\n", encoding="utf-8")
        if self._points:
            self._write_table(POINTS, list(self._points[0]), self._points)
        self._write_table("index.csv", COLUMNS, self.rows)

    def _write_table(self, name: str, columns: Sequence[str], rows: Sequence[Row]) -> None:
        """The rows go by file name, so that their order tells nothing."""
        with self._new_file(name).open("w", encoding="utf-8", newline="") as file:
            table = csv.DictWriter(file, columns)
            table.writeheader()
            table.writerows(sorted(rows, key=lambda row: str(row["file"])))

    def _new_file(self, name: str) -> Path:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return self.folder / name


def _label(stones: Sequence[object] | None) -> Label:
    return Label.STONE if stones is None or stones else Label.NORMAL


def _affine(volume: Volume) -> NDArray[np.float64]:
    """From a voxel's column, row and slice to NIfTI's coordinates, which point to the right and the front."""
    corners = volume.corners_mm
    even = np.linspace(corners[0], corners[-1], len(corners))
    if np.linalg.norm(corners - even, axis=1).max() > _MAX_UNEVEN * np.linalg.norm(even[1] - even[0]):
        raise UnevenSlices("Its slices are unevenly spaced, which NIfTI cannot hold.")
    steps = np.column_stack([volume.column_step_mm, volume.row_step_mm, even[1] - even[0], corners[0]])
    return np.vstack([steps * np.array([[-1], [-1], [1]]), [0, 0, 0, 1]])
