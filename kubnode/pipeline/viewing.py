"""A job's source image as a reader sees it: upright, at full resolution, with 16 bits to a pixel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kubnode.dicom.read.ct.series import AIR_HU, CtSeries, SeriesFiles
from kubnode.dicom.read.ct.stacks import StackRecord
from kubnode.dicom.read.errors import OutOfScope, Unreadable
from kubnode.dicom.read.files import read_file
from kubnode.dicom.read.film import read_radiograph
from kubnode.dicom.read.overlay_planes import read_overlay_planes
from kubnode.dicom.write.key import pixels_digest
from kubnode.findings import Film
from kubnode.geometry import Mask, Orientation
from kubnode.report.pictures.ct import BONE_HU, SOFT_TISSUE_HU

CT_WINDOWS = {"Soft tissue": SOFT_TISSUE_HU, "Bone": BONE_HU}
FILM_WINDOWS = {
    "Whole film": (0.5, 99.8),
    "Bright parts": (45, 99.98),
    "Dark parts": (0.1, 60),
}  # percentiles
CHANGED = "These pixels are not the ones that were analysed, so the marks would be in the wrong place."


@dataclass(frozen=True, eq=False)
class ViewedFilm:
    film: Film
    orientation: Orientation
    graphics: NDArray[np.uint8] | None  # the overlay planes, which may hold the side marker

    @property
    def size_bytes(self) -> int:
        return self.film.pixels.nbytes

    def layout(self) -> dict[str, Any]:
        sample = self.film.pixels[::8, ::8]
        exposed = sample[sample > 0] if sample.any() else sample  # padding is zero
        windows = {name: np.percentile(exposed, ends) for name, ends in FILM_WINDOWS.items()}
        size = self.film.pixel_size[::-1] if self.orientation.swaps_axes else self.film.pixel_size
        return _layout(self.film.shape, self.orientation, size, windows) | {"labels": [None], "zero_hu": None}

    def pixels(self, slices: slice) -> bytes:
        shown = (
            self.film.pixels if self.graphics is None else np.where(self.graphics, 65535, self.film.pixels)
        )
        return self.orientation.apply(shown)[None][slices].astype("<u2", copy=False).tobytes()


@dataclass(frozen=True, eq=False)
class ViewedSeries:
    series: CtSeries

    @property
    def size_bytes(self) -> int:
        return self.series.volume.hu.nbytes

    def layout(self) -> dict[str, Any]:
        frames, size = self.series.frames, self.series.volume.spacing_mm
        windows = {name: np.subtract(ends, AIR_HU) for name, ends in CT_WINDOWS.items()}
        layout = _layout(frames[0].grid.shape, self.series.turn, size, windows)
        return layout | {"labels": [frame.label for frame in frames], "zero_hu": -AIR_HU}

    def pixels(self, slices: slice) -> bytes:
        return (self.series.volume.hu[slices].astype(np.int32) - AIR_HU).astype("<u2").tobytes()


def read_film(file: Path, digest: str | None) -> tuple[Film, NDArray[np.uint8] | None]:
    """The film and its graphics. Raises `Unreadable` or `OutOfScope`, as does `read_series`."""
    dataset = read_file(file)
    film = read_radiograph(dataset).film
    if digest and pixels_digest(film.pixels) != digest:
        raise Unreadable(CHANGED)
    planes = read_overlay_planes(dataset, film.shape)
    return film, planes.pixels if planes else None


def read_series(paths: Sequence[Path], chosen: Sequence[StackRecord], digest: str | None) -> CtSeries:
    """Of the job's stacks, the one that was analysed."""
    files = SeriesFiles(paths, chosen)
    files.check()
    for stack in files.stacks:
        try:
            series = files.read(stack)
        except (Unreadable, OutOfScope):
            if len(files.stacks) == 1:
                raise
            continue
        if not digest or pixels_digest(series.volume.hu) == digest:
            return series
    raise Unreadable(CHANGED)


def _layout(
    source_shape: tuple[int, int],
    orientation: Orientation,
    pixel_size: tuple[float, float],
    windows: dict[str, NDArray[Any]],
) -> dict[str, Any]:
    """`to_source` times an upright pixel's (row, column, 1) is the source's row and column."""
    rows, columns = source_shape[::-1] if orientation.swaps_axes else source_shape
    pixels = (Mask(row, column, np.ones((1, 1), bool)) for row, column in ((1, 0), (0, 1), (0, 0)))
    in_source = (orientation.inverse.apply_to_mask(pixel, (rows, columns)) for pixel in pixels)
    below, beside, first = (np.array([pixel.top, pixel.left]) for pixel in in_source)
    return {
        "rows": rows,
        "columns": columns,
        "pixel_size": list(pixel_size),
        "to_source": np.column_stack([below - first, beside - first, first]).tolist(),
        "windows": [
            {"name": name, "low": float(low), "high": float(max(high, low + 1))}
            for name, (low, high) in windows.items()
        ],
    }
