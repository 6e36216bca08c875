"""The exposed part of a film, without its collimator borders and padding."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Box = tuple[slice, slice]

SAMPLES_PER_LINE = 96
FLAT = 0.07  # a border line varies less than this share of what a busy line does


def exposed_field(pixels: NDArray[Any]) -> Box:
    rows, columns = slice(0, pixels.shape[0]), slice(0, pixels.shape[1])
    # One border can hide another: a line through two borders of different greys is not flat.
    for _ in range(3):
        inside = pixels[rows, columns]
        rows, columns = _busy_lines(inside, rows.start), _busy_lines(inside.T, columns.start)
    return rows, columns


def _busy_lines(lines: NDArray[Any], first: int) -> slice:
    samples = np.sort(lines[:, :: max(1, lines.shape[1] // SAMPLES_PER_LINE)], axis=1)
    # The extremes are left out, so that lettering does not make a border busy.
    margin = samples.shape[1] // 12
    spread = samples[:, -1 - margin].astype(np.float32) - samples[:, margin]
    busy = np.flatnonzero(spread >= FLAT * np.percentile(spread, 95))
    return slice(first + int(busy[0]), first + int(busy[-1]) + 1)
