"""What a candidate's place and size say about it, whatever it looks like.

The stone network sees too little of the film to know where it is. Most of its stray marks are specks, or lie
at the rim of the zones: rib cartilage and colon beside a kidney, phleboliths beside a lower ureter.
"""

from __future__ import annotations

from functools import cache

import cv2
import numpy as np

from kubnode.filters import Image, as_image
from kubnode.kub import atlas

URETER_WIDTH_MM = 9
# Each of these divides the odds by e. They were chosen on the validation set.
AWAY_MM = 7.0
SMALLER_MM = 0.8
SPECK_MM = 4.0  # from this diameter up, size counts for nothing
MOST_FOR_PLACE = 3.0  # so that a plain stone in an odd place is still marked


def weigh(score: float, places: Image, spacing_mm: float) -> float:
    """`places` holds the atlas place of each of the candidate's pixels."""
    away_mm = float(atlas.look_up(_distance_from_organs(), places).min())
    diameter_mm = 2 * spacing_mm * np.sqrt(len(places) / np.pi)
    doubt = min(away_mm / AWAY_MM, MOST_FOR_PLACE) + max(SPECK_MM - diameter_mm, 0) / SMALLER_MM
    return float(score / (score + (1 - score) * np.exp(doubt)))


@cache
def _distance_from_organs() -> Image:
    half_width = np.array([URETER_WIDTH_MM / 2, 0])
    ureter = np.concatenate([atlas.URETER - half_width, atlas.URETER[::-1] + half_width])
    organs = atlas.raster(atlas.KIDNEY) | atlas.raster(as_image(ureter)) | atlas.raster(atlas.BLADDER)
    return as_image(cv2.distanceTransform(1 - organs, cv2.DIST_L2, 3))
