"""Outlines from a mask picture: binary, numbered, coloured, anti-aliased or saved as JPEG."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from kubnode.datasets.case import check_size
from kubnode.datasets.errors import DatasetError
from kubnode.datasets.pictures import read_paint
from kubnode.geometry import Mask, Shape

LARGEST_SHARE = 0.25  # of a film that stones can cover
_HIGHEST_NUMBER = 63  # whole values up to this number the stones; higher ones are brightness


@dataclass(frozen=True)
class MaskPicture:
    path: Path

    def draw(self, shape: Shape) -> NDArray[np.bool_]:
        paint = read_paint(self.path)
        check_size(self.path, (paint.shape[0], paint.shape[1]), shape)
        drawn = paint > 0
        if drawn.any():
            box = Mask.of(drawn).box
            drawn[box] = paint[box] > _edge_level(paint[box])
        if (share := np.count_nonzero(drawn) / drawn.size) > LARGEST_SHARE:
            raise DatasetError.at(
                self.path, f"covers {share:.0%} of its film; a mask shows stones bright on black"
            )
        return drawn


def _edge_level(paint: NDArray[Any]) -> float:
    """Half of the faintest solid paint: soft edges are cut at their middle, and no class is lost."""
    peak = float(paint.max())
    if peak <= _HIGHEST_NUMBER and paint.dtype.kind != "f":
        return 0
    levels, square = paint.astype(np.float32), np.ones((3, 3), np.uint8)
    solid = levels[cv2.erode(levels, square) == cv2.dilate(levels, square)]
    above_jpeg_ripple = solid[solid > peak / 10]
    return float(above_jpeg_ripple.min(initial=peak)) / 2
