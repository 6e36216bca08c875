"""Contrast medium in a ureter: a long, bright column that is wider than a stent.

The anatomy network sees the film too coarsely to find one, and the stone network takes it for a stent.
"""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from kubnode.filters import Image, as_image, blur
from kubnode.inference.kub_parameters import UreterContrast
from kubnode.kub import atlas

FLANKS_MM = (3.0, 6.0)  # from a column's middle to the tissue on either side, for a thin and a wide one
PROFILE_MM = 8.0  # each way


@dataclass(frozen=True)
class Column:
    length_mm: float
    width_mm: float  # at half its height


def shows_contrast(image: Image, places: Image, spacing_mm: float, limits: UreterContrast | None) -> bool:
    return limits is not None and any(
        column.length_mm >= limits.min_length_mm and column.width_mm >= limits.min_width_mm
        for column in brightest_columns(image, places, spacing_mm, limits.min_contrast_to_noise)
    )


def brightest_columns(
    image: Image, places: Image, spacing_mm: float, contrast_to_noise: float
) -> list[Column]:
    """For each ureter's zone, the best run of a bright line that runs down it."""
    columns = []
    in_zone = atlas.in_zone("ureter", places)
    for side in (places[..., 0] < 0, places[..., 0] > 0):
        left, top, width, height = cv2.boundingRect((in_zone & side).astype(np.uint8))
        margin = round(PROFILE_MM / spacing_mm)
        box = np.s_[top : top + height : 2, max(0, left - margin) : left + width + margin]
        if height > margin:
            strip = blur(np.ascontiguousarray(image[box]), 0.5 / spacing_mm)
            noise = max(float(np.median(np.abs(strip - blur(strip, 3 / spacing_mm)))), 0.002)
            gain = np.clip(_ridge(strip, spacing_mm) / (noise * contrast_to_noise), 0, 2) - 1
            rows, path = _best_path(np.where((in_zone & side)[box], gain, -1))
            profile = np.pad(strip, ((0, 0), (margin, margin)), mode="edge")[
                rows[:, None], path[:, None] + np.arange(2 * margin + 1)
            ]
            columns.append(Column(2 * len(rows) * spacing_mm, _width_px(profile) * spacing_mm))
    return columns


def _ridge(strip: Image, spacing_mm: float) -> Image:
    """How much brighter each pixel is than both its flanks. At the edge of a bone, one flank is as bright."""
    rises = []
    for flank_mm in FLANKS_MM:
        step = round(flank_mm / spacing_mm)
        padded = np.pad(strip, ((0, 0), (step, step)), mode="edge")
        rises.append(strip - np.maximum(padded[:, : -2 * step], padded[:, 2 * step :]))
    return as_image(np.max(rises, axis=0))


def _best_path(gain: NDArray[np.float32]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The rows and columns of the run with the highest sum. It moves at most two pixels across in a row."""
    sums, reach = gain.copy(), np.ones((1, 5), np.uint8)
    for row in range(1, len(sums)):
        sums[row] += np.maximum(cv2.dilate(sums[row - 1 : row], reach)[0], 0)
    row, column = (int(index) for index in np.unravel_index(np.argmax(sums), sums.shape))
    path = [(row, column)]
    while row and (above := sums[row - 1, max(0, column - 2) : column + 3]).max() > 0:
        row, column = row - 1, max(0, column - 2) + int(np.argmax(above))
        path.append((row, column))
    rows, columns = np.array(path).T
    return rows, columns


def _width_px(profiles: Image) -> float:
    """Of the median profile across the line."""
    levelled = profiles - np.linspace(profiles[:, 0], profiles[:, -1], profiles.shape[1], axis=1)
    profile = np.median(levelled, axis=0)
    fine = np.interp(np.arange(0, len(profile) - 1, 0.1), np.arange(len(profile)), profile)
    return float(np.count_nonzero(fine > fine.max() / 2) / 10)
