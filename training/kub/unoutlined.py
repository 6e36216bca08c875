"""What the stone network may learn from a box or a point: that its middle is stone, and nothing around it."""

import cv2
import numpy as np

from kubnode.datasets import Case, Extent
from kubnode.geometry import Mask

MIDDLE_MM = 1.0  # the radius that is learnt as stone
MARGIN_MM = 3.0  # a box may cut its stone
BRANCHED_MM = 25.0  # a larger box may be a staghorn's, with its middle between the branches
LONGEST_STONE_MM = 150.0  # how far a stone of unknown size may reach from its point


def stones_and_doubt(case: Case) -> tuple[list[Mask], list[Mask]]:
    """The pixels to learn as stone, and those to learn as neither stone nor background."""
    stones, doubt = [], np.zeros(case.shape, np.uint8)

    def pixels(mm: float) -> int:
        return max(1, round(mm / case.pixel_mm))

    for stone in case.stones():
        mask = stone.mask
        if stone.extent is Extent.OUTLINE:
            stones.append(mask)
            continue
        middle = round(mask.centre[1]), round(mask.centre[0])
        if stone.extent is Extent.POINT:
            cv2.circle(doubt, middle, pixels((stone.long_axis_mm or LONGEST_STONE_MM) + MARGIN_MM), 1, -1)
        else:
            margin = pixels(MARGIN_MM)
            top, left = max(0, mask.top - margin), max(0, mask.left - margin)
            doubt[top : mask.bottom + margin, left : mask.right + margin] = 1
        if max(mask.pixels.shape) < pixels(BRANCHED_MM):
            stones.append(Mask.of(cv2.circle(np.zeros_like(doubt), middle, pixels(MIDDLE_MM), 1, -1) > 0))
    for mask in stones:
        doubt[mask.box][mask.pixels] = 0
    return stones, [Mask.of(doubt > 0)] if doubt.any() else []
